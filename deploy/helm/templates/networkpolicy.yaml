{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "batchwire.name" . }}
  labels: {{- include "batchwire.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "batchwire.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- /* A rule with an empty list would let everybody in. */}}
    {{- range $port, $peers := dict "grpc" .Values.networkPolicy.clients "metrics" .Values.networkPolicy.scrapers }}
    {{- if $peers }}
    - from: {{ toJson $peers }}
      ports:
        - port: {{ $port }}
    {{- end }}
    {{- end }}
{{- end }}
