{{- $elects := dig "leader_election" "enabled" true .Values.config }}
{{- if and (not $elects) (gt (int .Values.replicas) 1) }}
{{- fail "config.leader_election.enabled is false, so two daemons would act at once; set replicas to 1" }}
{{- end }}
{{- $live := lookup "apps/v1" "Deployment" .Release.Namespace (include "drover.name" .) }}
{{- $rolls := dig "spec" "strategy" "type" "" $live | eq "RollingUpdate" }}
{{- /* The apply would fail only after the settings had changed, under daemons that run side by side. */}}
{{- range dig "metadata" "managedFields" list $live }}
{{- if and $rolls (not $elects) (eq .manager "helm") (eq .operation "Apply") (not (toJson .fieldsV1 | contains "f:rollingUpdate")) }}
{{- fail "this release is from an earlier chart; upgrade it once with config.leader_election.enabled true, and then turn that off" }}
{{- end }}
{{- end }}
{{- /* A daemon that holds no Lease must also have gone before one that does begins. */}}
{{- $settings := lookup "v1" "ConfigMap" .Release.Namespace (include "drover.name" .) | dig "data" "drover.toml" "" }}
{{- $elected := or $rolls (not (regexMatch `\[leader_election\][^\[]*enabled = false` $settings)) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "drover.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if and $elects $elected }}
    type: RollingUpdate
    # The defaults, spelt out: a server-side apply removes only what it has set, and Recreate forbids these.
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}
    {{- else }}
    type: Recreate
    {{- end }}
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
