//! Whether an application may be started on the copies of its claims.

use std::collections::BTreeMap;

use super::park::WORKLOADS;
use super::{effects, hold, pods};
use crate::api::{Consistency, CopyState, Object, Staged, keys};

/// What is wrong with one copy by itself.
pub fn flaw(claim: &Object) -> Option<String> {
    const LIVE: &str = "is torn, since its application wrote while it was read; cut over, or migrate again with \
                        --brief-stop";
    let problem = match CopyState::of(claim)? {
        // Somebody has already forced it, and the application has made it its own.
        _ if claim.annotation(keys::STARTED).is_some() => return None,
        CopyState::Reattached => return None,
        CopyState::Complete if CopyState::is_whole(claim) => return None,
        CopyState::Complete => LIVE,
        CopyState::Pending => "is not complete; let a migration finish",
        state => match Staged::of(claim)
            .and_then(|staged| staged.outcome)
            .filter(|_| state == CopyState::Committing)
        {
            Some(outcome) if outcome.consistency == Consistency::Live => LIVE,
            Some(_) => return None,
            None => "is not complete, but torn between two moments; let a migration finish",
        },
    };
    Some(format!("the copy of claim {} {problem}", claim.name()))
}

/// The same, for a caller that does not finish commits.
pub fn flaw_as_it_stands(claim: &Object) -> Option<String> {
    let unfinished = || {
        format!(
            "the commit to claim {} is unfinished; run `drover activate`, which finishes it",
            claim.name()
        )
    };
    flaw(claim).or_else(|| (CopyState::of(claim) == Some(CopyState::Committing)).then(unfinished))
}

/// An operator's resource names no claims, but its own are owned by it or labelled with its name.
pub fn may_use(workload: &Object, claim: &Object) -> bool {
    let (resource, mut labels) = (hold::peek(workload), claim.entries("/metadata/labels"));
    let resource = resource.as_ref().unwrap_or(workload);
    let is_its_own = claim.owners().iter().any(|owner| owner.name == resource.name())
        || labels.any(|(_, value)| value == resource.name());
    pods::uses_claim(workload, claim.name()) || (is_an_operators(workload) && is_its_own)
}

fn is_an_operators(workload: &Object) -> bool {
    let held = hold::peek(workload);
    let resource = held.as_ref().unwrap_or(workload);
    let kind = hold::kind_of(resource);
    kind.0.contains('.') && !WORKLOADS.iter().any(|known| known.id() == kind) && !effects::covers(kind)
}

/// A claim that is newer than the last whole state, which has no use for it.
pub fn is_a_newcomer(claim: &Object, claims: &[Object], workloads: &[Object]) -> bool {
    claim.annotation(keys::COPY_TIME).is_none()
        && flaw(claim).is_some()
        && claims.iter().any(|other| other.annotation(keys::COPY_STANDBY).is_some())
        && !workloads.iter().any(|workload| may_use(workload, claim))
}

/// Each copy that must agree with those beside it, with its instant.
pub struct Instants<'a>(Vec<(&'a Object, String)>);

