# What `drover survey` takes to be the cluster's, and leaves out of its draft.
#
#   reason       What it says of such a namespace.
#   namespaces   Their names. One that ends in * stands for all that begin so.
#   hostPaths    Parts of a path. A namespace is meant if one of its DaemonSets mounts such a path from its nodes.
#   system       It is left out even when it is named on the command line.

# rancher/rancher, pkg/settings/setting.go, and rancher/dashboard, shell/config/system-namespaces.js
- {reason: it is Kubernetes' own, system: true, namespaces: [kube-system, kube-public, kube-node-lease]}
- {reason: it is Rancher's own, namespaces: [cattle-*, rancher-operator-system, security-scan]}
- reason: it has the name of an add-on for the cluster's network
  namespaces: [calico-system, tigera-operator, ingress-nginx, linkerd]
- reason: it has the name of an add-on that serves the whole cluster
  namespaces: [cert-manager, gatekeeper-system, tekton-pipelines]

# The rest are the usual namespaces and paths of each project's own installation, not checked against a running one.
- {reason: it is OpenShift's own, namespaces: [openshift, openshift-*]}
- {reason: it is GKE's own, namespaces: [gke-managed-*, gke-gmp-system, gmp-system, gmp-public]}
- reason: it has the name of an add-on for the cluster's network
  namespaces: [calico-apiserver, istio-system, kube-flannel, metallb-system]
- reason: it has the name of an add-on for the cluster's storage
  namespaces: [local-path-storage, longhorn-system, openebs, portworx, rook-ceph]
- reason: it has the name of a GitOps controller, which would deploy from both clusters
  namespaces: [argocd, flux-system]
- reason: it has the name of an add-on that serves the whole cluster
  namespaces: [external-dns, external-secrets, karpenter, keda, kyverno, olm, velero]
- {reason: it runs a plugin of the kubelet, hostPaths: [/plugins_registry, /kubelet/device-plugins]}
- {reason: it runs the pods' network, hostPaths: [/cni/net.d, /cni/bin]}
