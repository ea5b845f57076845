//! Deleting custom resources so that no controller cleans up after them.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;

use crate::api::{Kind, Object};
use crate::cluster::{Cluster, Dependents};
use crate::plan::select;
use crate::supervision::{Failure, Result};

/// A controller may put its finalizer back each time.
const TRIES: usize = 5;
/// For the garbage collector to set an object's dependents free.
const PATIENCE: Duration = Duration::from_secs(60);

/// Snapshots are retained instead.
pub fn is_custom(kind: &Kind) -> bool {
    select::is_custom(&kind.group) && !kind.group.ends_with("snapshot.storage.k8s.io")
}

pub fn acts_when_deleted(object: &Object) -> bool {
    !object.items("/metadata/finalizers").is_empty()
}

/// The UIDs of those that have finalizers, and of their owners, each with a turn that comes after its owners'.
pub fn to_drop(resources: &[&Object]) -> HashMap<String, isize> {
    let by_uid: HashMap<_, _> = resources.iter().map(|one| (one.uid(), *one)).collect();
    let mut generation: HashMap<_, _> = by_uid.clone();
    generation.retain(|_, one| acts_when_deleted(one));
    let mut turns = HashMap::new();
    // Bounded, since owners can form a ring.
    for turn in (-16..0).rev() {
        turns.extend(generation.keys().map(|uid| ((*uid).to_owned(), turn)));
        let owners = generation.values().flat_map(|one| one.owners());
        generation =
            owners.filter_map(|owner| by_uid.get(&*owner.uid).map(|one| (one.uid(), *one))).collect();
    }
    turns
}

/// Deletes it only as it is without its finalizers. Its dependents stay, since theirs would be run.
pub async fn drop_quietly(cluster: &Cluster, kind: &Kind, live: &Object) -> Result<()> {
    let (place, is_it) = (live.reference(kind), |found: &Object| found.uid() == live.uid());
    let mut is_going = live.is_terminating() && live.at("/metadata/finalizers") == &json!(["orphan"]);
    for _ in 0..TRIES {
        if is_going {
            break;
        }
        let strip = json!({"metadata": {"uid": live.uid(), "finalizers": null}});
        let bare = match cluster.patch(&place, &strip).await {
            Err(error) if error.is_not_found() => return Ok(()),
            patched => patched?,
        };
        if !acts_when_deleted(&bare) {
            cluster.delete_if_unchanged(kind, &bare, Dependents::Keep).await?;
        }
        is_going = cluster.get(&place).await?.filter(is_it).is_none_or(|found| found.is_terminating());
    }
    if !is_going {
        return Err(Failure::permanent(format!(
            "the controller of {place} keeps putting its finalizer back; stop that controller"
        )));
    }
    match cluster.wait_until(&place, PATIENCE, |found| !found.is_some_and(is_it)).await?.filter(is_it) {
        Some(_) => Err(Failure::permanent(format!("the garbage collector has not let {place} go"))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owners_go_before_what_has_finalizers_and_nothing_else_is_dropped() {
        let resource = |uid: &str, owner: &str, finalizers: &[&str]| {
            let owners = json!([{"apiVersion": "a/v1", "kind": "A", "name": owner, "uid": owner}]);
            Object::from(
                json!({"metadata": {"uid": uid, "ownerReferences": owners, "finalizers": finalizers}}),
            )
        };
        let all = [
            resource("bucket", "store", &["a/b"]),
            resource("store", "site", &["a/b"]),
            resource("site", "elsewhere", &[]),
            resource("note", "site", &[]),
        ];
        let mut turns = Vec::from_iter(to_drop(&Vec::from_iter(&all)));
        turns.sort_by_key(|(_, turn)| *turn);
        assert_eq!(Vec::from_iter(turns.into_iter().map(|(uid, _)| uid)), ["site", "store", "bucket"]);
    }
}
