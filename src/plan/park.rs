//! Parking: stopping a workload in a way that can be exactly undone.
//!
//! Each kind has switches, fields with a known "off" value. Parking saves what they held in an
//! annotation. The annotation supplies values only; which fields to set never comes from it.

use serde_json::{Map, Value, json};

use super::{Registry, managers, ownership};
use crate::api::{Kind, Object, Suspend, SuspendType, keys, kind};

const REPLICAS: &str = "/spec/replicas";
const NODE_SELECTOR: &str = "/spec/template/spec/nodeSelector";
const WHEN_SCALED: &str = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";

/// The kinds that can be parked with no registration.
pub static WORKLOADS: [Kind; 11] = [
    kind!("keda.sh", "v1alpha1", "ScaledObject", "scaledobjects"),
    kind!("keda.sh", "v1alpha1", "ScaledJob", "scaledjobs"),
    Kind::CRON_JOB,
    Kind::JOB,
    kind!("apps", "v1", "Deployment", "deployments"),
    kind!("apps", "v1", "StatefulSet", "statefulsets"),
    kind!("apps", "v1", "ReplicaSet", "replicasets"),
    kind!("apps", "v1", "DaemonSet", "daemonsets"),
    kind!("", "v1", "ReplicationController", "replicationcontrollers"),
    kind!("apps.openshift.io", "v1", "DeploymentConfig", "deploymentconfigs"),
    Kind::APP_WRAPPER,
];

#[derive(Debug, thiserror::Error)]
pub enum ParkError {
    #[error("it cannot be parked: {0}; correct the registration")]
    Registration(String),
    #[error(
        "it cannot be parked: its ApplicationRegistration's path {path} {problem}; correct the registration"
    )]
    Path { path: String, problem: &'static str },
}

/// The switches of one object. It has none if it is not a workload.
pub struct Switches(Vec<Switch>);

struct Switch {
    pointer: String,
    off: Value,
    role: Role,
}

enum Role {
    Replicas,
    Plain,
    CronSuspend,
    /// Set with the others for safety. It says nothing about whether the workload runs.
    Guard,
    Registered(Suspend),
}

impl Switches {
    pub fn of(kind: &Kind, object: &Object, registry: &Registry) -> Result<Self, ParkError> {
        let switch = |pointer: &str, off: Value, role| Switch { pointer: pointer.to_owned(), off, role };
        let replicas = switch(REPLICAS, 0.into(), Role::Replicas);
        let keda = |annotation: &str, off: &str| {
            vec![switch(
                &format!("/metadata/annotations/autoscaling.keda.sh~1{annotation}"),
                off.into(),
                Role::Plain,
            )]
        };
        Ok(Self(match kind.id() {
            // With `Delete`, scaling to zero would destroy its claims.
            ("apps", "StatefulSet") if object.at(WHEN_SCALED).is_string() => {
                vec![replicas, switch(WHEN_SCALED, "Retain".into(), Role::Guard)]
            }
            ("apps", "Deployment" | "StatefulSet" | "ReplicaSet")
            | ("", "ReplicationController")
            | ("apps.openshift.io", "DeploymentConfig")
            | ("ibp.com", "IBPCA" | "IBPConsole" | "IBPOrderer" | "IBPPeer") => vec![replicas],
            ("apps", "DaemonSet") => {
                vec![switch(&format!("{NODE_SELECTOR}/drover.io~1parked"), "true".into(), Role::Plain)]
            }
            ("batch", "CronJob") => vec![switch("/spec/suspend", true.into(), Role::CronSuspend)],
            ("batch", "Job") => vec![switch("/spec/suspend", true.into(), Role::Plain)],
            ("workload.codeflare.dev", "AppWrapper") => {
                vec![switch("/metadata/annotations/drover.io~1held", "true".into(), Role::Plain)]
            }
            // A HorizontalPodAutoscaler leaves a workload at zero alone. These would wake it.
            ("keda.sh", "ScaledObject") => keda("paused-replicas", "0"),
            ("keda.sh", "ScaledJob") => keda("paused", "true"),
            // With no rules it is never called, so its parked backend blocks nobody.
            _ if kind.is_webhook() => (0..object.items("/webhooks").len())
                .map(|index| switch(&format!("/webhooks/{index}/rules"), Value::Null, Role::Plain))
                .collect(),
            _ => {
                let registered = registry.find(kind).map_err(ParkError::Registration)?.into_iter();
                let suspends = registered.flat_map(|kind| kind.suspends());
                suspends.map(|suspend| Switch::registered(suspend, object)).collect::<Result<_, _>>()?
            }
        }))
    }

