{{- $elects := dig "leader_election" "enabled" true .Values.config }}
{{- if and (not $elects) (gt (int .Values.replicas) 1) }}
{{- fail "config.leader_election.enabled is false, so two daemons would act at once; set replicas to 1" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "drover.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: {{ ternary "RollingUpdate" "Recreate" $elects }}
  selector:
    matchLabels:
      {{- include "drover.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "drover.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # An annotation, so that Kustomize can keep it equal to the image below.
        mover-image: {{ include "drover.image" . | quote }}
        checksum/read-at-start: {{ include "drover.settingsReadAtStart" . | sha256sum | trunc 16 | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "drover.name" . }}
      # Its Service would add DROVER_* variables, which the daemon reads as settings.
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field := list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "drover.selector" . | nindent 14 }}
      containers:
        - name: drover
          image: {{ include "drover.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [drover, daemon, --config, /etc/drover/drover.toml]
          env:
            - name: DROVER_MOVER__IMAGE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['mover-image']
          ports:
            - name: http
              containerPort: 8099
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/drover
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: {{ include "drover.name" . }}
{{- if and .Values.podDisruptionBudget.enabled (gt (int .Values.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "drover.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "drover.selector" . | nindent 6 }}
{{- end }}
