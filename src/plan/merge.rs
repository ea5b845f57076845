//! What an update must carry over from the destination's object, because the destination owns it.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::clean::{JOB_LABELS, is_generated_annotation, is_token};
use super::converge::Refusal;
use super::finished::is_finished;
use super::managers::{is_a_migrators, is_a_persons_tool, is_drovers, managed};
use super::supply::is_an_unbound_copy;
use super::translate::subject_namespace;
use super::{Item, Links, Planner, diversion, finalizers, node_ports, safeguard};
use crate::api::{
    ATTRIBUTES_CLASS, CLAIM_CAPACITY, CLAIM_SIZE, CURRENT_CLASS, CopyState, Kind, Object, RESIZE_STATE, keys,
};

const LABELS: &str = "/metadata/labels";
const ANNOTATIONS: &str = "/metadata/annotations";
const OWNERS: &str = "/metadata/ownerReferences";

impl Planner {
    /// The object to create.
    pub(super) fn fresh(&self, item: &Item, links: &Links, mut desired: Object) -> Object {
        self.merge_lists(&item.target.kind, &mut desired, &Object::default());
        link(&mut desired, links, &Object::default());
        if CopyState::of(&desired) == Some(CopyState::Pending) && desired.text("/spec/volumeMode") == "Block"
        {
            desired.annotate(keys::COPY_BLANK, "true");
        }
        desired
    }

    /// The object that should replace `live`.
    pub(super) fn merge(
        &self,
        item: &Item,
        links: &Links,
        desired: Object,
        live: &Object,
    ) -> Result<Object, Refusal> {
        let kind = &item.target.kind;
        let mut merged = match kind.id() {
            ("", "Namespace" | "ServiceAccount") | ("rbac.authorization.k8s.io", "ClusterRoleBinding") => {
                self.merge_shared(item, desired, live)
            }
            _ => self.merge_annotations(item, desired, live),
        };
        merged.set("/metadata/generateName", live.at("/metadata/generateName").clone());
        finalizers::merge(&mut merged, live);
        if self.registry.readable(kind.id()).is_some_and(|it| !it.kept_status.is_empty())
            && merged.at("/status").is_object()
        {
            let kept: HashSet<_> = merged.entries("/status").map(|(field, _)| field.clone()).collect();
            carry(&mut merged, live, "/status", |field| !kept.contains(field));
        }
        if is_finished(kind, &merged) && is_finished(kind, live) {
            keep(&mut merged, live, "/status");
        }
        link(&mut merged, links, live);
        match kind.id() {
            ("", "Namespace") => keep(&mut merged, live, "/spec"),
            ("", "Service") => service(&mut merged, live),
            ("", "Secret") if is_token(&merged) => {
                keep(&mut merged, live, "/data");
                carry(&mut merged, live, LABELS, |key| key.starts_with("kubernetes.io/legacy-token-"));
            }
            // Nearly all of a pod's spec is fixed, and admission has added to it.
            ("", "Pod") => pod(&mut merged, live),
            ("", "PersistentVolumeClaim") => {
                // Several classes may have been mapped to the one that it comes back from.
                let is_the_original = item.was_copied_from(live);
                if is_the_original || merged.annotation(keys::ADOPTED).is_some() {
                    keep(&mut merged, live, "/spec/storageClassName");
                }
                claim(&mut merged, live)?;
            }
            ("", "PersistentVolume") => volume(&mut merged, live)?,
            ("batch", "Job") if merged.at("/spec/selector").is_null() => {
                keep(&mut merged, live, "/spec/selector");
                for labels in [LABELS, "/spec/template/metadata/labels"] {
                    carry(&mut merged, live, labels, |key| JOB_LABELS.contains(&key));
                }
            }
            ("rbac.authorization.k8s.io", "ClusterRole") if merged.at("/rules").is_null() => {
                keep(&mut merged, live, "/rules")
            }
            _ => {}
        }
        Ok(merged)
    }

