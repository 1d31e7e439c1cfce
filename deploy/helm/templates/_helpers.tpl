{{/* Short enough for the suffixes of Services and of the StatefulSet's labels. */}}
{{- define "batchwire.name" -}}
{{- $name := ternary .Release.Name (printf "%s-batchwire" .Release.Name) (contains "batchwire" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "batchwire.selector" -}}
app.kubernetes.io/name: batchwire
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "batchwire.labels" -}}
{{ include "batchwire.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Each pod is NAME.this. */}}
{{- define "batchwire.podDomain" -}}
{{ include "batchwire.name" . }}-pods.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* In bytes. The rest is for gRPC, the threads and the allocator. */}}
{{- define "batchwire.maxMemory" -}}
{{- $limit := toString .Values.resources.limits.memory -}}
{{- if not (regexMatch "^[0-9]+(\\.[0-9]+)?[MG]i?$" $limit) -}}
{{- fail (printf "resources.limits.memory is %q; give it in Mi, Gi, M or G, such as 8Gi" $limit) -}}
{{- end -}}
{{- $unit := get (dict "M" 1000000 "G" 1000000000 "Mi" 1048576 "Gi" 1073741824) (regexFind "[MG]i?$" $limit) -}}
{{- $bytes := mulf (regexFind "^[0-9.]+" $limit) $unit | int64 -}}
{{- if lt $bytes 268435456 -}}
{{- fail "resources.limits.memory must be at least 256Mi" -}}
{{- end -}}
{{- div (mul (sub $bytes 134217728) 3) 4 -}}
{{- end }}
