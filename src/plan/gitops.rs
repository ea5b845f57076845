//! Recognises the GitOps resources that would undo a parking, and whether they are paused.

use std::collections::BTreeMap;

use serde_json::Value;

use super::managers::{is_a_persons_tool, owners_of};
use super::ownership::LAST_APPLIED;
use super::{hold, pauses};
use crate::api::{Kind, Object, ObjectRef};

const ARGO: &str = "argoproj.io";
const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
/// Argo CD 2's mark. Charts set it too.
const INSTANCE: &str = "app.kubernetes.io/instance";
const FLUX: [(&str, &str); 2] =
    [("kustomize.toolkit.fluxcd.io", "Kustomization"), ("helm.toolkit.fluxcd.io", "HelmRelease")];

/// The resource that keeps an object as a repository has it, by that object's word.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Manager {
    pub group: &'static str,
    pub kind: &'static str,
    /// Argo CD's marks seldom say.
    pub namespace: Option<String>,
    pub name: String,
    /// Otherwise the mark may mean something else, and counts only if the resource agrees.
    pub is_certain: bool,
}

impl Manager {
    /// An object may bear the marks of several.
    pub fn of(object: &Object) -> Vec<Self> {
        let set = object.owners().into_iter().find(|owner| owner.kind == "ApplicationSet").map(|owner| {
            let namespace = object.namespace().map(str::to_owned);
            Self { group: ARGO, kind: "ApplicationSet", namespace, name: owner.name, is_certain: true }
        });
        set.into_iter().chain(Self::of_flux(object)).chain(Self::of_argo(object)).collect()
    }

    fn of_flux(object: &Object) -> impl Iterator<Item = Self> {
        let is_exempt = object.annotation("kustomize.toolkit.fluxcd.io/reconcile") == Some("disabled");
        FLUX.into_iter().skip(is_exempt.into()).filter_map(|(group, kind)| {
            let label = |field: &str| object.label(&format!("{group}/{field}")).map(str::to_owned);
            Some(Self { group, kind, namespace: label("namespace"), name: label("name")?, is_certain: true })
        })
    }

    fn of_argo(object: &Object) -> Option<Self> {
        // Controllers copy it to what they make, and it holds only for the object that it names.
        let tracked = object.annotation(TRACKING_ID).and_then(|id| {
            let (instance, rest) = id.split_once(':')?;
            let ((group, kind), (_, name)) = (hold::kind_of(object), rest.rsplit_once('/')?);
            (rest.starts_with(&format!("{group}/{kind}:")) && name == object.name()).then_some(instance)
        });
        let certain = tracked.or(object.label("argocd.argoproj.io/instance"));
        let instance = certain.or(object.label(INSTANCE))?;
        let (namespace, name) =
            instance.split_once('_').map_or((None, instance), |(home, name)| (Some(home), name));
        let (namespace, name) = (namespace.map(str::to_owned), name.to_owned());
        Some(Self { group: ARGO, kind: "Application", namespace, name, is_certain: certain.is_some() })
    }

    /// For a workload whose manager this cluster lacks.
    pub fn describe_absence(&self) -> String {
        format!(
            "{} {} manages it from elsewhere, and would start it again once it was parked; pause that wherever it is, \
             and then waive this check",
            self.kind, self.name
        )
    }

    pub fn tool(&self) -> &'static str {
        if self.group == ARGO { "Argo CD" } else { "Flux" }
    }

    /// `resource` has its kind and name.
    pub fn is(&self, resource: &Object, managed: &ObjectRef) -> bool {
        let lists_it = |entry: &Value| {
            entry["kind"] == *managed.kind.name
                && entry["name"] == managed.name
                && entry["namespace"].as_str().unwrap_or_default() == managed.namespace()
        };
        let agrees = || match resource.items("/status/resources") {
            [] => resource.text("/spec/destination/namespace") == managed.namespace(),
            listed => listed.iter().any(lists_it),
        };
        self.namespace.as_deref().is_none_or(|namespace| Some(namespace) == resource.namespace())
            && (self.is_certain || agrees())
    }
}

/// Whether a [`Manager`] can be of this kind.
pub fn manages(kind: &Kind) -> bool {
    FLUX.contains(&kind.id()) || matches!(kind.id(), (ARGO, "Application" | "ApplicationSet"))
}

pub fn is_paused(kind: &Kind, resource: &Object) -> bool {
    !pauses::is_on(kind, resource) || resource.annotation("argocd.argoproj.io/skip-reconcile") == Some("true")
}

