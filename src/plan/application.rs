//! Which of a namespace's workloads and pods belong to what is being moved, and when they are ready.

use std::collections::HashSet;

use super::park::Switches;
use super::{Item, Registry, effects, pods, select, signs};
use crate::api::{Kind, MigrationSpec, Object, keys};

#[derive(Clone, Default)]
pub struct Application {
    /// The UIDs of what moves, and of all that it owns.
    members: HashSet<String>,
    /// The labels, with their values, by which its operators mark what is theirs without owning it.
    labels: HashSet<[String; 2]>,
    claims: Vec<String>,
}

impl Application {
    /// `workloads` are all that the namespace has, those that others own included.
    pub fn new<'a>(
        items: impl Iterator<Item = &'a Item>,
        workloads: &[(Kind, Object)],
        registry: &Registry,
    ) -> Self {
        let mut application = Self::default();
        for item in items {
            application.members.extend(item.uids().cloned());
            application.claims.extend(item.source.kind.is(&Kind::CLAIM).then(|| item.source.name.clone()));
        }
        application.with_dependents(workloads, registry)
    }

    /// These, and what belongs to them.
    pub fn of<'a>(
        resources: impl Iterator<Item = &'a Object>,
        workloads: &[(Kind, Object)],
        registry: &Registry,
    ) -> Self {
        let members = resources.map(|resource| resource.uid().to_owned()).collect();
        Self { members, ..Self::default() }.with_dependents(workloads, registry)
    }

    /// The workloads that a spec's selectors choose, and the users of the claims that they do, for
    /// a caller that has made no inventory.
    pub fn chosen_by(
        spec: &MigrationSpec,
        claims: &[Object],
        workloads: &[(Kind, Object)],
        registry: &Registry,
    ) -> Self {
        let is_selected = |kind: &Kind, object: &Object| {
            !select::opts_out(object)
                && !matches!(select::verdict(kind, object, spec), select::Verdict::Ignore(_))
        };
        let claims: Vec<_> = claims.iter().filter(|claim| is_selected(&Kind::CLAIM, claim)).collect();
        let is_a_writer = |object: &Object| {
            object.label(keys::MOVER).is_none()
                && claims.iter().any(|claim| pods::uses_claim(object, claim.name()))
        };
        let with_objects = MigrationSpec { include_resources: None, ..spec.clone() };
        let is_chosen = |(kind, object): &&(Kind, Object)| {
            (select::wants_kind(kind, &with_objects) && is_selected(kind, object)) || is_a_writer(object)
        };
        Self::of(workloads.iter().filter(is_chosen).map(|(_, object)| object), workloads, registry)
    }

    /// Those of the `listing` that have the kinds and names of `objects`, which are on another cluster.
    pub fn alike(objects: &[(Kind, Object)], listing: &[(Kind, Object)], registry: &Registry) -> Self {
        let names: HashSet<_> = objects.iter().map(|(kind, object)| (kind.id(), object.name())).collect();
        let alike = || listing.iter().filter(|(kind, object)| names.contains(&(kind.id(), object.name())));
        let claims =
            alike().filter(|(kind, _)| kind.is(&Kind::CLAIM)).map(|(_, claim)| claim.name().to_owned());
        let mut application = Self { claims: claims.collect(), ..Self::default() };
        let writers = listing.iter().filter(|(_, object)| application.claim_written_by(object).is_some());
        application.members = alike().chain(writers).map(|(_, object)| object.uid().to_owned()).collect();
        application.with_dependents(listing, registry)
    }

    pub fn and(mut self, other: Self) -> Self {
        self.members.extend(other.members);
        self.labels.extend(other.labels);
        self
    }

    fn with_dependents(mut self, workloads: &[(Kind, Object)], registry: &Registry) -> Self {
        loop {
            for (kind, resource) in workloads.iter().filter(|(_, one)| self.members.contains(one.uid())) {
                let label =
                    registry.readable(kind.id()).map(|it| &it.member_label).filter(|label| !label.is_empty());
                self.labels.extend(label.map(|label| [label.clone(), resource.name().to_owned()]));
            }
            let is_new = |object: &&Object| !self.members.contains(object.uid()) && self.has(object);
            let found = workloads.iter().map(|(_, object)| object).filter(is_new);
            let found: Vec<_> = found.map(|object| object.uid().to_owned()).collect();
            if found.is_empty() {
                return self;
            }
            self.members.extend(found);
        }
    }

    pub fn has(&self, object: &Object) -> bool {
        self.members.contains(object.uid())
            || object.owners().iter().any(|owner| self.members.contains(&owner.uid))
            || self.labels.iter().any(|[key, value]| object.label(key) == Some(value))
                && object.label(keys::MOVER).is_none()
    }

    /// The first of its claims that this pod has, or may come to have, mounted.
    pub fn claim_held_by(&self, pod: &Object) -> Option<&str> {
        self.claims.iter().map(String::as_str).find(|claim| pods::holds_claim(pod, claim))
    }

    /// The first of its claims that the pods of this workload would write to.
    pub fn claim_written_by(&self, workload: &Object) -> Option<&str> {
        let writes =
            |claim: &&str| pods::writes_claim(workload, claim) && workload.label(keys::MOVER).is_none();
        self.claims.iter().map(String::as_str).find(writes)
    }

    /// Whether a stop would cut this Job short, or leave it writing. An AppWrapper sees to its own.
    pub fn must_wait_for(&self, kind: &Kind, job: &Object) -> bool {
        let is_at_work =
            || job.at("/spec/suspend") != true && !job.is_terminating() && !select::is_finished(kind, job);
        let is_concerned = || self.has(job) || self.claims.iter().any(|claim| pods::uses_claim(job, claim));
        kind.is(&Kind::JOB) && !select::is_wrapped(job) && is_at_work() && is_concerned()
    }

    /// Whether this pod must be gone before the destination may start.
    pub fn runs_in(&self, pod: &Object) -> bool {
        let is_live = pod.label(keys::MOVER).is_none() && !select::is_finished(&Kind::POD, pod);
        is_live && (self.has(pod) || self.claim_held_by(pod).is_some())
    }
}

