//! Compares an item with what the destination has, and says what to do about it.

use serde_json::Value;

use super::edits::Objection;
use super::essence::essence;
use super::ownership::Ownership;
use super::park::Switches;
use super::supply::is_an_unbound_copy;
use super::{Item, Planner, effects, finalizers, overwrite_entry, select};
use crate::api::{CopyState, Kind, Object, OnConflict, Owner, keys};

/// Kinds that hold no data and reach nothing outside the cluster when they are deleted.
const RECREATABLE: [(&str, &str); 12] = [
    ("", "ConfigMap"),
    ("", "Secret"),
    ("", "Service"),
    ("apps", "DaemonSet"),
    ("apps", "Deployment"),
    ("apps", "ReplicaSet"),
    ("apps", "StatefulSet"),
    ("batch", "Job"),
    ("discovery.k8s.io", "EndpointSlice"),
    ("", "ResourceQuota"),
    ("rbac.authorization.k8s.io", "RoleBinding"),
    ("scheduling.k8s.io", "PriorityClass"),
];

#[derive(Debug)]
pub enum Step {
    Create(Object),
    Update(Object),
    /// An update that may be made only if the server would leave the object's content as it is.
    Contested(Object, Box<Objection>),
    Keep,
    Skip(Refusal),
    Refuse(Refusal),
    /// It may come right by itself.
    Wait(Refusal),
}

/// An item's owners, by their UIDs on the destination.
#[derive(Clone)]
pub enum Links {
    /// Not yet known, so whatever references it has stay.
    Unknown,
    Known(Vec<Owner>),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "the destination has a different one that {0}; delete it there, or set spec.onConflict to Skip or Overwrite"
    )]
    Foreign(String),
    #[error(
        "the destination has a claim of that name that {0}, and its data may be somebody else's; map the namespace \
         to another, or set spec.onConflict to Skip"
    )]
    Occupied(String),
    #[error("the destination has a different one that {0}, and spec.onConflict is Skip")]
    LeftAlone(String),
    #[error(
        "it has been started on the destination, which may now hold newer data; \
         to park it anyway, add {0} to spec.overwriteStarted"
    )]
    Started(String),
    #[error(
        "the destination's claim holds the data of an earlier claim of this name; \
         to discard that, add {0} to spec.overwriteStarted"
    )]
    EarlierClaim(String),
    #[error(
        "its {field} is {found} on the destination, and cannot become {wanted}; change the mapping, or delete it there \
         once nobody needs its data"
    )]
    Fixed { field: &'static str, found: Value, wanted: Value },
    #[error("it is being deleted on the destination{0}")]
    Terminating(String),
    #[error("the destination is the source itself; map the namespace to another with spec.namespaceMapping")]
    SameObject,
    #[error("somebody else has an object of that name; rename the item, or delete that object")]
    NotOwned,
    #[error("an earlier object of that name is still being deleted")]
    StillThere,
}

impl Links {
    /// An owner may be in a later wave, so links are made once all the waves are done.
    pub fn at_first(item: &Item) -> Self {
        if item.owners.is_empty() || item.is_held() { Self::Known(Vec::new()) } else { Self::Unknown }
    }
}

