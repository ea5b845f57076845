//! The part of a retirement's list that is about its namespace's objects.

use std::collections::HashMap;

use super::finalizers::{acts_when_deleted, is_custom, to_drop};
use super::list::{Action, Retirement, Side};
use super::proof::Sides;
use crate::api::{Kind, Object, keys};
use crate::cluster::{Cluster, Query};
use crate::plan::digest::{self, Digest, Lineage};
use crate::plan::{hold, left_behind, select};
use crate::supervision::{Failure, Result};

/// Kubernetes lets nobody delete these.
const PERMANENT: [&str; 3] = ["default", "kube-public", "kube-system"];

impl Retirement {
    /// The namespace, and what its owner should know goes with it. Gives its pairs.
    pub(super) async fn add_objects(&mut self, sides: &Sides<'_>) -> Result<Vec<Object>> {
        let (name, mut pairs, mut count) = (sides.namespace.name(), Vec::new(), 0);
        let mut listed = Vec::new();
        let is_stored =
            |group: &str| left_behind::staying((group, "*")).is_none_or(|staying| !staying.uncounted);
        let (here, there) =
            tokio::try_join!(sides.source.discover(is_stored), sides.other.discover(is_stored))?;
        if let Some((group, cause)) = here.gaps.iter().next() {
            return Err(Failure::permanent(format!(
                "API group {group} did not answer, so the list would not be whole: {cause}"
            )));
        }
        let kinds = here.kinds().filter(|served| served.namespaced).map(|served| served.preferred());
        for kind in
            kinds.filter(|kind| left_behind::staying(kind.id()).is_none_or(|staying| !staying.uncounted))
        {
            let mut all = sides.source.list_if_served(&Query::within(kind, name)).await?;
            all.retain(|one| {
                !select::is_generated(kind, one) || one.label(keys::COMPONENT).is_some() || is_custom(kind)
            });
            let theirs = match there.preferred(kind.id()).filter(|_| !all.is_empty()) {
                Some(kind) => copies_in(sides.other, kind, &sides.other_namespace).await?,
                None => Some(HashMap::new()),
            };
            all.retain(|one| {
                one.label(keys::BRIDGE).is_none() && self.entries.iter().all(|known| known.uid != one.uid())
            });
            count += all.len();
            for object in all {
                let is_drovers = object.label(keys::COMPONENT).is_some()
                    || hold::is_holder(&object)
                    || kind.is(&Kind::CLUSTER_PAIR);
                let note = match theirs.as_ref().map(|copies| copies.get(object.name())) {
                    _ if is_drovers
                        || left_behind::staying(kind.id()).is_some()
                        || select::is_generated(kind, &object) =>
                    {
                        ""
                    }
                    Some(None) => "THE OTHER SIDE HAS NO COPY",
                    None => "these credentials cannot see whether the other side has a copy",
                    Some(Some(copy)) if copy.is_behind(kind, &object, sides) => {
                        "IT HAS CHANGED SINCE IT WAS COPIED"
                    }
                    _ if object.text("/spec/type") == "LoadBalancer" || kind.name == "Ingress" => {
                        "its address stops answering"
                    }
                    _ => "",
                };
                pairs.extend(kind.is(&Kind::CLUSTER_PAIR).then(|| object.clone()));
                if is_custom(kind) && !is_drovers {
                    listed.push((kind, object, note));
                } else if !note.is_empty() || PERMANENT.contains(&name) {
                    self.add(Action::Delete, Side::Source, (kind, &object), note);
                }
            }
        }
        let dropped = to_drop(&Vec::from_iter(listed.iter().map(|(_, object, _)| object)));
        listed.sort_by_key(|(_, object, _)| dropped.get(object.uid()).copied());
        for (kind, object, note) in listed {
            if dropped.contains_key(object.uid()) {
                let why = match acts_when_deleted(&object) {
                    true => {
                        "its finalizers are not run, since they could remove what the other side now uses"
                    }
                    false => "it goes first, or it would make its dependents again",
                };
                self.add(
                    Action::Drop,
                    Side::Source,
                    (kind, &object),
                    format!("{note}; {why}").trim_start_matches("; "),
                );
            } else if !note.is_empty() || PERMANENT.contains(&name) {
                self.add(Action::Delete, Side::Source, (kind, &object), note);
            }
        }
        let (action, note) = match PERMANENT.contains(&name) {
            true => (Action::Keep, "it cannot be deleted".to_owned()),
            false => (Action::Delete, format!("with its {count} objects")),
        };
        self.add(action, Side::Source, (&Kind::NAMESPACE, &sides.namespace), note);
        Ok(pairs)
    }
}

/// What tells whether an object of the other side has all that the source's has.
struct Counterpart {
    uids: Vec<String>,
    source_digest: Option<Digest>,
}

impl Counterpart {
    fn is_behind(&self, kind: &Kind, own: &Object, sides: &Sides<'_>) -> bool {
        let lineage = Lineage::of(kind, own, sides.workloads.registry());
        let is_the_original = self.uids.iter().any(|uid| own.annotation(keys::SOURCE_UID) == Some(uid));
        digest::is_kept_for(kind)
            && (is_the_original || self.source_digest.is_some())
            && self.source_digest != Some(lineage.own)
            && !(is_the_original && lineage.is_as_copied)
    }
}

/// By name. `None` if they may not be listed.
async fn copies_in(
    cluster: &Cluster,
    kind: &Kind,
    namespace: &str,
) -> Result<Option<HashMap<String, Counterpart>>> {
    let read = |copy: Object| {
        let source_digest = Digest::noted(&copy, keys::SOURCE_DIGEST);
        let uids = copy.former_uids().chain([copy.uid()]).map(str::to_owned).collect();
        Some((copy.name().to_owned(), Counterpart { uids, source_digest }))
    };
    match cluster.list_as(&Query::within(kind, namespace), read).await {
        Err(error) if error.is_forbidden() => Ok(None),
        listed => Ok(Some(listed?.into_iter().collect())),
    }
}
