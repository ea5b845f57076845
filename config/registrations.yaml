# The built-in ApplicationRegistrations, by name: how to pause the resources of well-known
# operators. The names are Stork's, misspelling included, so that the two never register one
# kind twice. A registration in the cluster wins over these.

cassandra:
  - {group: cassandra.datastax.com, version: v1beta1, kind: CassandraDatacenter, suspendOptions: {path: spec.stopped, type: bool}}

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

ibm:
  - {group: ibp.com, version: v1alpha1, kind: IBPCA, suspendOptions: {path: spec.replicas, type: int}}
  - {group: ibp.com, version: v1alpha1, kind: IBPConsole, suspendOptions: {path: spec.replicas, type: int}}
  - {group: ibp.com, version: v1alpha1, kind: IBPOrderer, suspendOptions: {path: spec.replicas, type: int}}
  - {group: ibp.com, version: v1alpha1, kind: IBPPeer, suspendOptions: {path: spec.replicas, type: int}}

kafka:
  - {group: kafka.strimzi.io, version: v1beta2, kind: Kafka, suspendOptions: {path: spec.kafka.replicas, type: int}}

mongodbcommunity:
  - {group: mongodbcommunity.mongodb.com, version: v1, kind: MongoDBCommunity, suspendOptions: {path: spec.members, type: int}}

perconadb:
  - {group: pxc.percona.com, version: v1, kind: PerconaXtraDBCluster, suspendOptions: {path: spec.pause, type: bool}}

postgress:
  - {group: acid.zalan.do, version: v1, kind: postgresql, suspendOptions: {path: spec.numberOfInstances, type: int}}

prometheus:
  - {group: monitoring.coreos.com, version: v1, kind: Prometheus, suspendOptions: {path: spec.replicas, type: int}}

rabbitmq:
  - {group: rabbitmq.com, version: v1beta1, kind: RabbitmqCluster, suspendOptions: {path: spec.replicas, type: int}}

redis:
  - {group: app.redislabs.com, version: v1, kind: RedisEnterpriseCluster}
  - {group: app.redislabs.com, version: v1, kind: RedisEnterpriseDatabase}

virtualmachine:
  - {group: kubevirt.io, version: v1, kind: VirtualMachine, suspendOptions: {path: spec.runStrategy, type: string, value: Halted}}

weblogic:
  - {group: weblogic.oracle, version: v8, kind: Domain, suspendOptions: {path: spec.serverStartPolicy, type: string, value: NEVER}}