    pub fn exist(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn are_on(&self, object: &Object) -> bool {
        self.0.iter().any(|switch| !matches!(switch.role, Role::Guard) && !switch.is_off(object))
    }

    /// Whether what is set for safety alone has its safe value.
    pub fn are_guarded(&self, object: &Object) -> bool {
        self.0.iter().all(|switch| !matches!(switch.role, Role::Guard) || switch.is_off(object))
    }

    /// Whether anybody but Drover was the last to turn one, though it may be off again.
    pub fn were_turned_by_hand(&self, object: &Object) -> bool {
        let mut owners = self.0.iter().flat_map(|switch| managers::owners_of(object, &switch.pointer));
        owners.any(|entry| !managers::is_drovers(entry))
    }

    /// Takes away what [`Self::unpark`] leaves for storkctl.
    pub fn forget(&self, object: &mut Object) {
        let paths = self.0.iter().filter_map(|switch| match &switch.role {
            Role::Registered(suspend) => Some(format!("{}{}", keys::STORK_PREFIX, suspend.path)),
            _ => None,
        });
        let usual = [keys::REPLICAS, keys::CRD_ACTIVATE, keys::CRD_DEACTIVATE].map(str::to_owned);
        paths.chain(usual).for_each(|key| object.remove_annotation(&key));
    }

    /// Parking what is already parked keeps the values that were saved then.
    pub fn park(&self, object: &mut Object) {
        let mut saved = Map::new();
        for switch in &self.0 {
            let earlier = switch.saved(object).filter(|_| switch.is_off(object));
            let original = earlier.unwrap_or_else(|| object.at(&switch.pointer).clone());
            if self.0.first().is_some_and(|first| first.pointer == switch.pointer) {
                switch.save_as_old_stork(object, &original);
            }
            switch.save_as_stork(object, &original);
            object.set(&switch.pointer, switch.off.clone());
            saved.insert(switch.pointer.clone(), original);
        }
        if self.exist() {
            ownership::lend(object, self.0.iter().map(|switch| switch.pointer.as_str()));
            object.annotate(keys::PARKED, &Value::Object(saved).to_string());
        }
    }

    /// Stork's annotations stay, since `storkctl deactivate` stops only what has them.
    pub fn unpark(&self, object: &mut Object) {
        for switch in &self.0 {
            if let Some(original) = switch.saved(object).filter(|_| switch.is_off(object)) {
                object.set(&switch.pointer, original);
            }
        }
        object.retain_keys(NODE_SELECTOR, |_| true);
        object.remove_annotation(keys::PARKED);
    }
}

impl Switch {
    fn registered(suspend: &Suspend, object: &Object) -> Result<Self, ParkError> {
        let refuse = |problem| Err(ParkError::Path { path: suspend.path.clone(), problem });
        let pointer = dotted(&suspend.path);
        let (off, fits): (Value, fn(&Value) -> bool) = match suspend.r#type {
            SuspendType::Int => (0.into(), Value::is_i64),
            SuspendType::String => (suspend.value.as_str().into(), Value::is_string),
            SuspendType::Bool => (parse_bool(&suspend.value).unwrap_or(true).into(), Value::is_boolean),
            SuspendType::Unset => return refuse("has no type"),
        };
        let (parent, _) = pointer.rsplit_once('/').unwrap_or_default();
        match object.at(&pointer) {
            _ if parent.is_empty() => refuse("needs two segments or more"),
            _ if !object.at(parent).is_object() => refuse("is not in the object"),
            value if !value.is_null() && !fits(value) => refuse("holds another type"),
            _ => Ok(Self { pointer, off, role: Role::Registered(suspend.clone()) }),
        }
    }

