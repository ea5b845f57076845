//! Parking: stopping a workload in a way that can be exactly undone.
//!
//! Each kind has switches, fields with a known "off" value. Parking saves what they held in an
//! annotation. The annotation supplies values only; which fields to set never comes from it.

use serde_json::{Map, Value};

pub use super::switch::{ParkError, has_outlived_its_parking};
use super::switch::{Role, Switch};
use super::{Registry, effects, managers, ownership, signs};
use crate::api::{Kind, Object, Suspend, keys, kind};

const REPLICAS: &str = "/spec/replicas";
const NODE_SELECTOR: &str = "/spec/template/spec/nodeSelector";
const WHEN_SCALED: &str = "/spec/persistentVolumeClaimRetentionPolicy/whenScaled";

/// The kinds that can be parked with no registration.
pub static WORKLOADS: [Kind; 11] = [
    kind!("keda.sh", "v1alpha1", "ScaledObject", "scaledobjects"),
    kind!("keda.sh", "v1alpha1", "ScaledJob", "scaledjobs"),
    Kind::CRON_JOB,
    Kind::JOB,
    Kind::DEPLOYMENT,
    Kind::STATEFUL_SET,
    kind!("apps", "v1", "ReplicaSet", "replicasets"),
    kind!("apps", "v1", "DaemonSet", "daemonsets"),
    kind!("", "v1", "ReplicationController", "replicationcontrollers"),
    kind!("apps.openshift.io", "v1", "DeploymentConfig", "deploymentconfigs"),
    Kind::APP_WRAPPER,
];

/// The switches of one object. It has none if it is not a workload.
pub struct Switches(Vec<Switch>);

impl Switches {
    pub fn of(kind: &Kind, object: &Object, registry: &Registry) -> Result<Self, ParkError> {
        let switch = Switch::new;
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
            _ => return Self::registered(kind, object, registry),
        }))
    }

    fn registered(kind: &Kind, object: &Object, registry: &Registry) -> Result<Self, ParkError> {
        let registered = registry.find(kind).map_err(ParkError::Registration)?;
        let storks = registered.and_then(|kind| Switch::registered(kind.storks.as_ref()?, object).ok());
        if let Some(storks) =
            storks.filter(|all| all.iter().all(|one| one.is_off(object) && one.saved(object).is_some()))
        {
            return Ok(Self(storks));
        }
        let mut suspends: Vec<&Suspend> = registered.into_iter().flat_map(|kind| kind.suspends()).collect();
        if suspends.is_empty() {
            suspends = effects::parking(kind.id(), object);
        }
        let mut all: Vec<Switch> = Vec::new();
        for suspend in suspends.into_iter().filter(|suspend| signs::all_hold(&suspend.when, object)) {
            let mut new = Switch::registered(suspend, object)?;
            new.retain(|one| all.iter().all(|earlier| earlier.key() != one.key()));
            all.extend(new);
        }
        Ok(Self(all))
    }

    /// Whether parking would stop anything.
    pub fn can_stop(&self) -> bool {
        self.0.iter().any(|switch| !matches!(switch.role, Role::Guard))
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
        // A guard that was safe already has not been parked, and is still its author's.
        let starters = self.0.iter().filter(|switch| !matches!(switch.role, Role::Guard));
        let mut owners = starters.flat_map(|switch| managers::owners_of(object, &switch.pointer));
        owners.any(|entry| !managers::is_drovers(entry))
    }

    /// Takes away what [`Self::unpark`] leaves for storkctl.
    pub fn forget(&self, object: &mut Object) {
        let paths = self.0.iter().filter_map(|switch| match &switch.role {
            Role::Storks(suspend) => Some(format!("{}{}", keys::STORK_PREFIX, suspend.field.path)),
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
            let original = earlier.unwrap_or_else(|| switch.read(object));
            if self.0.first().is_some_and(|first| first.pointer == switch.pointer) {
                switch.save_as_old_stork(object, &original);
            }
            switch.save_as_stork(object, &original);
            switch.write(object, switch.off.clone());
            saved.insert(switch.key(), original);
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
                switch.write(object, original);
            }
        }
        object.retain_keys(NODE_SELECTOR, |_| true);
        object.remove_annotation(keys::PARKED);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use serde_json::json;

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
            object.set_kind(&kind);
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
        let error = switches(&CASSANDRA, &json!({}).into()).err().unwrap();
        assert!(error.to_string().contains("spec.stopped is not in the object"), "{error}");
    }

    #[test]
    fn lists_keys_with_dots_and_items_are_parked_and_restored() {
        let suspends = json!([
            {"path": "spec.pools.*.size", "type": "int"},
            {"label": "a.io/paused", "type": "string", "value": "yes"},
            {"path": "spec.sync", "type": "absent"},
            {"path": "spec.ignored", "type": "with", "value": "{\"a\": 1}"},
            {"path": "metadata.finalizers", "type": "without", "value": "a.io/erase", "guard": true},
            {"path": "spec.policy.keep", "type": "bool", "guard": true},
        ]);
        let entry = json!({"group": KAFKA.group, "kind": KAFKA.name, "customSuspendOptions": suspends});
        let registry =
            Registry::new(vec![Object::new(&Kind::REGISTRATION.named("own"), json!({"resources": [entry]}))]);
        let spec = json!({"pools": [{"size": 3}, {}], "sync": {"prune": true}});
        let original = Object::from(json!({"metadata": {"finalizers": ["a.io/erase"]}, "spec": spec}));
        let (mut object, switches) =
            (original.clone(), |object: &Object| Switches::of(&KAFKA, object, &registry).unwrap());
        (0..2).for_each(|_| switches(&object).park(&mut object));
        let parked =
            json!({"pools": [{"size": 0}, {"size": 0}], "ignored": [{"a": 1}], "policy": {"keep": true}});
        assert_eq!(
            (object.at("/spec"), object.label("a.io/paused"), object.has_finalizer("a.io/erase")),
            (&parked, Some("yes"), false)
        );
        switches(&object).unpark(&mut object);
        object.retain_keys("/metadata/annotations", |_| true);
        assert_eq!(object.at(""), original.at(""));
    }
}