/// Takes out the daemon, the pod that this process runs in, and whatever owns either. Nobody would be left to
/// start them again. Gives their UIDs.
pub fn leave_out_drover(listing: &mut Vec<(Kind, Object)>, own_pod: Option<&str>) -> HashSet<String> {
    let mut owners = HashSet::new();
    loop {
        let is_needed = |(kind, object): &mut (Kind, Object)| {
            select::is_drovers(object)
                || owners.contains(object.uid())
                || kind.is(&Kind::POD) && Some(object.name()) == own_pod
        };
        let found: Vec<_> = listing.extract_if(.., is_needed).collect();
        if found.is_empty() {
            return owners;
        }
        owners.extend(found.iter().map(|(_, object)| object.uid().to_owned()));
        owners.extend(found.iter().flat_map(|(_, object)| object.owners()).map(|owner| owner.uid));
    }
}

/// Whether a workload that has been started is serving. What does not say counts as ready.
pub fn is_ready(kind: &Kind, workload: &Object, registry: &Registry) -> bool {
    if let Some(registered) = registry.readable(kind.id()).filter(|it| !it.ready_when.is_empty()) {
        let is_meant_to_rest =
            Switches::of(kind, workload, registry).is_ok_and(|all| all.can_stop() && !all.are_on(workload));
        return is_meant_to_rest || signs::all_hold(&registered.ready_when, workload);
    }
    let count = |field| workload.at(field).as_u64().unwrap_or(0);
    let is_seen = count("/status/observedGeneration") >= count("/metadata/generation");
    let ready = &workload.condition("Ready")["status"];
    match kind.id() {
        ("apps", "DaemonSet") => {
            is_seen && count("/status/numberReady") >= count("/status/desiredNumberScheduled")
        }
        ("apps" | "apps.openshift.io", _) | ("", "ReplicationController") => {
            count("/status/readyReplicas") >= count("/spec/replicas")
        }
        ("", "Pod") => ready == "True" || workload.text("/status/phase") == "Succeeded",
        id => effects::covers(id) || ready.is_null() || ready == "True",
    }
}

/// Some versions of an operator write no status. Then only the workloads and pods that it has made can tell.
pub fn is_silently_ready(resource: &Object, listing: &[(Kind, Object)], registry: &Registry) -> bool {
    let is_its_own = |(kind, one): &&(Kind, Object)| {
        !kind.is(&Kind::CLAIM) && one.owners().iter().any(|owner| owner.uid == resource.uid())
    };
    let mut made = listing.iter().filter(is_its_own).peekable();
    resource.at("/status").is_null()
        && made.peek().is_some()
        && made.all(|(kind, one)| one.at("/spec/replicas") != 0 && is_ready(kind, one, registry))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::park::WORKLOADS;

    #[test]
    fn the_pod_of_this_process_and_its_owners_are_never_listed() {
        let object = |kind: &Kind, name: &str, owner: &str| {
            let metadata = json!({"name": name, "uid": name, "ownerReferences": [{"uid": owner}]});
            (kind.clone(), Object::from(json!({"metadata": metadata})))
        };
        let (deployment, set) = (&WORKLOADS[4], &WORKLOADS[6]);
        let mut listing = vec![
            object(deployment, "tools", "none"),
            object(deployment, "web", "none"),
            object(set, "tools-1", "tools"),
            object(&Kind::POD, "tools-1-a", "tools-1"),
        ];
        leave_out_drover(&mut listing, Some("tools-1-a"));
        assert_eq!(Vec::from_iter(listing.iter().map(|(_, object)| object.name())), ["web"]);
    }
}
