# Running daemons would refuse bad settings and carry on, and then fail at their next start.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "drover.name" . | trunc 50 | trimSuffix "-" }}-config-check
  namespace: {{ .Release.Namespace }}
  labels:
    {{- merge (include "drover.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 4 }}
    sidecar.istio.io/inject: "false"
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    linkerd.io/inject: disabled
    settings: {{ include "drover.settings" . | quote }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    {{- toYaml .Values.podSecurityContext | nindent 4 }}
  {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" }}
  {{- with get $.Values $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  containers:
    - name: check
      image: {{ include "drover.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command: [drover, config, check, /etc/drover/drover.toml]
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        {{- toYaml .Values.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      volumeMounts:
        - name: config
          mountPath: /etc/drover
  volumes:
    - name: config
      downwardAPI:
        items:
          - path: drover.toml
            fieldRef:
              fieldPath: metadata.annotations['settings']
