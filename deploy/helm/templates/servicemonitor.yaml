{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "batchwire.name" . }}
  labels: {{- merge (include "batchwire.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "batchwire.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
{{- end }}
