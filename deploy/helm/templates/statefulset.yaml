{{- $name := include "batchwire.name" . }}
{{- if and (not .Values.scaleOut) (or (gt (int .Values.replicas) 1) .Values.autoscaling.enabled) }}
{{- fail "several replicas must agree on who has each session; set scaleOut to true" }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "batchwire.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  serviceName: {{ $name }}-pods
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "batchwire.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "batchwire.labels" . | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ .Values.scaleOut }}
      # A Service's variables could be taken for BATCHWIRE_* flags.
      enableServiceLinks: false
      # The pause before stopping, the drain, and the calls' last messages.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 15 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: batchwire
          {{- $repository := required "set image.repository to where you pushed deploy/Dockerfile's image" .Values.image.repository }}
          {{- $tag := .Values.image.tag | default (print .Chart.AppVersion (ternary "-cuda" "" (gt (int .Values.gpus) 0))) }}
          image: {{ printf "%s:%v" $repository $tag | quote }}
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          args:
            - serve
            - --listen=[::]:50051
            - --metrics=0.0.0.0:9090
            - --max-memory={{ include "batchwire.maxMemory" . }}
            - --drain={{ .Values.drainSeconds }}
            {{- if .Values.security.enabled }}
            - --health=[::]:50052
            - --tls-cert=/etc/batchwire/tls.crt
            - --tls-key=/etc/batchwire/tls.key
            - --token-file=/etc/batchwire/tokens
            {{- else }}
            - --insecure
            {{- end }}
            {{- if .Values.scaleOut }}
            - --group={{ $name }}
            - --advertise=$(POD_NAME).{{ include "batchwire.podDomain" . }}:50051
            {{- end }}
            {{- range $flag, $value := .Values.flags }}
            {{- /* A large number would be printed with an exponent. */}}
            - {{ printf "--%s=%v" $flag (ternary (toJson $value) $value (kindIs "float64" $value)) | quote }}
            {{- end }}
          ports:
            - name: grpc
              containerPort: 50051
            - name: metrics
              containerPort: 9090
          readinessProbe:
            grpc:
              port: {{ ternary 50052 50051 .Values.security.enabled }}
            periodSeconds: 2
            timeoutSeconds: 2
          # A restart costs every session a recovery, so a busy server gets a minute.
          livenessProbe:
            httpGet:
              path: /metrics
              port: metrics
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Until the Service has stopped sending new clients here.
            preStop:
              sleep:
                seconds: 5
          {{- $resources := deepCopy .Values.resources }}
          {{- if gt (int .Values.gpus) 0 }}
          {{- $_ := set $resources.limits "nvidia.com/gpu" .Values.gpus }}
          {{- end }}
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
      {{- if .Values.security.enabled }}
          volumeMounts:
            - name: secrets
              mountPath: /etc/batchwire
              readOnly: true
      volumes:
        - name: secrets
          secret:
            secretName: {{ .Values.security.existingSecret | default (print $name "-server") }}
            defaultMode: 0440
      {{- end }}