impl<'a> Instants<'a> {
    /// Takes all the claims of a namespace.
    pub fn of(claims: &'a [Object]) -> Self {
        let is_committing = |claim: &&Object| CopyState::of(claim) == Some(CopyState::Committing);
        let begun: Vec<_> =
            claims.iter().filter(is_committing).filter_map(Staged::of).map(|one| one.round).collect();
        let must_agree = |claim: &&Object| {
            CopyState::is_a_copy(claim)
                && claim.annotation(keys::STARTED).is_none()
                && !keys::is_true(claim.annotation(keys::INDEPENDENT_FILES))
        };
        let instant = |claim: &'a Object| {
            let due =
                Staged::of(claim).filter(|staged| begun.contains(&staged.round)).and_then(|one| one.outcome);
            let present = || claim.annotation(keys::COPY_INSTANT).unwrap_or_default().to_owned();
            (claim, due.map_or_else(present, |outcome| outcome.instant))
        };
        Self(claims.iter().filter(must_agree).map(instant).collect())
    }

    pub fn all_agree(&self) -> bool {
        self.0.array_windows().all(|[one, other]| one.1 == other.1)
    }

    /// Names two claims that these workloads must not be started on together.
    pub fn mixture(&self, workloads: &[Object]) -> Option<String> {
        workloads
            .iter()
            .find_map(|workload| self.within_a_pod(workload))
            .or_else(|| self.within_a_set(workloads))
    }

    /// Two claims that were copied together, of which a selector has since taken only one.
    fn within_a_set(&self, workloads: &[Object]) -> Option<String> {
        let has_an_operator = workloads.iter().any(is_an_operators);
        let is_needed = |claim: &Object| {
            has_an_operator || workloads.iter().any(|one| pods::uses_claim(one, claim.name()))
        };
        let mut first_of = BTreeMap::new();
        self.0.iter().filter(|(claim, _)| is_needed(claim)).find_map(|(claim, instant)| {
            let (first, its_instant) =
                *first_of.entry(claim.annotation(keys::COPY_SET)?).or_insert((claim.name(), instant));
            (its_instant != instant).then(|| {
                format!(
                    "the copies of claims {first} and {} are from different runs; migrate them together",
                    claim.name()
                )
            })
        })
    }

    fn within_a_pod(&self, workload: &Object) -> Option<String> {
        let used = self.0.iter().filter(|(claim, _)| may_use(workload, claim));
        let used: Vec<_> = used.map(|(claim, instant)| (claim.name(), instant)).collect();
        let mut by_ordinal: BTreeMap<Option<u64>, Vec<_>> = BTreeMap::new();
        for entry in used {
            by_ordinal.entry(pods::ordinal_of(workload, entry.0)).or_default().push(entry);
        }
        let shared = by_ordinal.remove(&None).unwrap_or_default();
        let saved = workload.annotation(keys::PARKED).and(workload.annotation(keys::REPLICAS));
        let replicas = saved.and_then(|count| count.parse().ok()).or(workload.at("/spec/replicas").as_u64());
        let first = workload.at("/spec/ordinals/start").as_u64().unwrap_or(0);
        let own = by_ordinal.range(Some(first)..Some(first.saturating_add(replicas.unwrap_or(1))));
        let pods = own.map(|(_, own)| [&shared[..], own].concat()).chain([shared.clone()]);
        let differing = |claims: Vec<(&str, &String)>| {
            let [(one, _), (other, _)] = claims.array_windows().find(|[one, other]| one.1 != other.1)?;
            Some(format!(
                "the copies of claims {one} and {other} are from different runs, and {} uses both; migrate them together",
                workload.name()
            ))
        };
        pods.into_iter().find_map(differing)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn copy(name: &str, consistency: &str, instant: &str) -> Object {
        let annotations = json!({keys::COPY_STATE: "Complete", keys::COPY_CONSISTENCY: consistency, keys::COPY_INSTANT: instant});
        json!({"metadata": {"name": name, "annotations": annotations}}).into()
    }

    #[test]
    fn only_a_known_consistency_of_one_instant_is_fit() {
        let is_fit = |consistency| flaw(&copy("data", consistency, "1")).is_none();
        assert!(["Stopped", "Held", "Snapshot", "Quiet", "Independent"].into_iter().all(is_fit));
        assert!(!["Live", "", "Novel"].into_iter().any(is_fit));
    }

    #[test]
    fn an_operators_claims_must_agree() {
        let resource =
            json!({"apiVersion": "example.com/v1", "kind": "Database", "metadata": {"name": "db"}});
        let mut claims =
            [("log", "old"), ("tables", "new"), ("other", "older")].map(|(name, at)| copy(name, "Quiet", at));
        claims[0].set_label("example.com/database", "db");
        assert_eq!(Instants::of(&claims).mixture(&[resource.clone().into()]), None);
        claims[1].set(
            "/metadata/ownerReferences",
            json!([{"apiVersion": "example.com/v1", "kind": "Database", "name": "db", "uid": "1"}]),
        );
        assert!(Instants::of(&claims).mixture(&[resource.into()]).unwrap().contains("log and tables"));
    }

    #[test]
    fn claims_that_were_copied_together_are_started_together() {
        let user = |claim: &str| {
            Object::from(
                json!({"spec": {"containers": [], "volumes": [{"persistentVolumeClaim": {"claimName": claim}}]}}),
            )
        };
        let mut claims = [copy("log", "Quiet", "old"), copy("tables", "Quiet", "new")];
        let (both, operators) =
            ([user("log"), user("tables")], [json!({"apiVersion": "example.com/v1"}).into()]);
        assert_eq!(Instants::of(&claims).mixture(&both), None);
        claims.iter_mut().for_each(|claim| claim.annotate(keys::COPY_SET, "old"));
        let is_refused = |workloads: &[Object]| Instants::of(&claims).mixture(workloads).is_some();
        assert_eq!([&both[..], &operators, &both[..1]].map(is_refused), [true, true, false]);
    }

    #[test]
    fn only_claims_that_one_pod_mounts_must_agree() {
        let set = Object::from(json!({
            "metadata": {"name": "db", "annotations": {keys::PARKED: "{}", keys::REPLICAS: "2"}},
            "spec": {
                "replicas": 0,
                "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
                "template": {"spec": {"containers": [], "volumes": [{"persistentVolumeClaim": {"claimName": "log"}}]}},
            },
        }));
        let mixture = |stale: &str| {
            let claims = ["log", "data-db-0", "data-db-1", "data-db-2", "other"]
                .map(|name| copy(name, "Quiet", if name == stale { "old" } else { "new" }));
            Instants::of(&claims).within_a_pod(&set)
        };
        assert!(mixture("data-db-1").unwrap().contains("log and data-db-1") && mixture("log").is_some());
        assert_eq!([mixture("data-db-2"), mixture("other")], [None, None]);
    }
}
