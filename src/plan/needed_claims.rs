//! The claims that a workload had at the source. Without one, it would start on nothing, or on somebody else's data.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{fitness, safeguard, select};
use crate::api::{CopyState, Object, keys};

/// A bound claim, whether or not it moves.
#[derive(Clone)]
pub struct SourceClaim {
    /// Its name, labels and owners.
    object: Object,
    is_left_on_purpose: bool,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NeededClaims {
    /// A migration must have brought these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    copied: Vec<String>,
    /// The user has left these out, and so provides them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    provided: Vec<String>,
}

impl SourceClaim {
    pub fn of(claim: &Object, is_excluded: bool) -> Option<Self> {
        let mut object = Object::from(json!({"metadata": claim.at("/metadata")}));
        object.retain_keys("/metadata", |key| matches!(key, "name" | "labels" | "ownerReferences"));
        let holds_data = claim.text("/status/phase") == "Bound"
            && !claim.is_terminating()
            && !safeguard::is_ephemeral(claim)
            && claim.label(keys::COMPONENT).is_none();
        holds_data.then(|| Self { object, is_left_on_purpose: is_excluded || select::opts_out(claim) })
    }
}

impl NeededClaims {
    pub fn of(workload: &Object, claims: &[SourceClaim]) -> Self {
        let mut needed = Self::default();
        for claim in claims.iter().filter(|claim| fitness::may_use(workload, &claim.object)) {
            let list = if claim.is_left_on_purpose { &mut needed.provided } else { &mut needed.copied };
            list.push(claim.object.name().to_owned());
        }
        needed
    }

    pub fn record(&self, workload: &mut Object) {
        if *self != Self::default() {
            workload.annotate(keys::NEEDED_CLAIMS, &json!(self).to_string());
        }
    }

    /// Why a copy may not be started beside these claims, if it may not.
    pub fn unmet(workload: &Object, claims: &[Object]) -> Option<String> {
        let Self { copied, provided } =
            serde_json::from_str(workload.annotation(keys::NEEDED_CLAIMS)?).ok()?;
        let find = |name: &str| claims.iter().find(|claim| claim.name() == name);
        let user = workload.name();
        let is_its_sources = |claim: &Object| {
            let agree = |key: &&str| claim.annotation(key) == workload.annotation(key);
            CopyState::of(claim).is_some() && [keys::SOURCE_CLUSTER, keys::SOURCE_NAMESPACE].iter().all(agree)
        };
        let uncopied = copied.iter().find(|name| !find(name).is_some_and(is_its_sources));
        let absent = provided.iter().find(|name| find(name).is_none());
        let uncopied =
            uncopied.map(|name| format!("{user} uses claim {name}, whose data has not moved; migrate that"));
        uncopied.or(absent.map(|name| {
            format!("{user} uses claim {name}, which was left out; create that on the destination")
        }))
    }
}
