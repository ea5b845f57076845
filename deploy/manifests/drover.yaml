# Generated from deploy/chart by deploy/render. To change it, use an overlay.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: drover
  namespace: drover-system
  labels:
    app.kubernetes.io/name: drover
    app.kubernetes.io/instance: drover
    drover.io/component: daemon
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: drover
      app.kubernetes.io/component: daemon
---
# The daemon's rights in its own cluster. On a destination it uses the ClusterPair's credentials.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: drover
  namespace: drover-system
  labels:
    app.kubernetes.io/name: drover
    app.kubernetes.io/instance: drover
    drover.io/component: daemon
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: drover
  namespace: drover-system
  labels:
    app.kubernetes.io/name: drover
    app.kubernetes.io/instance: drover
    drover.io/component: daemon
data:
  # The kubelet's probes come from outside the pod. The page is still served only to a port-forward.
  drover.toml: |
    [http]
    listen = "0.0.0.0:8099"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: drover
rules:
  # The daemon creates its own CRDs. Kubernetes cannot limit that to names.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch, create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Migrations. Any kind can be migrated, Secrets and custom resources included.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [update]
    resourceNames:
      - actions.stork.libopenstorage.org
      - applicationregistrations.stork.libopenstorage.org
      - clusterdomainsstatuses.stork.libopenstorage.org
      - clusterdomainupdates.stork.libopenstorage.org
      - clusterpairs.stork.libopenstorage.org
      - migrations.stork.libopenstorage.org
      - migrationschedules.stork.libopenstorage.org
      - namespacedschedulepolicies.stork.libopenstorage.org
      - resourcetransformations.stork.libopenstorage.org
      - rules.stork.libopenstorage.org
      - schedulepolicies.stork.libopenstorage.org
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: drover
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: drover}
subjects:
  - {kind: ServiceAccount, name: drover, namespace: "drover-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: drover-leader-election
  namespace: "kube-system"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: drover-leader-election
  namespace: "kube-system"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: drover-leader-election}
subjects:
  - {kind: ServiceAccount, name: drover, namespace: "drover-system"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover
  namespace: drover-system
  labels:
    app.kubernetes.io/name: drover
    app.kubernetes.io/instance: drover
    drover.io/component: daemon
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    # The defaults, spelt out: a server-side apply removes only what it has set, and Recreate forbids these.
    rollingUpdate: {maxSurge: 25%, maxUnavailable: 25%}
  selector:
    matchLabels:
      app.kubernetes.io/name: drover
      app.kubernetes.io/component: daemon
  template:
    metadata:
      labels:
        app.kubernetes.io/component: daemon
        app.kubernetes.io/name: drover
      annotations:
        # An annotation, so that Kustomize can keep it equal to the image below.
        mover-image: "drover:0.1.0"
        checksum/read-at-start: "e30361eee63f86b3"
    spec:
      serviceAccountName: drover
      # Its Service would add DROVER_* variables, which the daemon reads as settings.
      enableServiceLinks: false
      securityContext:
        runAsGroup: 65532
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: drover
              app.kubernetes.io/component: daemon
      containers:
        - name: drover
          image: "drover:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [drover, daemon, --config, /etc/drover/drover.toml]
          env:
            - name: DROVER_MOVER__IMAGE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['mover-image']
          ports:
            - name: http
              containerPort: 8099
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 100m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/drover
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: drover
