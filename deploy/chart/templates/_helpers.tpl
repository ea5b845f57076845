{{- define "drover.name" -}}
{{- ternary .Release.Name (printf "%s-drover" .Release.Name) (contains "drover" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "drover.metadata" -}}
name: {{ include "drover.name" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "drover.labels" . | nindent 2 }}
{{- end }}

{{- define "drover.labels" -}}
app.kubernetes.io/name: drover
app.kubernetes.io/instance: {{ .Release.Name }}
drover.io/component: daemon
{{- end }}

{{- /* A selector cannot be changed, and the first manifests' had no instance. */}}
{{- define "drover.selector" -}}
app.kubernetes.io/name: drover
app.kubernetes.io/component: daemon
{{- if ne .Release.Name "drover" }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}
{{- end }}

{{- define "drover.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- /* Helm's toToml can write 64 as 64.0. JSON's scalars and lists are TOML's too. */}}
{{- define "drover.tomlValue" -}}
{{- if kindIs "map" . }}
  {{- $fields := list }}
  {{- range $key, $value := . }}{{ $fields = append $fields (printf "%s = %s" (toJson $key) (toJson $value)) }}{{ end }}
  {{- printf "{ %s }" (join ", " $fields) }}
{{- else }}
  {{- toJson . }}
{{- end }}
{{- end }}

{{- /* The daemon follows its other settings as it runs. */}}
{{- define "drover.settingsReadAtStart" -}}
{{- $config := .Values.config }}
{{- pick $config "admin_namespace" "watch_selector" "cluster_domain" "leader_election" "stork" | toJson }}
{{- dig "log" "format" "" $config }}
{{- dig "appwrappers" "selector" "" $config }}
{{- range list "migration" "standby" "appwrappers" }}{{ dig . "enabled" true $config }}{{ end }}
{{- end }}

{{- define "drover.settings" -}}
{{- $config := mergeOverwrite (dict "http" (dict "listen" "0.0.0.0:8099")) .Values.config }}
{{- range $key, $value := $config }}
{{- if not (kindIs "map" $value) }}
{{ $key }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- range $section, $settings := $config }}
{{- if kindIs "map" $settings }}
[{{ $section }}]
{{- range $key, $value := $settings }}
{{ $key }} = {{ include "drover.tomlValue" $value }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
