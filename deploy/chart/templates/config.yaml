apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "drover.metadata" . | nindent 2 }}
data:
  # The kubelet's probes come from outside the pod. The page is still served only to a port-forward.
  drover.toml: |
    {{- include "drover.settings" . | trim | nindent 4 }}