impl Planner {
    pub fn decide(&self, item: &Item, links: &Links, live: Option<&Object>) -> Step {
        let mut desired = item.desired.unpack();
        let Some(live) = live else {
            return Step::Create(self.signed(item, self.fresh(item, links, desired)));
        };
        let kind = &item.target.kind;
        if live.uid() == item.source_uid {
            // Within one cluster, the namespaces share their cluster-scoped objects.
            let is_shared =
                item.source.namespace.is_none() && !kind.is(&Kind::NAMESPACE) && !kind.is(&Kind::VOLUME);
            return if is_shared { Step::Keep } else { Step::Refuse(Refusal::SameObject) };
        }
        if live.is_terminating() {
            return Step::Wait(Refusal::Terminating(blockers(live)));
        }
        // On a side that has run, it may be what its callers are led by.
        if effects::mutes(kind.id()) && !item.corrects_drift && live.annotation(keys::PARKED).is_none() {
            Switches::of(kind, &desired, &self.registry)
                .iter()
                .for_each(|switches| switches.unpark(&mut desired));
            [keys::LENT_FIELDS, keys::CUTOVER].into_iter().for_each(|key| desired.remove_annotation(key));
        }
        if self.is_of_a_former_self(item, live) {
            desired.annotate(keys::ADOPTED, "true");
        }
        let is_ours = self.is_ours(item, live) || desired.annotation(keys::ADOPTED).is_some();
        if is_ours && let Some(refusal) = self.guard(item, &desired, live) {
            return Step::Refuse(refusal);
        }
        if !is_ours
            && [Kind::CRD, Kind::REGISTRATION, Kind::STORAGE_CLASS].iter().any(|shared| kind.is(shared))
        {
            return Step::Keep;
        }
        let merged = self.merge(item, links, desired, live);
        if !is_ours && !is_shared_with_others(item, live) {
            // A claim that looks the same may hold anything.
            if item.volume.is_none() && merged.as_ref().is_ok_and(|merged| looks_the_same(merged, live)) {
                return Step::Keep;
            }
            match self.on_conflict {
                OnConflict::Fail if kind.is(&Kind::CLAIM) => {
                    return Step::Refuse(Refusal::Occupied(provenance(live)));
                }
                OnConflict::Fail => return Step::Refuse(Refusal::Foreign(provenance(live))),
                OnConflict::Skip => return Step::Skip(Refusal::LeftAlone(provenance(live))),
                OnConflict::Overwrite => {}
            }
        }
        match merged {
            Err(refusal) => Step::Refuse(refusal),
            Ok(merged) if is_unchanged(&merged, live, &merged) => Step::Keep,
            Ok(mut merged) => {
                merged.set("/metadata/resourceVersion", live.at("/metadata/resourceVersion").clone());
                let update = if merged.annotation(keys::MIGRATED).is_some() {
                    self.signed(item, merged)
                } else {
                    merged
                };
                match self.objection(item, &update, live).filter(|_| is_ours) {
                    Some(objection) => Step::Contested(update, objection.into()),
                    None => Step::Update(update),
                }
            }
        }
    }

    /// Whether the server's own defaults and webhooks would turn an update into what is there.
    pub fn would_change_nothing(&self, sent: &Object, tried: &Object, live: &Object) -> bool {
        sent.at("/status").is_null() && is_unchanged(tried, live, sent)
    }

    /// Whether a change to an immutable field may be made by deleting the object and creating it again.
    pub fn may_recreate(&self, item: &Item, live: &Object) -> bool {
        let kind = &item.target.kind;
        let loses_nothing =
            RECREATABLE.contains(&kind.id()) || kind.is(&Kind::CLAIM) && is_an_unbound_copy(live);
        loses_nothing
            && self.is_ours(item, live)
            && (!select::is_finished(kind, live) || live.annotation(keys::ARRIVED_FINISHED).is_some())
            && !finalizers::has_any(live)
    }

    /// Whether a claim that somebody made beforehand may take this item's data, should it turn out empty.
    pub fn may_adopt(&self, item: &Item, live: &Object) -> bool {
        let is_copied = item.volume.is_some() && self.spec.includes_volumes();
        let is_nobodys_copy = live.annotation(keys::MIGRATED).is_none() && live.uid() != item.source_uid;
        is_copied && is_nobodys_copy && self.on_conflict != OnConflict::Skip && !self.is_ours(item, live)
    }

    /// The stored object with the field managers that its source has. `None` if it has them, or is not Drover's.
    pub fn with_managers(&self, item: &Item, stored: &Object) -> Option<Object> {
        let managers = item
            .managers
            .as_ref()
            .filter(|_| stored.uid() != item.source_uid && self.is_ours(item, stored))?;
        Ownership::parse(managers.unpack().items("")).carry_to(stored)
    }

    pub fn is_ours(&self, item: &Item, live: &Object) -> bool {
        let is_the_original = item.was_copied_from(live);
        let is_storks =
            live.annotation(keys::SOURCE_CLUSTER).is_none() && keys::is_true(live.annotation(keys::MIGRATED));
        // A bare Pod that was stopped for a move has left only its holder, with a UID of its own.
        let holds_the_original = item.copied_from.is_some()
            && live.label(keys::HELD_POD).is_some()
            && live.annotation(keys::CUTOVER).is_some();
        is_the_original
            || holds_the_original
            || item.arrivals.as_ref().is_some_and(|all| all.has(live.uid()))
            || is_storks
            || self.is_stamped(live, item.source.namespace.as_deref())
    }

