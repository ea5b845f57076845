//! A small operator, which keeps one writer on one claim for a resource, by that resource's [`Contract`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use super::*;

/// On a claim: the UID of the resource that has taken it over.
pub const ADOPTER: &str = "operator.test/adopter";
pub const INSTANCE: &str = "kubevirt.io/v1/VirtualMachineInstance";
pub const POD_SET: &str = "core.strimzi.io/v1beta2/StrimziPodSet";

#[derive(Clone)]
pub struct Contract {
    pub kind: String,
    pub name: &'static str,
    pub body: Value,
    /// What its operator makes of it.
    pub order: fn(&Value) -> Order,
    /// Its status, when its pod is in that state.
    pub status: fn(State) -> Value,
    pub manner: Manner,
    /// A new one runs until it has been up, whatever it says.
    pub starts_first: bool,
    pub adopts: fn(&Value, &Value) -> bool,
    /// Whether stopping it as it now is deletes its claim.
    pub erases: fn(&Value) -> bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Run,
    Stop,
    Ignore,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Up,
    Changing,
    Down,
    Ignored,
}

/// How it keeps its pod.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    StatefulSet,
    Pod,
    /// A StatefulSet with no owner, and this label.
    Labelled(&'static str),
    /// A pod with this label, of an instance's.
    Indirect(&'static str),
    PodSet,
}

pub struct Operator {
    is_over: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Contract {
    pub fn claim(&self) -> String {
        format!("data-{}-0", self.name)
    }

    fn reconcile(&self, place: &Place, pods: &[Value], claims: &[Value]) {
        let (name, pod_name) = (self.name, format!("{}-0", self.name));
        let Some(resource) = place.find(&self.kind, name) else { return };
        let pod = pods.iter().find(|pod| pod["metadata"]["name"] == pod_name);
        let order = match (self.order)(&resource) {
            Order::Stop if self.starts_first && resource["status"]["hasBeenUp"] != true => Order::Run,
            order => order,
        };
        let state = match (order, pod) {
            (Order::Ignore, _) => State::Ignored,
            (Order::Run, Some(pod)) if pod["status"]["phase"] == "Running" => State::Up,
            (Order::Stop, None) => State::Down,
            _ => State::Changing,
        };
        match (order, claims.iter().find(|claim| claim["metadata"]["name"] == self.claim())) {
            (Order::Ignore, _) => {}
            (Order::Run, None) => {
                let body =
                    annotated(labelled(claim(), "operator.test/cluster", name), "operator.test/serial", "1");
                drop(place.try_create(
                    CLAIM,
                    &self.claim(),
                    controlled_by(annotated(body, ADOPTER, uid(&resource)), &resource),
                ));
            }
            (Order::Run, Some(claim)) => {
                assert!((self.adopts)(&resource, claim), "{name} would start empty: {resource:#} {claim:#}");
                if annotation(claim, ADOPTER) != uid(&resource) {
                    place.try_patch(CLAIM, &self.claim(), annotated(json!({}), ADOPTER, uid(&resource)));
                }
                self.scale(place, &resource, 1, pod.is_some());
            }
            (Order::Stop, _) => {
                assert!(!(self.erases)(&resource), "{name} would delete its claim: {resource:#}");
                self.scale(place, &resource, 0, pod.is_some());
            }
        }
        let status = merged(
            (self.status)(state),
            if state == State::Up { json!({"hasBeenUp": true}) } else { json!({}) },
        );
        if merged(resource["status"].clone(), status.clone()) != resource["status"] {
            place.try_patch(&self.kind, &format!("{name}/status"), json!({"status": status}));
        }
    }

    fn scale(&self, place: &Place, resource: &Value, replicas: u32, has_a_pod: bool) {
        let (name, pod_name) = (self.name, format!("{}-0", self.name));
        let pod = writer(name, &self.claim(), ":");
        let set = workload(replicas, pod.clone());
        let (kind, name, body) = match self.manner {
            Manner::StatefulSet => ("StatefulSet", name, controlled_by(set, resource)),
            Manner::Labelled(label) => ("StatefulSet", name, labelled(set, label, name)),
            Manner::Pod => ("Pod", &*pod_name, controlled_by(pod, resource)),
            Manner::Indirect(label) => {
                let _ = place.try_create(INSTANCE, name, json!({}));
                ("Pod", &*pod_name, controlled_by(labelled(pod, label, name), &place.get(INSTANCE, name)))
            }
            Manner::PodSet => {
                let set = labelled(owned_by(json!({}), resource), "strimzi.io/cluster", name);
                let _ = place.try_create(POD_SET, name, set);
                let Some(owner) = place.find(POD_SET, name) else { return };
                ("Pod", &*pod_name, controlled_by(labelled(pod, "strimzi.io/cluster", name), &owner))
            }
        };
        match (kind, replicas, has_a_pod) {
            ("Pod", 0, true) => place.discard(kind, name),
            ("Pod", 1, false) => drop(place.try_create(kind, name, body)),
            ("Pod", ..) => {}
            _ => match place.find(kind, name) {
                None => drop(place.try_create(kind, name, body)),
                Some(set) if set["spec"]["replicas"] != replicas => {
                    place.try_patch(kind, name, json!({"spec": {"replicas": replicas}}))
                }
                Some(_) => {}
            },
        }
    }
}

impl Operator {
    /// It acts only while `is_running`.
    pub fn start(
        place: &Place,
        contracts: &[Contract],
        is_running: impl Fn() -> bool + Send + 'static,
    ) -> Self {
        let (place, contracts, is_over) =
            (place.clone(), contracts.to_vec(), Arc::new(AtomicBool::new(false)));
        let end = is_over.clone();
        let thread = std::thread::spawn(move || {
            while !end.load(Ordering::Relaxed) {
                if is_running() {
                    let (pods, claims) = (place.list("Pod"), place.list(CLAIM));
                    contracts.iter().for_each(|contract| contract.reconcile(&place, &pods, &claims));
                }
                std::thread::sleep(Duration::from_millis(400));
            }
        });
        Self { is_over, thread: Some(thread) }
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.is_over.store(true, Ordering::Relaxed);
        let has_failed = self.thread.take().unwrap().join().is_err();
        assert!(!has_failed || std::thread::panicking(), "an operator's contract was broken");
    }
}
