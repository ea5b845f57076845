apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "drover.metadata" . | nindent 2 }}
data:
  # The kubelet's probes come from outside the pod. The page is still served only to a port-forward.
  drover.toml: |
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