    pub(super) fn is_stamped(&self, live: &Object, source_namespace: Option<&str>) -> bool {
        live.annotation(keys::SOURCE_CLUSTER) == Some(&self.source_cluster)
            && live.annotation(keys::SOURCE_NAMESPACE) == source_namespace
    }

    /// Whether it is a copy of this claim from before a reclass.
    fn is_of_a_former_self(&self, item: &Item, live: &Object) -> bool {
        item.former_uids.iter().any(|uid| live.annotation(keys::SOURCE_UID) == Some(uid))
            && self.is_stamped(live, item.source.namespace.as_deref())
    }

    fn guard(&self, item: &Item, desired: &Object, live: &Object) -> Option<Refusal> {
        if self.may_overwrite(&item.target) {
            return None;
        }
        let is_running =
            || Switches::of(&item.target.kind, live, &self.registry).is_ok_and(|all| all.are_on(live));
        let is_at_work =
            select::is_finished(&item.target.kind, desired) && !select::is_finished(&item.target.kind, live);
        let has_never_run = live.annotation(keys::ARRIVED_FINISHED).is_some();
        if (desired.annotation(keys::PARKED).is_some() && !has_never_run || is_at_work) && is_running() {
            return Some(Refusal::Started(overwrite_entry(&item.target)));
        }
        let holds_another = live.annotation(keys::SOURCE_UID).is_some_and(|uid| uid != item.source_uid);
        (holds_another
            && !self.is_of_a_former_self(item, live)
            && CopyState::is_a_copy(live)
            && self.is_stamped(live, item.source.namespace.as_deref()))
        .then(|| Refusal::EarlierClaim(overwrite_entry(&item.target)))
    }

    fn signed(&self, item: &Item, mut object: Object) -> Object {
        if object.annotation(keys::SOURCE_DIGEST).is_some() {
            object.annotate(keys::DIGEST, &self.digest(item, &object).to_string());
        }
        self.signature.iter().for_each(|(key, value)| object.annotate(key, value));
        object
    }
}

/// Objects that belong to nobody alone, and so are merged into and never conflict.
fn is_shared_with_others(item: &Item, live: &Object) -> bool {
    match item.target.kind.id() {
        ("", "Namespace" | "ServiceAccount") => true,
        ("rbac.authorization.k8s.io", "ClusterRoleBinding") => {
            item.desired.unpack().at("/roleRef") == live.at("/roleRef")
        }
        _ => false,
    }
}

/// The status counts only if `wanted` has one.
fn is_unchanged(one: &Object, other: &Object, wanted: &Object) -> bool {
    essence(one, wanted) == essence(other, wanted)
}

/// The same but for what tools have written on it.
fn looks_the_same(merged: &Object, live: &Object) -> bool {
    let bare = |object| {
        let mut object = essence(object, merged);
        let is_a_tools = |key: &str| keys::is_a_migrators(key) || key.starts_with("kubectl.kubernetes.io/");
        object.retain_keys("/metadata/annotations", |key| !is_a_tools(key));
        object.retain_keys("/metadata/labels", |key| !is_a_tools(key));
        object.remove("/metadata/ownerReferences");
        object.remove(finalizers::FINALIZERS);
        object
    };
    bare(merged) == bare(live)
}

fn provenance(live: &Object) -> String {
    match (live.annotation(keys::SOURCE_CLUSTER), live.annotation(keys::SOURCE_NAMESPACE)) {
        (Some(cluster), Some(namespace)) => format!("came from namespace {namespace} of cluster {cluster}"),
        (Some(cluster), None) => format!("came from cluster {cluster}"),
        (None, _) => "no migration put there".to_owned(),
    }
}

