# The built-in ApplicationRegistrations, by name: how to stop the resources of well-known operators. docs/operators.md
# explains the fields. The names that Stork has are Stork's, misspelling included, so that the two never register one
# kind twice. Each comment gives the repository, and the part of it, that the entry follows.

# k8ssandra/cass-operator
cassandra:
  - {group: cassandra.datastax.com, version: v1beta1, kind: CassandraDatacenter, suspendOptions: {path: spec.stopped, type: bool}}

# cloudnative-pg/cloudnative-pg: pkg/reconciler/hibernation, internal/controller/cluster_restore.go.
# It hibernates only a healthy cluster, so a new one would start first.
cloudnative-pg:
  - group: postgresql.cnpg.io
    version: v1
    kind: Cluster
    suspendOptions: {annotation: cnpg.io/hibernation, type: string, value: "on"}
    stashStrategy: {stashCR: true}
    adoptsOwnerlessClaims: true
    stopsItsPods: true
    stoppedWhen: [{condition: cnpg.io/hibernation}]
    readyWhen:
      - {path: status.phase, values: [Cluster in healthy state]}
      - {path: status.readyInstances, values: ["", "0"], not: true}
  - {group: postgresql.cnpg.io, version: v1, kind: Pooler, suspendOptions: {path: spec.instances, type: int}}

couchbase:
  - {group: couchbase.com, version: v2, kind: CouchbaseCluster, suspendOptions: {path: spec.paused, type: bool}, podsPath: status.members.ready}
  - {group: couchbase.com, version: v2, kind: CouchbaseBucket}
  - {group: couchbase.com, version: v2, kind: CouchbaseEphemeralBucket}
  - {group: couchbase.com, version: v2, kind: CouchbaseMemcachedBucket}
  - {group: couchbase.com, version: v2, kind: CouchbaseReplication}
  - {group: couchbase.com, version: v2, kind: CouchbaseUser}
  - {group: couchbase.com, version: v2, kind: CouchbaseGroup}
  - {group: couchbase.com, version: v2, kind: CouchbaseRoleBinding}
  - {group: couchbase.com, version: v2, kind: CouchbaseBackup}
  - {group: couchbase.com, version: v2, kind: CouchbaseBackupRestore}

# CrunchyData/postgres-operator: internal/controller/postgrescluster/instance.go.
# With no status.startupInstance, a new one starts though it is shut down.
crunchy:
  - group: postgres-operator.crunchydata.com
    version: v1beta1
    kind: PostgresCluster
    suspendOptions: {path: spec.shutdown, type: bool}
    stashStrategy: {stashCR: true}
    stopsItsPods: true
    stoppedWhen: [{path: status.instances.*.readyReplicas, values: ["", "0"]}]
    readyWhen: [{path: status.instances.*.readyReplicas, values: ["", "0"], not: true}]

# elastic/cloud-on-k8s: pvc_gc.go. Lowering a count deletes claims. The second annotation is that of 3.5 and later.
elasticsearch:
  - group: elasticsearch.k8s.elastic.co
    version: v1
    kind: Elasticsearch
    suspendOptions: {annotation: eck.k8s.elastic.co/managed, type: string, value: "false"}
    customSuspendOptions: [{annotation: eck.k8s.elastic.co/pause-orchestration, type: string, value: "true"}]
    readyWhen: [{path: status.phase, values: [Ready]}]
  - group: kibana.k8s.elastic.co
    version: v1
    kind: Kibana
    suspendOptions: {annotation: eck.k8s.elastic.co/managed, type: string, value: "false"}
    customSuspendOptions: [{annotation: eck.k8s.elastic.co/pause-orchestration, type: string, value: "true"}]

ibm:
  - {group: ibp.com, version: v1alpha1, kind: IBPCA, suspendOptions: {path: spec.replicas, type: int}}
  - {group: ibp.com, version: v1alpha1, kind: IBPConsole, suspendOptions: {path: spec.replicas, type: int}}
  - {group: ibp.com, version: v1alpha1, kind: IBPOrderer, suspendOptions: {path: spec.replicas, type: int}}
  - {group: ibp.com, version: v1alpha1, kind: IBPPeer, suspendOptions: {path: spec.replicas, type: int}}

# strimzi/strimzi-kafka-operator: proc-cluster-recovery-volume.adoc. Its pools cannot all be scaled to 0, and its brokers
# refuse their data under another cluster ID.
kafka:
  - group: kafka.strimzi.io
    version: v1beta2
    kind: Kafka
    suspendOptions: {annotation: strimzi.io/pause-reconciliation, type: string, value: "true"}
    storks: {path: spec.kafka.replicas, type: int}
    keptStatus: [clusterId]
    stoppedWhen: [{condition: ReconciliationPaused}]
    memberLabel: strimzi.io/cluster
    deletes: [StrimziPodSet.core.strimzi.io]
    readyWhen: [{condition: Ready}]
  - {group: kafka.strimzi.io, version: v1beta2, kind: KafkaNodePool, keptStatus: [clusterId, nodeIds]}
  - &connect
    group: kafka.strimzi.io
    version: v1beta2
    kind: KafkaConnect
    suspendOptions: {path: spec.replicas, type: int}
    stopsItsPods: true
    readyWhen: [{condition: Ready}]
  - {<<: *connect, kind: KafkaMirrorMaker2}
  - {<<: *connect, kind: KafkaBridge}

# mariadb-operator/mariadb-operator: docs/suspend.md. Suspending leaves the pods, and a replicated one refuses 0.
mariadb:
  - group: k8s.mariadb.com
    version: v1alpha1
    kind: MariaDB
    suspendOptions: {path: spec.suspend, type: bool}
    customSuspendOptions:
      - path: spec.storage.pvcRetentionPolicy.whenScaled
        type: string
        value: Retain
        guard: true
        when: [{path: spec.storage.pvcRetentionPolicy.whenScaled}]
    readyWhen: [{condition: Ready}]

