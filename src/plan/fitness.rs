//! Whether an application may be started on the copies of its claims.

use std::collections::BTreeMap;

use super::pods;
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

/// The instant of each copy that must agree with those beside it, by its claim's name.
pub struct Instants(BTreeMap<String, String>);

impl Instants {
    /// Takes all the claims of a namespace.
    pub fn of(claims: &[Object]) -> Self {
        let is_committing = |claim: &&Object| CopyState::of(claim) == Some(CopyState::Committing);
        let begun: Vec<_> =
            claims.iter().filter(is_committing).filter_map(Staged::of).map(|one| one.round).collect();
        let must_agree = |claim: &&Object| {
            CopyState::is_a_copy(claim)
                && claim.annotation(keys::STARTED).is_none()
                && !keys::is_true(claim.annotation(keys::INDEPENDENT_FILES))
        };
        let instant = |claim: &Object| {
            let due =
                Staged::of(claim).filter(|staged| begun.contains(&staged.round)).and_then(|one| one.outcome);
            let present = || claim.annotation(keys::COPY_INSTANT).unwrap_or_default().to_owned();
            (claim.name().to_owned(), due.map_or_else(present, |outcome| outcome.instant))
        };
        Self(claims.iter().filter(must_agree).map(instant).collect())
    }

    pub fn all_agree(&self) -> bool {
        self.0.values().min() == self.0.values().max()
    }

    /// Names two claims that one pod of this workload would find at different instants.
    pub fn mixture(&self, workload: &Object) -> Option<String> {
        let used: Vec<_> = self.0.iter().filter(|(claim, _)| pods::uses_claim(workload, claim)).collect();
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
        let differing = |claims: Vec<(&String, &String)>| {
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
            Instants::of(&claims).mixture(&set)
        };
        assert!(mixture("data-db-1").unwrap().contains("log and data-db-1") && mixture("log").is_some());
        assert_eq!([mixture("data-db-2"), mixture("other")], [None, None]);
    }
}
