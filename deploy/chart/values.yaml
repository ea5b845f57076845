# The daemon's image, which is also the movers'. Both clusters must be able to pull it.
image:
  repository: drover
  tag: "" # Empty is the chart's appVersion.
  pullPolicy: IfNotPresent
# For the daemon's own pods. Movers use config.mover.image_pull_secrets.
imagePullSecrets: []

# One works, and the others stand by.
replicas: 2

# Any of the daemon's settings, such as {limits: {applies: 64}}. Each controller that you turn off
# here, with migration.enabled, standby.enabled or appwrappers.enabled, loses its rights too.
config: {}

rbac:
  # Further rules for the daemon, such as to update an operator's resources in a cutover.
  extraRules: []

podDisruptionBudget:
  enabled: true

metrics:
  # These two need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
  prometheusRule:
    enabled: false
    # A standby that is further behind than this raises an alert.
    maxLagSeconds: 3600
  # For both of those, if your Prometheus selects them by label.
  labels: {}
  # A ConfigMap that Grafana's sidecar picks up.
  grafanaDashboard:
    enabled: false

resources:
  requests: {cpu: 100m, memory: 128Mi}
# On OpenShift, set runAsUser and runAsGroup to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
