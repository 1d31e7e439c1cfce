{{- if and .Values.security.enabled (not .Values.security.existingSecret) }}
{{- $name := include "batchwire.name" . }}
{{- $server := (lookup "v1" "Secret" .Release.Namespace (print $name "-server")).data }}
{{- $client := (lookup "v1" "Secret" .Release.Namespace (print $name "-client")).data }}
{{- /* An upgrade keeps those that clients have. */}}
{{- if not (and $server $client) }}
{{- $service := printf "%s.%s" $name .Release.Namespace }}
{{- $hosts := list $name $service (print $service ".svc") (print $service ".svc." .Values.clusterDomain) (print "*." (include "batchwire.podDomain" .)) "localhost" }}
{{- $authority := genCA (print $name "-ca") 3650 }}
{{- $certificate := genSignedCert $name nil $hosts 3650 $authority }}
{{- $token := randAlphaNum 48 | b64enc }}
{{- $server = dict "tls.crt" (b64enc $certificate.Cert) "tls.key" (b64enc $certificate.Key) "tokens" $token }}
{{- $client = dict "ca.crt" (b64enc $authority.Cert) "token" $token }}
{{- end }}
{{- range $role, $data := dict "server" $server "client" $client }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "batchwire.labels" $ | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
