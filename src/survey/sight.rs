//! From one object to the facts that it shows.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::facts::{Fact, Managed, Pods, Resource, Stop};
use super::{apart, evidence};
use crate::api::{CLAIM_CAPACITY, CLAIM_SIZE, Check, Finding, Kind, Object, ObjectRef, keys};
use crate::plan::gitops::{self, Manager};
use crate::plan::park::{Switches, WORKLOADS};
use crate::plan::references::Targets;
use crate::plan::select::{self, Verdict};
use crate::plan::{Planner, diversion, generated, helm, hindrances, pods};

/// What decides whether a pod can be bridged, and whose account it has.
const POD_FIELDS: [&str; 7] = [
    "containers",
    "initContainers",
    "hostname",
    "subdomain",
    "hostNetwork",
    "nodeName",
    "serviceAccountName",
];

pub struct Observer<'a> {
    /// What the drafted groups will do.
    pub planner: Planner,
    pub labels: &'a BTreeMap<String, Value>,
    pub surveyed: &'a BTreeSet<String>,
    /// `None` if no destination will be asked for them.
    pub targets: Option<Targets<'a>>,
}

/// Whether objects of this kind can bear on another namespace than their own.
pub fn matters_everywhere(kind: &Kind) -> bool {
    let kinds = [Kind::SERVICE, Kind::POD, Kind::DEPLOYMENT, Kind::STATEFUL_SET, Kind::NETWORK_POLICY];
    kinds.iter().any(|known| known.is(kind)) || is_rbac(kind) || gitops::manages(kind)
}

pub fn needs_only_metadata(kind: &Kind) -> bool {
    let kinds = [Kind::CRD, Kind::DISRUPTION_BUDGET, Kind::ENDPOINT_SLICE, Kind::LIMIT_RANGE, Kind::QUOTA];
    kinds.iter().any(|known| known.is(kind))
}

fn is_rbac(kind: &Kind) -> bool {
    kind.group == Kind::ROLE.group
}

impl Observer<'_> {
    pub fn sight(&self, kind: &Kind, mut object: Object) -> Vec<Fact> {
        let (mut facts, reference) = (Vec::new(), object.reference(kind));
        if self.surveyed.contains(reference.namespace()) {
            facts.extend(apart::end_shown_by(kind, &object).map(Fact::Ended));
            facts.extend(apart::duty_shown_by(kind, &object).map(Fact::Duty));
            facts.extend(operated(kind, &object));
            if self.moves(kind, &object) {
                self.describe(&reference, &object, &mut facts);
            }
        }
        if trim(kind, &mut object) {
            facts.push(Fact::Kept(object.pack()));
        }
        facts
    }

    fn moves(&self, kind: &Kind, object: &Object) -> bool {
        select::verdict(kind, object, &self.planner.spec) == Verdict::Move
            && !(kind.is(&Kind::SERVICE_ACCOUNT) && generated::is_an_untouched_default(object))
    }

    fn describe(&self, reference: &ObjectRef, object: &Object, facts: &mut Vec<Fact>) {
        let (kind, is_a_workload) = (&reference.kind, pods::template(object).is_some());
        facts.push(Fact::Moves);
        if is_a_workload {
            facts.push(Fact::IsAWorkload);
            facts.extend(hindrances::unmoved_data(reference, object, &self.planner.spec).map(Fact::Found));
        }
        if kind.is(&Kind::CLAIM) {
            facts.push(Fact::Bytes(object.bytes(CLAIM_CAPACITY).max(object.bytes(CLAIM_SIZE))));
            // As the destination would be asked for it.
            facts.extend(self.planner.item(kind, object.clone()).map(|item| Fact::Kept(item.desired)));
        }
        if hindrances::is_paused(kind, object) {
            facts.push(Fact::Found(Finding::blocker(Check::Rollout, reference, hindrances::PAUSED)));
        }
        let record = object.label("name").filter(|_| helm::is_a_release(kind, object));
        let release = record.or(object.annotation("meta.helm.sh/release-name"));
        facts.extend(release.map(|name| Fact::Release(name.to_owned())));

        let is_a_resource = select::is_custom(&kind.group) && !WORKLOADS.iter().any(|known| known.is(kind));
        if is_a_resource {
            let owners = object.owners().into_iter().map(|owner| owner.uid).collect();
            let resource = Resource { reference: reference.clone(), owners, stop: self.stop(kind, object) };
            facts.push(Fact::Resource(object.uid().to_owned(), resource));
        }
        for manager in Manager::of(object) {
            let is_a_workload = is_a_workload || is_a_resource;
            facts.push(Fact::Managed(manager, Managed { object: reference.clone(), is_a_workload }));
        }
        let links = evidence::links(reference, object, |namespace| self.labels.contains_key(namespace));
        facts.extend(links.into_iter().map(Fact::Needs));

        let may_refer = is_a_workload || is_a_resource || kind.name == "Ingress";
        if let Some(targets) = self.targets.as_ref().filter(|_| may_refer) {
            let named = targets.referred_to_by(object.clone());
            facts.extend(named.into_iter().map(|target| Fact::Named(target, reference.clone())));
        }
    }

    fn stop(&self, kind: &Kind, resource: &Object) -> Stop {
        if !Switches::of(kind, resource, &self.planner.registry).is_ok_and(|all| all.can_stop()) {
            Stop::Unknown
        } else if self.planner.registry.readable(kind.id()).is_some_and(|it| it.awaits_its_operator()) {
            Stop::ByItsOperator
        } else {
            Stop::ByDrover
        }
    }
}

fn operated(kind: &Kind, object: &Object) -> impl Iterator<Item = Fact> + use<> {
    let has_pods = pods::template(object).is_some() && !select::is_finished(kind, object);
    let pods = if kind.is(&Kind::POD) { Pods::Bare } else { Pods::OfAWorkload };
    let mut owners = if has_pods { object.owners() } else { Vec::new() };
    owners
        .retain(|owner| owner.api_version.split_once('/').is_some_and(|(group, _)| select::is_custom(group)));
    owners.into_iter().map(move |owner| Fact::Runs(owner.uid, pods))
}

/// Cuts it down to what is looked at again. Says whether there is any such thing.
fn trim(kind: &Kind, object: &mut Object) -> bool {
    // A mover, a relay, or what belongs to one.
    if object.label(keys::COMPONENT).is_some() && !kind.is(&Kind::CRD) {
        return false;
    }
    if let Some(place) = pods::template_pointer(object) {
        if select::is_finished(kind, object) || !kind.is(&Kind::POD) && select::is_replica(kind, object) {
            return false;
        }
        trim_template(object, place);
    } else if kind.is(&Kind::SERVICE) {
        // Its bridge leads its callers to it, wherever it runs.
        if diversion::Diversion::of(object).is_some() {
            object.retain_keys("/metadata/annotations", |key| key == keys::BRIDGED);
            return true;
        }
    } else if !(matters_everywhere(kind) || object.namespace().is_none()) {
        return false;
    }
    object.retain_keys("/metadata", |key| ["name", "namespace", "labels", "ownerReferences"].contains(&key));
    true
}

fn trim_template(workload: &mut Object, place: &str) {
    workload.remove("/status");
    workload.retain_keys(&format!("{place}/spec"), |key| POD_FIELDS.contains(&key));
    for list in ["containers", "initContainers"] {
        let trim = |container: &mut Map<_, _>| container.retain(|key, _| key == "name" || key == "ports");
        workload.items_mut(&format!("{place}/spec/{list}")).for_each(trim);
    }
}
