apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "batchwire.name" . }}
  labels: {{- include "batchwire.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "batchwire.selector" . | nindent 6 }}