    /// Annotations that the destination's controllers added stay, or the two would fight.
    fn merge_annotations(&self, item: &Item, mut merged: Object, live: &Object) -> Object {
        let theirs =
            managed(live, "annotations", |entry| !is_a_migrators(entry) && !is_a_persons_tool(entry));
        let wanted: HashSet<String> = merged.entries(ANNOTATIONS).map(|(key, _)| key.clone()).collect();
        let copy_record = [
            keys::COPY_STATE,
            keys::COPY_CONSISTENCY,
            keys::COPY_CHECKPOINT,
            keys::COPY_TIME,
            keys::COPY_STAGE,
            keys::COPY_INSTANT,
            keys::COPY_SET,
            keys::COPY_STANDBY,
            keys::COPY_BLANK,
        ];
        let reattaches = CopyState::of(&merged) == Some(CopyState::Reattached);
        // Only the copy that overwrites a claim may clear its mark.
        let keeps_mark = item.target.kind.is(&Kind::CLAIM) || !self.may_overwrite(&item.target);
        carry(&mut merged, live, ANNOTATIONS, |key| match key {
            keys::STARTED => keeps_mark,
            keys::FENCING_TOKEN | keys::ADOPTED | keys::FORMER_UIDS => true,
            // Unless this run is to start it, or has been told to overwrite that side.
            keys::OPENED => {
                self.cutover.is_none() && !item.corrects_drift && keeps_mark && !self.keeps_a_standby
            }
            _ if copy_record.contains(&key) => !reattaches,
            _ if key.starts_with(keys::DROVER_PREFIX) => false,
            _ => !wanted.contains(key) && (theirs.contains(key) || is_generated_annotation(key)),
        });
        merged
    }

    /// Drover converges the keys that it wrote, adds those that are missing, and leaves the rest.
    fn merge_shared(&self, item: &Item, mut merged: Object, live: &Object) -> Object {
        if !self.is_ours(item, live) {
            merged.retain_keys(ANNOTATIONS, |key| !keys::STAMPS.contains(&key));
            // What may run in somebody else's namespace is for them to say.
            merged.retain_keys(LABELS, |key| !key.starts_with("pod-security.kubernetes.io/"));
        }
        for (pointer, section) in [(LABELS, "labels"), (ANNOTATIONS, "annotations")] {
            let mut ours = managed(live, section, is_drovers);
            // Another source may have written them.
            ours.retain(|_| {
                live.annotation(keys::SOURCE_CLUSTER).is_none_or(|cluster| cluster == self.source_cluster)
            });
            carry(&mut merged, live, pointer, |key| {
                !ours.contains(key) || key == "kubernetes.io/metadata.name"
            });
        }
        if merged.at("/automountServiceAccountToken").is_null() && !self.is_ours(item, live) {
            keep(&mut merged, live, "/automountServiceAccountToken");
        }
        self.merge_lists(&item.target.kind, &mut merged, live);
        merged
    }

    /// Adds the source's list items to the destination's, and takes out those that an earlier
    /// run added and the source has since lost.
    fn merge_lists(&self, kind: &Kind, merged: &mut Object, live: &Object) {
        let lists: &[&str] = match kind.id() {
            ("", "ServiceAccount") => &["imagePullSecrets", "secrets"],
            ("rbac.authorization.k8s.io", "ClusterRoleBinding") => &["subjects"],
            _ => return,
        };
        let is_this_runs = |entry: &Value| {
            subject_namespace(entry).is_none_or(|mapped| {
                self.namespaces.iter().any(|source| self.spec.destination_namespace(source) == mapped)
            })
        };
        let earlier: Object =
            serde_json::from_str(live.annotation(keys::MERGED).unwrap_or("{}")).unwrap_or_default();
        let mut record = Object::default();
        for pointer in lists.iter().map(|list| format!("/{list}")) {
            let wanted = merged.items(&pointer).to_vec();
            let is_lost = |entry: &&Value| {
                earlier.items(&pointer).contains(entry) && is_this_runs(entry) && !wanted.contains(entry)
            };
            let staying: Vec<&Value> = live.items(&pointer).iter().filter(|entry| !is_lost(entry)).collect();
            let new: Vec<&Value> = wanted.iter().filter(|entry| !staying.contains(entry)).collect();
            let kept = earlier.items(&pointer).iter().filter(|entry| staying.contains(entry));
            let added: Vec<&Value> = kept.chain(new.clone()).collect();
            let all = [staying, new].concat();
            merged.set(&pointer, (!all.is_empty()).then(|| json!(all)));
            record.set(&pointer, (!added.is_empty()).then(|| json!(added)));
        }
        match record.at("") {
            Value::Null => merged.remove_annotation(keys::MERGED),
            record => merged.annotate(keys::MERGED, &record.to_string()),
        }
    }
}

/// References that the destination's controllers added stay.
fn link(merged: &mut Object, links: &Links, live: &Object) {
    let Links::Known(wanted) = links else { return keep(merged, live, OWNERS) };
    let ours = managed(live, "ownerReferences", is_drovers);
    let mut owners = live.owners();
    owners.retain(|owner| {
        let is_replaced = wanted.iter().any(|new| (&new.kind, &new.name) == (&owner.kind, &owner.name));
        // A safeguard is for whoever set it to take away.
        wanted.contains(owner)
            || safeguard::is_anchor(owner)
            || !(is_replaced || ours.contains(&json!({"uid": owner.uid}).to_string()))
    });
    let missing: Vec<_> = wanted.iter().filter(|owner| !owners.contains(owner)).cloned().collect();
    owners.extend(missing);
    merged.set(OWNERS, (!owners.is_empty()).then(|| json!(owners)));
}

