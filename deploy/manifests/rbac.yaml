# The daemon's rights in the source cluster. On a destination it uses the ClusterPair's credentials.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drover
  namespace: drover-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover
rules:
  # Any kind can be migrated, Secrets and custom resources included.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch]
  # The daemon creates its own CRDs and upgrades them.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [create, patch, update]
  # Finalizers and status. On Stork's own CRDs, status is part of the object itself.
  - apiGroups: [stork.libopenstorage.org]
    resources: [migrations, migrations/status, clusterpairs, clusterpairs/status, migrationschedules, actions, actions/status,
      resourcetransformations, resourcetransformations/status, clusterdomainsstatuses, clusterdomainsstatuses/status,
      clusterdomainupdates, clusterdomainupdates/status]
    verbs: [patch, update]
  # A schedule starts runs, and deletes old ones.
  - apiGroups: [stork.libopenstorage.org]
    resources: [migrations]
    verbs: [create, delete]
  # A claim that is in use is copied from a snapshot, where its storage offers one.
  - apiGroups: [snapshot.storage.k8s.io]
    resources: [volumesnapshots]
    verbs: [create, delete]
  # The built-in registrations and policies, and the status of cluster domains.
  - apiGroups: [stork.libopenstorage.org]
    resources: [applicationregistrations, schedulepolicies, clusterdomainsstatuses]
    verbs: [create]
  # A mover is a pod, a Secret with the keys of its transfer, and a Service that reaches it.
  - apiGroups: [""]
    resources: [pods, secrets, services]
    verbs: [create, delete]
  # Streams to a pod go through the API server. WebSockets are authorised as get, and also as create.
  - apiGroups: [""]
    resources: [pods/portforward, pods/exec]
    verbs: [get, create]
  # A volume that both clusters reach becomes Retain, so that neither can delete it.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [patch]
  # An AppWrapper's status and finalizer, and the blocking owner reference that its items have to it.
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers, appwrappers/status, appwrappers/finalizers]
    verbs: [patch, update]
  # What may be wrapped by default, beside the pods, Secrets and Services above. A migrated claim is adopted.
  - apiGroups: [""]
    resources: [configmaps, replicationcontrollers]
    verbs: [create, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, update, delete]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [create, delete]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [create, delete]
  # A cutover parks the source, and marks the active side. For an operator's resources, add their kinds.
  - apiGroups: [""]
    resources: [configmaps, replicationcontrollers]
    verbs: [patch, update]
  - apiGroups: [apps, apps.openshift.io, batch, keda.sh]
    resources: [cronjobs, daemonsets, deploymentconfigs, deployments, jobs, replicasets, scaledjobs, scaledobjects, statefulsets]
    verbs: [update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [update]
  # Events mark stages, volumes and failures. A repeated one is patched.
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: drover
subjects:
  - kind: ServiceAccount
    name: drover
    namespace: drover-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover-leader-election
  namespace: kube-system
rules:
  # Daemons elect a leader through Leases in the admin namespace.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover-leader-election
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: drover-leader-election
subjects:
  - kind: ServiceAccount
    name: drover
    namespace: drover-system