fn blockers(live: &Object) -> String {
    let finalizers = [live.items("/metadata/finalizers"), live.items("/spec/finalizers")].concat();
    match finalizers.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", ") {
        names if names.is_empty() => names,
        names => format!(", held by the finalizer {names}; let its controller finish, then run again"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::park::WORKLOADS;

    fn planner() -> Planner {
        let signature = vec![(keys::MIGRATION_TIME, "now".to_owned())];
        Planner { source_cluster: "a".into(), signature, ..Planner::default() }
    }

    fn item(planner: &Planner, kind: &Kind, body: Value) -> Item {
        let mut object = Object::new(&kind.at("shop", "x"), body);
        object.set("/metadata/uid", "source-uid");
        planner.item(kind, object).unwrap()
    }

    fn decide(planner: &Planner, item: &Item, live: &Object) -> Step {
        planner.decide(item, &Links::Known(Vec::new()), Some(live))
    }

    fn created(planner: &Planner, item: &Item) -> Object {
        let Step::Create(object) = planner.decide(item, &Links::Unknown, None) else { panic!("not created") };
        object
    }

    #[test]
    fn a_later_run_keeps_what_an_earlier_one_created() {
        let item = item(&planner(), &Kind::SECRET, json!({"data": {"a": "Yg=="}}));
        let later = Planner { signature: vec![(keys::MIGRATION_TIME, "later".to_owned())], ..planner() };
        assert!(matches!(decide(&later, &item, &created(&planner(), &item)), Step::Keep));
    }

    #[test]
    fn only_this_sources_objects_and_their_originals_are_ours() {
        let stamps = |cluster: &str, namespace: &str| json!({keys::SOURCE_CLUSTER: cluster, keys::SOURCE_NAMESPACE: namespace, keys::MIGRATED: "true"});
        let updates = |at_source: Value, at_destination: Value| {
            let item = item(
                &planner(),
                &Kind::SECRET,
                json!({"metadata": {"annotations": at_source}, "data": {"a": "Yg=="}}),
            );
            let live = Object::new(
                &item.target,
                json!({"metadata": {"uid": "live", "annotations": at_destination}}),
            );
            matches!(decide(&planner(), &item, &live), Step::Update(_) | Step::Contested(..))
        };
        assert!(updates(json!({}), stamps("a", "shop")));
        assert!(updates(json!({}), json!({keys::MIGRATED: "true"})));
        assert!(updates(json!({keys::SOURCE_UID: "live"}), json!({})));
        assert!(!updates(json!({}), json!({})));
        assert!(!updates(json!({}), stamps("c", "shop")));
        assert!(!updates(json!({}), stamps("a", "other")));
        assert!(!updates(json!({keys::SOURCE_UID: "another"}), json!({})));
    }

    #[test]
    fn an_edit_is_kept_in_either_direction_unless_it_is_named_or_only_drift() {
        let secret = |uid: &str, value: &str| {
            Object::new(
                &Kind::SECRET.at("shop", "x"),
                json!({"metadata": {"uid": uid}, "data": {"key": value}}),
            )
        };
        let outcome = |planner: &Planner, source: &Object, live: &Object, corrects_drift| {
            let item = Item { corrects_drift, ..planner.item(&Kind::SECRET, source.clone()).unwrap() };
            match decide(planner, &item, live) {
                Step::Contested(_, objection) if objection.kept.is_some() => "kept",
                Step::Contested(..) => "conflict",
                Step::Update(_) | Step::Keep => "the source's",
                other => panic!("{other:?}"),
            }
        };
        let (forward, back) = (planner(), Planner { source_cluster: "b".into(), ..planner() });
        let mut named = planner();
        named.spec.overwrite_started = vec!["Secret/x".into()];
        let copy = |value: &str| {
            let mut copy = created(&forward, &forward.item(&Kind::SECRET, secret("1", "old")).unwrap());
            copy.set("/metadata/uid", "2");
            copy.set("/data/key", value);
            copy
        };
        for (at_source, on_destination, expected) in [
            ("new", "old", "the source's"),
            ("old", "new", "kept"),
            ("new", "newer", "conflict"),
            ("new", "new", "the source's"),
        ] {
            let (source, live) = (secret("1", at_source), copy(on_destination));
            assert_eq!(outcome(&forward, &source, &live, false), expected);
            assert_eq!(outcome(&back, &copy(at_source), &secret("1", on_destination), false), expected);
            assert_eq!(
                [outcome(&named, &source, &live, false), outcome(&forward, &source, &live, true)],
                ["the source's"; 2]
            );
        }
    }

    #[test]
    fn a_started_workload_is_parked_only_by_name() {
        let mut planner = planner();
        let item = item(&planner, &WORKLOADS[4], json!({"spec": {"replicas": 2}}));
        let mut live = created(&planner, &item);
        live.set("/spec/replicas", 1);
        assert!(
            matches!(decide(&planner, &item, &live), Step::Refuse(Refusal::Started(name)) if name == "shop/Deployment/x")
        );
        planner.spec.overwrite_started = vec!["deployment/x".into()];
        assert!(
            matches!(decide(&planner, &item, &live), Step::Update(update) if update.at("/spec/replicas") == 0)
        );
    }
}