fn keep(merged: &mut Object, live: &Object, pointer: &str) {
    merged.set(pointer, live.at(pointer).clone());
}

fn carry(merged: &mut Object, live: &Object, pointer: &str, is_carried: impl Fn(&str) -> bool) {
    let mut map = merged.at(pointer).as_object().cloned().unwrap_or_default();
    let carried = live.entries(pointer).filter(|(key, _)| is_carried(key));
    map.extend(carried.map(|(key, value)| (key.clone(), value.clone())));
    merged.set(pointer, (!map.is_empty()).then_some(map));
}

fn service(merged: &mut Object, live: &Object) {
    let is_headless = |service: &Object| service.text("/spec/clusterIP") == "None";
    let has_address = |service: &Object| service.text("/spec/type") != "ExternalName";
    if has_address(merged) && has_address(live) {
        if is_headless(live) && merged.at("/spec/clusterIP").is_null() {
            // Left out, it would be filled in with `None` again. Any address gets the refusal that
            // says the Service must be made anew, which is done from the item and not from this.
            merged.set("/spec/clusterIP", "192.0.2.1");
        } else if is_headless(merged) == is_headless(live)
            && merged.at("/spec/ipFamilyPolicy") == live.at("/spec/ipFamilyPolicy")
        {
            for field in ["/spec/clusterIP", "/spec/clusterIPs", "/spec/ipFamilies"] {
                if merged.at(field).is_null() {
                    keep(merged, live, field);
                }
            }
        }
    }
    node_ports::keep_reassigned(merged, live);
    diversion::keep(merged, live);
}

fn pod(merged: &mut Object, live: &Object) {
    let wanted = merged.items("/spec/containers").to_vec();
    keep(merged, live, "/spec");
    for container in merged.items_mut("/spec/containers") {
        if let Some(source) = wanted.iter().find(|source| Some(&source["name"]) == container.get("name")) {
            container.insert("image".into(), source["image"].clone());
        }
    }
}

/// A bound claim is never replaced to change it. It can only grow, or change its attributes class.
fn claim(merged: &mut Object, live: &Object) -> Result<(), Refusal> {
    let is_copied = CopyState::of(merged).is_some_and(|state| state != CopyState::Reattached);
    for field in ["storageClassName", "volumeMode", "volumeName"] {
        let (found, wanted) = (&live.at("/spec")[field], &merged.at("/spec")[field]);
        if wanted.is_null() || found == wanted || (is_copied && field == "volumeName") {
            continue;
        }
        // The server then refuses the update, and the claim is made anew.
        if is_copied && is_an_unbound_copy(live) {
            return Ok(());
        }
        return Err(Refusal::Fixed { field, found: found.clone(), wanted: wanted.clone() });
    }
    let wanted = merged.clone();
    keep(merged, live, "/spec");
    // The server takes neither change before the claim is bound.
    if live.text("/status/phase") != "Bound" {
        return Ok(());
    }
    // A request that the storage refused may be lowered again, though not to what is there.
    let is_refused = live.text(RESIZE_STATE) == "ControllerResizeInfeasible";
    let size = wanted.bytes(CLAIM_SIZE);
    if size > live.bytes(CLAIM_CAPACITY) && (is_refused || size > live.bytes(CLAIM_SIZE)) {
        keep(merged, &wanted, CLAIM_SIZE);
    }
    // A class that has been applied can be replaced, but not taken away.
    if !wanted.text(ATTRIBUTES_CLASS).is_empty() || live.text(CURRENT_CLASS).is_empty() {
        keep(merged, &wanted, ATTRIBUTES_CLASS);
    }
    Ok(())
}

fn volume(merged: &mut Object, live: &Object) -> Result<(), Refusal> {
    let claim = |volume: &Object| {
        format!("{}/{}", volume.text("/spec/claimRef/namespace"), volume.text("/spec/claimRef/name"))
    };
    if !live.at("/spec/claimRef").is_null() && claim(live) != claim(merged) {
        return Err(Refusal::Fixed {
            field: "claim",
            found: claim(live).into(),
            wanted: claim(merged).into(),
        });
    }
    // The destination's resizer writes this, once it has changed the disk.
    if !live.text(ATTRIBUTES_CLASS).is_empty() {
        keep(merged, live, ATTRIBUTES_CLASS);
    }
    // A released volume still names a deleted claim's UID, which keeps it from binding again.
    if live.text("/status/phase") == "Bound" {
        keep(merged, live, "/spec/claimRef");
    }
    Ok(())
}
