{{- $metrics := .Values.metrics }}
{{- if $metrics.serviceMonitor.enabled }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "drover.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "drover.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8099, targetPort: http}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "drover.metadata" . | nindent 2 }}
    {{- with $metrics.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "drover.labels" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ $metrics.serviceMonitor.interval }}
      # A series' namespace is its object's, and not the daemon's.
      honorLabels: true
{{- end }}
{{- if $metrics.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "drover.metadata" . | nindent 2 }}
    {{- with $metrics.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- $lag := printf "(drover_standby_lag_seconds) > %d" (int $metrics.prometheusRule.maxLagSeconds) }}
  {{- .Files.Get "monitoring/alerts.yaml" | replace "(drover_standby_lag_seconds) > 3600" $lag | nindent 2 }}
{{- end }}
{{- if $metrics.grafanaDashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "drover.name" . }}-dashboard
  namespace: {{ .Release.Namespace }}
  labels:
    grafana_dashboard: "1"
data:
  drover.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