    fn is_off(&self, object: &Object) -> bool {
        *object.at(&self.pointer) == self.off
    }

    fn saved(&self, object: &Object) -> Option<Value> {
        if has_outlived_its_parking(object) {
            return None;
        }
        let record =
            object.annotation(keys::PARKED).and_then(|text| serde_json::from_str::<Value>(text).ok());
        let ours = record.and_then(|record| record.get(&self.pointer).cloned());
        match &self.role {
            // People edit Stork's count to choose how many to start, so it wins.
            Role::Replicas if ours != Some(Value::Null) => object
                .annotation(keys::REPLICAS)
                .and_then(|count| count.parse::<u32>().ok())
                .map(Value::from)
                .or(ours),
            Role::CronSuspend => {
                let by_stork = object.annotation(keys::MIGRATED).is_some()
                    && object.annotation(keys::SOURCE_CLUSTER).is_none();
                ours.or(by_stork.then_some(false.into()))
            }
            Role::Registered(suspend) => ours.or_else(|| self.saved_by_stork(suspend, object)),
            Role::Replicas | Role::Plain | Role::Guard => ours,
        }
    }

    fn saved_by_stork(&self, suspend: &Suspend, object: &Object) -> Option<Value> {
        let newer = object.annotation(&format!("{}{}", keys::STORK_PREFIX, suspend.path));
        let newer = newer.map(|pair| pair.rsplit_once(',').map_or(pair, |(old, _)| old));
        let text = newer.or(object.annotation(keys::CRD_ACTIVATE))?;
        match suspend.r#type {
            SuspendType::Int => text.parse::<i64>().ok().map(Value::from),
            SuspendType::Bool => Some(parse_bool(text).unwrap_or(self.off == false).into()),
            SuspendType::String | SuspendType::Unset => Some(text.into()),
        }
    }

    fn save_as_stork(&self, object: &mut Object, original: &Value) {
        match &self.role {
            Role::Replicas => object.annotate(keys::REPLICAS, &self.as_text(original)),
            // Longer paths make no valid annotation.
            Role::Registered(suspend) if suspend.path.len() <= 63 => {
                let pair = format!("{},{}", self.as_text(original), suspend.value);
                object.annotate(&format!("{}{}", keys::STORK_PREFIX, suspend.path), &pair);
            }
            _ => {}
        }
    }

    fn save_as_old_stork(&self, object: &mut Object, original: &Value) {
        if let Role::Registered(suspend) = &self.role {
            let text = if self.off.is_boolean() { String::new() } else { self.as_text(original) };
            object.annotate(keys::CRD_ACTIVATE, &text);
            object.annotate(keys::CRD_DEACTIVATE, &suspend.value);
        }
    }

    /// Stork cannot restore "unset", so it is told the usual default.
    fn as_text(&self, original: &Value) -> String {
        match (original, &self.off) {
            (Value::String(text), _) => text.clone(),
            (Value::Null, Value::Bool(off)) => json!(!off).to_string(),
            (Value::Null, Value::Number(_)) => "1".to_owned(),
            (Value::Null, _) => String::new(),
            (other, _) => other.to_string(),
        }
    }
}

/// Whether it has been started, and neither Drover nor storkctl has parked it since. If it is off, somebody wants
/// it so, and what is still saved for storkctl says nothing.
pub fn has_outlived_its_parking(object: &Object) -> bool {
    let is_storkctls = |entry: &Value| entry["manager"] == "storkctl";
    object.annotation(keys::STARTED).is_some()
        && object.annotation(keys::PARKED).is_none()
        && !object.items("/metadata/managedFields").iter().any(is_storkctls)
}