# mongodb/mongodb-kubernetes-operator: controllers/validation. It refuses 0 members, so a cutover needs spec.stopOperators.
mongodbcommunity:
  - group: mongodbcommunity.mongodb.com
    version: v1
    kind: MongoDBCommunity
    storks: {path: spec.members, type: int}
    stashStrategy: {stashCR: true}
    readyWhen: [{path: status.phase, values: [Running]}]

# percona/percona-xtradb-cluster-operator: pkg/apis
perconadb:
  - group: pxc.percona.com
    version: v1
    kind: PerconaXtraDBCluster
    suspendOptions: {path: spec.pause, type: bool}
    stopsItsPods: true
    stoppedWhen: [{path: status.state, values: [paused]}]
    readyWhen: [{path: status.state, values: [ready]}]

# percona/percona-server-mongodb-operator: psmdb_controller.go. Under that finalizer, a pause may delete claims.
percona-mongodb:
  - group: psmdb.percona.com
    version: v1
    kind: PerconaServerMongoDB
    suspendOptions: {path: spec.pause, type: bool}
    customSuspendOptions:
      - {path: metadata.finalizers, type: without, value: percona.com/delete-psmdb-pvc, guard: true}
      - {path: metadata.finalizers, type: without, value: delete-psmdb-pvc, guard: true}
    stopsItsPods: true
    stoppedWhen: [{path: status.state, values: [paused]}]
    readyWhen: [{path: status.state, values: [ready]}]

# percona/percona-postgresql-operator: percona/controller. A new one starts as Crunchy's does.
percona-postgresql:
  - group: pgv2.percona.com
    version: v2
    kind: PerconaPGCluster
    suspendOptions: {path: spec.pause, type: bool}
    stashStrategy: {stashCR: true}
    stopsItsPods: true
    stoppedWhen: [{path: status.state, values: [paused]}]
    readyWhen: [{path: status.state, values: [ready]}]

# zalando/postgres-operator: docs/reference/operator_parameters.md. Under min_instances it never stops.
postgress:
  - group: acid.zalan.do
    version: v1
    kind: postgresql
    suspendOptions: {path: spec.numberOfInstances, type: int}
    stopsItsPods: true
    memberLabel: cluster-name
    readyWhen: [{path: status.PostgresClusterStatus, values: [Running]}]

# prometheus-operator/prometheus-operator: pkg/*/statefulset.go
prometheus:
  - &prometheus
    group: monitoring.coreos.com
    version: v1
    kind: Prometheus
    suspendOptions: {path: spec.replicas, type: int}
    customSuspendOptions:
      - path: spec.persistentVolumeClaimRetentionPolicy.whenScaled
        type: string
        value: Retain
        guard: true
        when: [{path: spec.persistentVolumeClaimRetentionPolicy.whenScaled}]
    stopsItsPods: true
    readyWhen: [{condition: Available}]
  - {<<: *prometheus, kind: Alertmanager}

# rabbitmq/cluster-operator: reconcile_scale_zero.go. Before 2.16 it never stops.
rabbitmq:
  - group: rabbitmq.com
    version: v1beta1
    kind: RabbitmqCluster
    suspendOptions: {path: spec.replicas, type: int}
    customSuspendOptions:
      - path: spec.override.statefulSet.spec.persistentVolumeClaimRetentionPolicy.whenScaled
        type: string
        value: Retain
        guard: true
        when: [{path: spec.override.statefulSet.spec.persistentVolumeClaimRetentionPolicy.whenScaled}]
    stopsItsPods: true
    readyWhen: [{condition: AllReplicasReady}]

# Nothing stops these, so a cutover needs spec.stopOperators.
redis:
  - {group: app.redislabs.com, version: v1, kind: RedisEnterpriseCluster}
  - {group: app.redislabs.com, version: v1, kind: RedisEnterpriseDatabase}

# argoproj/argo-rollouts: docs/features/specification.md
rollout:
  - group: argoproj.io
    version: v1alpha1
    kind: Rollout
    suspendOptions: {path: spec.replicas, type: int}
    readyWhen:
      - {path: status.phase, values: [Healthy]}
      - {path: status.availableReplicas, values: ["", "0"], not: true}

# kubevirt/user-guide: run_strategies.md. It refuses both fields at once.
virtualmachine:
  - group: kubevirt.io
    version: v1
    kind: VirtualMachine
    suspendOptions: {path: spec.runStrategy, type: string, value: Halted, when: [{path: spec.running, not: true}]}
    customSuspendOptions: [{path: spec.running, type: bool, value: "false", when: [{path: spec.running}]}]
    stopsItsPods: true
    memberLabel: vm.kubevirt.io/name
    stoppedWhen: [{path: status.printableStatus, values: [Stopped]}]
    readyWhen: [{path: status.printableStatus, values: [Running]}]

# oracle/weblogic-kubernetes-operator: domain-lifecycle/startup.md, accessing-the-domain/status-conditions.md
weblogic:
  - group: weblogic.oracle
    version: v8
    kind: Domain
    suspendOptions:
      {path: spec.serverStartPolicy, type: string, value: NEVER, when: [{path: apiVersion, values: [weblogic.oracle/v8]}]}
    customSuspendOptions:
      - {path: spec.serverStartPolicy, type: string, value: Never, when: [{path: apiVersion, values: [weblogic.oracle/v8], not: true}]}
    stopsItsPods: true
    readyWhen: [{condition: Available}]
