//! What each built-in operator is documented to do. `config/registrations.yaml` has the sources.

use super::controller::{ADOPTER, Contract, Manner, Order, State};
use super::*;

fn stop_if(is_so: bool) -> Order {
    if is_so { Order::Stop } else { Order::Run }
}

fn ignore_if(is_so: bool) -> Order {
    if is_so { Order::Ignore } else { Order::Run }
}

fn word(state: State, [up, down, otherwise]: [&str; 3]) -> &str {
    match state {
        State::Up => up,
        State::Down | State::Ignored => down,
        State::Changing => otherwise,
    }
}

fn condition(name: &str, holds: bool) -> Value {
    json!({"type": name, "status": if holds { "True" } else { "False" }})
}

fn deletes_when_scaled() -> Value {
    json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}})
}

pub fn plain(kind: &str, name: &'static str, spec: Value, order: fn(&Value) -> Order) -> Contract {
    Contract {
        kind: kind.to_owned(),
        name,
        body: json!({"spec": spec}),
        order,
        status: |state| json!({"conditions": [condition("Ready", state == State::Up)]}),
        manner: Manner::StatefulSet,
        starts_first: false,
        adopts: |_, claim| claim["metadata"]["labels"]["operator.test/cluster"].is_string(),
        erases: |_| false,
    }
}

pub fn cloudnative_pg() -> Contract {
    Contract {
        status: |state| {
            // Its phase stays as it was while it hibernates.
            let phase = word(state, ["Cluster in healthy state", "Cluster in healthy state", "Waiting"]);
            let conditions = [condition("cnpg.io/hibernation", state == State::Down)];
            json!({"phase": phase, "readyInstances": u8::from(state == State::Up), "conditions": conditions})
        },
        manner: Manner::Pod,
        starts_first: true,
        adopts: |cluster, claim| {
            let owners = items(&claim["metadata"]["ownerReferences"]);
            let is_its_own = annotation(claim, ADOPTER) == uid(cluster)
                || annotation(cluster, "drover.io/source-uid").is_empty();
            is_its_own || owners.is_empty() && annotation(claim, "operator.test/serial") == "1"
        },
        ..plain("postgresql.cnpg.io/v1/Cluster", "cnpg", json!({"instances": 1}), |one| {
            stop_if(annotation(one, "cnpg.io/hibernation") == "on")
        })
    }
}

pub fn strimzi() -> Contract {
    Contract {
        status: |state| {
            let name = if state == State::Ignored { "ReconciliationPaused" } else { "Ready" };
            let id = (state == State::Up).then_some(json!({"clusterId": "the-first"}));
            merged(
                json!({"conditions": [condition(name, matches!(state, State::Up | State::Ignored))]}),
                id.unwrap_or(json!({})),
            )
        },
        manner: Manner::PodSet,
        adopts: |kafka, claim| {
            annotation(claim, "drover.io/source-uid").is_empty()
                || kafka["status"]["clusterId"] == "the-first"
        },
        ..plain("kafka.strimzi.io/v1beta2/Kafka", "kafka", json!({"kafka": {}}), |one| {
            ignore_if(annotation(one, "strimzi.io/pause-reconciliation") == "true")
        })
    }
}

pub fn kafka_connect() -> Contract {
    Contract {
        // It is ready with no replicas too.
        status: |_| json!({"conditions": [condition("Ready", true)]}),
        manner: Manner::PodSet,
        ..plain("kafka.strimzi.io/v1beta2/KafkaConnect", "connect", json!({"replicas": 1}), |one| {
            stop_if(one["spec"]["replicas"] == 0)
        })
    }
}

pub fn elasticsearch() -> Contract {
    let kind = "elasticsearch.k8s.elastic.co/v1/Elasticsearch";
    Contract {
        body: annotated(
            json!({"spec": {"nodeSets": [{"count": 1}]}}),
            "elasticsearch.k8s.elastic.co/cluster-uuid",
            "one",
        ),
        status: |state| {
            if state == State::Ignored {
                json!({})
            } else {
                json!({"phase": word(state, ["Ready", "", "ApplyingChanges"])})
            }
        },
        adopts: |one, _| {
            annotation(one, "elasticsearch.k8s.elastic.co/cluster-uuid") == "one"
                && one["spec"]["nodeSets"][0]["count"] == 1
        },
        ..plain(kind, "elastic", json!({}), |one| {
            ignore_if(annotation(one, "eck.k8s.elastic.co/managed") == "false")
        })
    }
}

