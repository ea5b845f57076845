//! Recognises the GitOps controllers that would undo a parking, and whether they are paused.

use crate::api::Object;

/// The resource that keeps an object as a repository has it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Manager {
    pub group: &'static str,
    pub kind: &'static str,
    /// Argo CD's marks seldom say.
    pub namespace: Option<String>,
    pub name: String,
}

const FLUX: [(&str, &str); 2] =
    [("kustomize.toolkit.fluxcd.io", "Kustomization"), ("helm.toolkit.fluxcd.io", "HelmRelease")];

impl Manager {
    pub fn of(object: &Object) -> Option<Self> {
        if object.annotation("kustomize.toolkit.fluxcd.io/reconcile") == Some("disabled") {
            return None;
        }
        let flux = FLUX.into_iter().find_map(|(group, kind)| {
            let label = |field: &str| object.label(&format!("{group}/{field}")).map(str::to_owned);
            Some(Self { group, kind, namespace: label("namespace"), name: label("name")? })
        });
        flux.or_else(|| {
            let tracked =
                object.annotation("argocd.argoproj.io/tracking-id").and_then(|id| id.split(':').next());
            let instance = tracked.or(object.label("argocd.argoproj.io/instance"))?;
            let (namespace, name) = instance.split_once('_').map_or((None, instance), |(a, b)| (Some(a), b));
            let namespace = namespace.map(str::to_owned);
            Some(Self { group: "argoproj.io", kind: "Application", namespace, name: name.to_owned() })
        })
    }

    pub fn is_paused(&self, resource: &Object) -> bool {
        let automated = resource.at("/spec/syncPolicy/automated");
        match self.kind {
            "Application" => automated.is_null() || automated["enabled"] == false,
            _ => resource.at("/spec/suspend") == true,
        }
    }

    pub fn how_to_pause(&self) -> &'static str {
        if self.kind == "Application" { "turn its automated sync off" } else { "suspend it" }
    }
}