/// The JSON pointer for a dotted path.
pub fn dotted(path: &str) -> String {
    path.split('.').map(|segment| format!("/{}", segment.replace('~', "~0").replace('/', "~1"))).collect()
}

fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => keys::is_true(Some(text)).then_some(true),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const DOMAIN: Kind = kind!("weblogic.oracle", "v8", "Domain", "domains");
    const CASSANDRA: Kind = kind!("cassandra.datastax.com", "v1beta1", "CassandraDatacenter", "x");
    const KAFKA: Kind = kind!("kafka.strimzi.io", "v1beta2", "Kafka", "kafkas");

    fn switches(kind: &Kind, object: &Object) -> Result<Switches, ParkError> {
        Switches::of(kind, object, &Registry::new(Vec::new()))
    }

    fn workloads() -> impl Strategy<Value = (Kind, Object)> {
        let kinds = [WORKLOADS.as_slice(), &Kind::WEBHOOKS, &[DOMAIN, CASSANDRA, KAFKA]].concat();
        let fields =
            (any::<Option<u8>>(), any::<Option<bool>>(), any::<bool>(), prop::option::of("NEVER|a,b|"));
        (prop::sample::select(kinds), fields).prop_map(|(kind, (count, flag, choice, text))| {
            let mut object = Object::from(
                json!({"spec": {"kafka": {}, "template": {"spec": {}}}, "webhooks": [{"rules": [1]}, {}]}),
            );
            object.set(REPLICAS, count);
            object.set("/spec/kafka/replicas", count);
            object.set("/spec/suspend", flag);
            object.set("/spec/stopped", flag);
            object.set("/spec/serverStartPolicy", text);
            object.set(WHEN_SCALED, if choice { "Delete" } else { "Retain" });
            object.set(&format!("{NODE_SELECTOR}/disk"), choice.then_some("fast"));
            (kind, object)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn parking_any_number_of_times_is_exactly_reversible((kind, original) in workloads(), times in 1..4) {
            let (switches, mut object) = (switches(&kind, &original).unwrap(), original.clone());
            (0..times).for_each(|_| switches.park(&mut object));
            prop_assert!(!switches.are_on(&object));
            switches.unpark(&mut object);
            prop_assert!(object.entries("/metadata/annotations").all(|(key, _)| key.starts_with(keys::STORK_PREFIX)));
            object.remove("/metadata");
            prop_assert_eq!(object.at(""), original.at(""));
        }
    }

    #[test]
    fn both_of_storks_forms_are_read_the_newer_first() {
        let unparked = |kind, annotations, spec| {
            let mut object = Object::from(json!({"metadata": {"annotations": annotations}, "spec": spec}));
            switches(&kind, &object).unwrap().unpark(&mut object);
            object.at("/spec").clone()
        };
        let both = json!({keys::CRD_ACTIVATE: "OLD", "stork.libopenstorage.org/spec.serverStartPolicy": "NEW,NEVER"});
        assert_eq!(
            unparked(DOMAIN, both, json!({"serverStartPolicy": "NEVER"})),
            json!({"serverStartPolicy": "NEW"})
        );
        assert_eq!(
            unparked(CASSANDRA, json!({keys::CRD_ACTIVATE: ""}), json!({"stopped": true})),
            json!({"stopped": false})
        );
        assert_eq!(
            unparked(KAFKA, json!({keys::CRD_ACTIVATE: "3"}), json!({"kafka": {"replicas": 0}})),
            json!({"kafka": {"replicas": 3}})
        );
    }

    #[test]
    fn a_path_that_does_not_fit_is_named() {
        let error = switches(&KAFKA, &json!({"spec": {}}).into()).err().unwrap();
        assert!(error.to_string().contains("spec.kafka.replicas is not in the object"), "{error}");
    }
}