pub fn mongodb_community() -> Contract {
    Contract {
        status: |state| json!({"phase": word(state, ["Running", "", "Pending"])}),
        ..plain("mongodbcommunity.mongodb.com/v1/MongoDBCommunity", "mongo", json!({"members": 1}), |_| {
            Order::Run
        })
    }
}

/// All but those above.
pub fn the_rest() -> Vec<Contract> {
    let percona = |kind, name| Contract {
        status: |state| json!({"state": word(state, ["ready", "paused", "initializing"])}),
        ..plain(kind, name, json!({"size": 1}), |one| stop_if(one["spec"]["pause"] == true))
    };
    let by_replicas = |kind, name, spec| {
        plain(kind, name, merged(json!({"replicas": 1}), spec), |one| stop_if(one["spec"]["replicas"] == 0))
    };
    let monitor = |kind, name| Contract {
        status: |state| json!({"conditions": [condition("Available", state != State::Changing)]}),
        erases: |one| one["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete",
        ..by_replicas(kind, name, deletes_when_scaled())
    };
    let machine = |name, spec| Contract {
        status: |state| json!({"printableStatus": word(state, ["Running", "Stopped", "Starting"])}),
        manner: Manner::Indirect("vm.kubevirt.io/name"),
        ..plain("kubevirt.io/v1/VirtualMachine", name, spec, |one| {
            assert!(one["spec"]["running"].is_null() || one["spec"]["runStrategy"].is_null(), "{one:#}");
            stop_if(one["spec"]["running"] == false || one["spec"]["runStrategy"] == "Halted")
        })
    };
    vec![
        Contract {
            status: |state| json!({"instances": [{"readyReplicas": u8::from(state == State::Up)}]}),
            starts_first: true,
            ..plain(
                "postgres-operator.crunchydata.com/v1beta1/PostgresCluster",
                "crunchy",
                json!({"port": 1}),
                |one| stop_if(one["spec"]["shutdown"] == true),
            )
        },
        Contract {
            status: |state| json!({"PostgresClusterStatus": word(state, ["Running", "Running", "Updating"])}),
            manner: Manner::Labelled("cluster-name"),
            ..plain("acid.zalan.do/v1/postgresql", "zalando", json!({"numberOfInstances": 1}), |one| {
                stop_if(one["spec"]["numberOfInstances"] == 0)
            })
        },
        percona("pxc.percona.com/v1/PerconaXtraDBCluster", "pxc"),
        Contract {
            body: json!({"metadata": {"finalizers": ["percona.com/delete-psmdb-pvc"]}, "spec": {"size": 1}}),
            erases: |one| !items(&one["metadata"]["finalizers"]).is_empty(),
            ..percona("psmdb.percona.com/v1/PerconaServerMongoDB", "psmdb")
        },
        Contract { starts_first: true, ..percona("pgv2.percona.com/v2/PerconaPGCluster", "percona-pg") },
        monitor("monitoring.coreos.com/v1/Prometheus", "prometheus"),
        monitor("monitoring.coreos.com/v1/Alertmanager", "alertmanager"),
        Contract {
            status: |state| json!({"conditions": [condition("AllReplicasReady", state == State::Up)]}),
            erases: |one| one["spec"]["override"]["statefulSet"]["spec"] == deletes_when_scaled(),
            ..by_replicas(
                "rabbitmq.com/v1beta1/RabbitmqCluster",
                "rabbit",
                json!({"override": {"statefulSet": {"spec": deletes_when_scaled()}}}),
            )
        },
        machine("machine", json!({"runStrategy": "Always"})),
        machine("old-machine", json!({"running": true})),
        plain("k8s.mariadb.com/v1alpha1/MariaDB", "maria", json!({"replicas": 2}), |one| {
            ignore_if(one["spec"]["suspend"] == true)
        }),
        Contract {
            status: |state| json!({"phase": word(state, ["Healthy", "Healthy", "Progressing"]), "availableReplicas": u8::from(state == State::Up)}),
            manner: Manner::Pod,
            ..by_replicas("argoproj.io/v1alpha1/Rollout", "rollout", json!({}))
        },
        Contract {
            status: |state| json!({"conditions": [condition("Available", state == State::Up)]}),
            manner: Manner::Pod,
            ..plain(
                "weblogic.oracle/v9/Domain",
                "weblogic",
                json!({"serverStartPolicy": "IfNeeded"}),
                |one| stop_if(one["spec"]["serverStartPolicy"] == "Never"),
            )
        },
    ]
}
