{{- $name := include "drover.name" . }}
{{- $config := .Values.config }}
{{- $migration := dig "migration" "enabled" true $config }}
{{- $standby := and $migration (dig "standby" "enabled" true $config) }}
{{- $wrappers := dig "appwrappers" "enabled" true $config }}
{{- $adminNamespace := dig "admin_namespace" "kube-system" $config -}}
# The daemon's rights in its own cluster. On a destination it uses the ClusterPair's credentials.
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "drover.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  # The daemon creates its own CRDs. Kubernetes cannot limit that to names.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if $migration }}

  # Migrations. Any kind can be migrated, Secrets and custom resources included.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [update]
    resourceNames:
      {{- range list "actions" "applicationregistrations" "clusterdomainsstatuses" "clusterdomainupdates" "clusterpairs" "migrations" "migrationschedules" "namespacedschedulepolicies" "resourcetransformations" "rules" "schedulepolicies" }}
      - {{ . }}.stork.libopenstorage.org
      {{- end }}
      - migrationplans.drover.io
  # Finalizers and status. On Stork's own CRDs, status is part of the object itself.
  - apiGroups: [stork.libopenstorage.org]
    resources: [migrations, migrations/status, clusterpairs, clusterpairs/status, resourcetransformations, resourcetransformations/status]
    verbs: [patch, update]
  - apiGroups: [drover.io]
    resources: [migrationplans, migrationplans/status]
    verbs: [patch, update]
  # The built-in registrations, and the runs of plans and schedules.
  - apiGroups: [stork.libopenstorage.org]
    resources: [applicationregistrations, migrations]
    verbs: [create]
  # A mover is a pod, a Secret with the keys of its transfer, and a Service that reaches it.
  - apiGroups: [""]
    resources: [pods, secrets, services]
    verbs: [create, delete]
  # A bridge's relays.
  - apiGroups: [apps, networking.k8s.io, policy]
    resources: [deployments, networkpolicies, poddisruptionbudgets]
    verbs: [create, delete]
  # A bare Pod's own finalizer would keep it from stopping.
  - apiGroups: [""]
    resources: [pods]
    verbs: [update]
  # Streams to a pod go through the API server. WebSockets are authorised as get, and also as create.
  - apiGroups: [""]
    resources: [pods/portforward, pods/exec]
    verbs: [get, create]
  # A claim that is in use is copied from a snapshot or a clone, where its storage offers one.
  - apiGroups: ["", snapshot.storage.k8s.io, groupsnapshot.storage.k8s.io]
    resources: [persistentvolumeclaims, volumesnapshots, volumegroupsnapshots]
    verbs: [create, delete]
  # A volume becomes Retain if both clusters reach it, and while its application is parked. Its claim is kept then too.
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumes]
    verbs: [patch]
  # A StatefulSet's templates cannot be changed, so a reclass makes it again.
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [create, delete]
  # The mark of the active side, the holder of a parked bare Pod, and the report of a large run.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, patch, update, delete]
  # A cutover parks the source, and may start it again. For the resources of a registration of your own, add their kinds.
  - apiGroups: ["", apps, apps.openshift.io, batch, keda.sh, workload.codeflare.dev]
    resources: [appwrappers, cronjobs, daemonsets, deploymentconfigs, deployments, jobs, persistentvolumeclaims, replicasets,
      replicationcontrollers, scaledjobs, scaledobjects, statefulsets]
    verbs: [update]
  # The same for the kinds of config/registrations.yaml and config/effects.yaml.
  - apiGroups: [acid.zalan.do, argoproj.io, cassandra.datastax.com, couchbase.com, elasticsearch.k8s.elastic.co, elbv2.k8s.aws,
      external-secrets.io, helm.toolkit.fluxcd.io, ibp.com, image.toolkit.fluxcd.io, k8s.mariadb.com, kafka.strimzi.io,
      kibana.k8s.elastic.co, kubevirt.io, kustomize.toolkit.fluxcd.io, mongodbcommunity.mongodb.com, monitoring.coreos.com,
      pgv2.percona.com, postgres-operator.crunchydata.com, postgresql.cnpg.io, psmdb.percona.com, pxc.percona.com, rabbitmq.com,
      velero.io, weblogic.oracle]
    resources: [alertmanagers, applications, applicationsets, backups, cassandradatacenters, clusters, couchbaseclusters,
      cronworkflows, domains, elasticsearches, externalsecrets, helmreleases, ibpcas, ibpconsoles, ibporderers, ibppeers,
      imageupdateautomations, kafkabridges, kafkaconnects, kafkamirrormaker2s, kafkas, kibanas, kustomizations, mariadbs,
      mongodbcommunity, perconapgclusters, perconaservermongodbs, perconaxtradbclusters, poolers, postgresclusters,
      postgresqls, prometheuses, pushsecrets, rabbitmqclusters, rollouts, scheduledbackups, schedules, targetgroupbindings,
      virtualmachines]
    verbs: [update]
  - apiGroups: [core.strimzi.io]
    resources: [strimzipodsets]
    verbs: [delete]
  # A copy is kept from ExternalDNS until its start.
  - apiGroups: ["", networking.k8s.io]
    resources: [ingresses, services]
    verbs: [update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [update]
  {{- end }}
  {{- if $standby }}

  # Standbys.
  - apiGroups: [stork.libopenstorage.org]
    resources: [migrationschedules, actions, actions/status, clusterdomainsstatuses, clusterdomainsstatuses/status,
      clusterdomainupdates, clusterdomainupdates/status]
    verbs: [patch, update]
  # A CronJob that a failover starts is told which slot its source ran last.
  - apiGroups: [batch]
    resources: [cronjobs/status]
    verbs: [patch]
  # A failover creates what is held.
  - apiGroups: [argoproj.io, elbv2.k8s.aws, external-secrets.io, mongodbcommunity.mongodb.com, pgv2.percona.com,
      postgres-operator.crunchydata.com, postgresql.cnpg.io]
    resources: [applications, applicationsets, clusters, externalsecrets, mongodbcommunity, perconapgclusters,
      postgresclusters, pushsecrets, targetgroupbindings]
    verbs: [create]
  # A schedule deletes its old runs.
  - apiGroups: [stork.libopenstorage.org]
    resources: [migrations]
    verbs: [delete]
  # The built-in policies, and the status of cluster domains.
  - apiGroups: [stork.libopenstorage.org]
    resources: [schedulepolicies, clusterdomainsstatuses]
    verbs: [create]
  {{- end }}
  {{- if $wrappers }}

  # AppWrappers: their status and finalizer, and the blocking owner reference that items have to them.
  - apiGroups: [workload.codeflare.dev]
    resources: [appwrappers, appwrappers/status, appwrappers/finalizers]
    verbs: [get, list, watch, patch, update]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [update]
    resourceNames: [appwrappers.workload.codeflare.dev]
  # To count the free room.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # What may be wrapped by default.
  - apiGroups: ["", apps, batch]
    resources: [configmaps, cronjobs, daemonsets, deployments, jobs, persistentvolumeclaims, pods, replicasets,
      replicationcontrollers, secrets, services, statefulsets]
    verbs: [get, list, watch, create, delete]
  # A migrated claim is adopted.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [update]
  {{- range dig "appwrappers" "extra_kinds" list $config }}
  - apiGroups: [{{ splitList "." . | rest | join "." | quote }}]
    resources: [{{ splitList "." . | first | quote }}]
    verbs: [get, list, watch, create, delete]
  {{- end }}
  {{- with dig "appwrappers" "service_account" "" $config }}
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
    resourceNames: [{{ quote . }}]
  {{- end }}
  {{- end }}
  {{- with .Values.rbac.extraRules }}{{ toYaml . | nindent 2 }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-leader-election
  namespace: {{ quote $adminNamespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-leader-election
  namespace: {{ quote $adminNamespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-leader-election}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ quote .Release.Namespace }}}