/// Whether a resource that somebody has paused would be turned on again by its parent.
pub fn would_resume((kind, parent): (&Kind, &Object), child: &Object) -> bool {
    if kind.name == "ApplicationSet" {
        let covers =
            |pointer: &Value| pointer.as_str().is_some_and(|pointer| pointer.starts_with("/spec/syncPolicy"));
        let mut ignored = parent.items("/spec/ignoreApplicationDifferences").iter();
        let automated = parent.at("/spec/template/spec/syncPolicy/automated");
        return automated.is_object()
            && automated["enabled"] != false
            && !ignored.any(|rule| {
                (rule["name"].is_null() || rule["name"] == child.name())
                    && rule["jsonPointers"].as_array().is_some_and(|all| all.iter().any(covers))
            });
    }
    let (group, name) = hold::kind_of(child);
    let as_applied =
        child.annotation(LAST_APPLIED).and_then(|json| serde_json::from_str::<Object>(json).ok());
    !is_paused(kind, parent)
        && match as_applied {
            Some(applied) => !is_paused(&Kind::discovered(group, "", name, ""), &applied),
            // Flux takes back what kubectl has set, and leaves what its own command has.
            None => group == ARGO || owners_of(child, "/spec/suspend").any(is_a_persons_tool),
        }
}

/// Argo CD does that on request too, paused or not.
pub fn is_syncing(resource: &Object) -> bool {
    !resource.at("/operation").is_null()
}

pub fn is_reconciling(resource: &Object) -> bool {
    let reconciling = resource.condition("Reconciling");
    reconciling["status"] == "True" && reconciling["reason"] == "Progressing"
}

/// An object that a resource says it manages.
#[derive(PartialEq, Eq, Hash)]
pub struct Managed<'a> {
    pub kind: &'a str,
    /// Empty if it is cluster-scoped.
    pub namespace: &'a str,
    pub name: &'a str,
}

pub fn managed(resource: &Object) -> impl Iterator<Item = Managed<'_>> {
    let argos = resource.items("/status/resources").iter().map(|entry| {
        let [kind, namespace, name] =
            ["kind", "namespace", "name"].map(|field| entry[field].as_str().unwrap_or_default());
        Managed { kind, namespace, name }
    });
    // Flux's IDs are NAMESPACE_NAME_GROUP_KIND.
    let fluxs = resource.items("/status/inventory/entries").iter().filter_map(|entry| {
        let (namespace, rest) = entry["id"].as_str()?.split_once('_')?;
        let (rest, kind) = rest.rsplit_once('_')?;
        Some(Managed { kind, namespace, name: rest.rsplit_once('_')?.0 })
    });
    argos.chain(fluxs)
}

/// Under another namespace, the ID would no longer name its object.
pub fn map_tracking_id(object: &mut Object, mapping: &BTreeMap<String, String>) {
    let mapped = object.annotation(TRACKING_ID).and_then(|id| {
        let (instance, rest) = id.split_once(':')?;
        let (kind, place) = rest.split_once(':')?;
        let (namespace, name) = place.split_once('/')?;
        Some(format!("{instance}:{kind}:{}/{name}", mapping.get(namespace)?))
    });
    mapped.into_iter().for_each(|id| object.annotate(TRACKING_ID, &id));
}

/// For an object that arrives without its owner. With that owner's label, Argo CD 2 would take it for one that has
/// left the repository.
pub fn keep_from_pruning(orphan: &mut Object) {
    if orphan.label(INSTANCE).or(orphan.label("argocd.argoproj.io/instance")).is_none() {
        return;
    }
    for (key, option) in [("sync-options", "Prune=false"), ("compare-options", "IgnoreExtraneous")] {
        let key = format!("argocd.argoproj.io/{key}");
        let is_another =
            |other: &&str| !other.is_empty() && other.split('=').next() != option.split('=').next();
        let others = orphan.annotation(&key).unwrap_or_default().split(',').map(str::trim).filter(is_another);
        orphan.annotate(&key, &Vec::from_iter(others.chain([option])).join(","));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_orphan_keeps_its_other_sync_options() {
        let key = "argocd.argoproj.io/sync-options";
        let metadata =
            json!({"labels": {INSTANCE: "shop"}, "annotations": {key: "Delete=false, Prune=confirm"}});
        let mut claim = Object::from(json!({"metadata": metadata}));
        keep_from_pruning(&mut claim);
        assert_eq!(claim.annotation(key), Some("Delete=false,Prune=false"));
    }
}
