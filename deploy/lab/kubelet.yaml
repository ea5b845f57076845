apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration

# Only the lab's own network reaches the kubelet.
authentication:
  anonymous: {enabled: true}
  webhook: {enabled: false}
authorization: {mode: AlwaysAllow}

# Take the machine as it is.
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: /var/lib/kubelet/flex-volumes

# A collected image could never be pulled again, and a fullish disk is no reason to evict.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}

# Many tests at once.
maxPods: 250
kubeAPIQPS: 500
kubeAPIBurst: 1000
eventRecordQPS: 500
eventBurst: 1000
