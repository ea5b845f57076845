apiVersion: v1
kind: ConfigMap
metadata:
  name: drover
  namespace: drover-system
data:
  # config/drover.toml documents every key.
  drover.toml: |
    [http]
    listen = "0.0.0.0:8099" # The kubelet's probes come from outside the pod.
