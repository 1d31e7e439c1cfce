apiVersion: v1
kind: Service
metadata:
  name: {{ include "batchwire.name" . }}
  labels: {{- include "batchwire.labels" . | nindent 4 }}
spec:
  selector: {{- include "batchwire.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 50051
      # Plain TCP keeps a mesh's request timeouts away from the streams.
      appProtocol: tcp
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "batchwire.name" . }}-pods
  labels: {{- include "batchwire.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # A pod that is draining, or has just been restarted, must be found by its sessions' clients.
  publishNotReadyAddresses: true
  selector: {{- include "batchwire.selector" . | nindent 4 }}
  ports:
    - name: grpc
      port: 50051
      appProtocol: tcp
    - name: metrics
      port: 9090
