//! Objects that a schedule or a plan gives rise to.

use serde_json::json;

use super::{Object, ObjectRef, keys};

impl Object {
    /// It has this one's labels, so that the same daemon takes it up.
    pub fn offspring(&self, reference: &ObjectRef, spec: &Self) -> Self {
        let mut object = Self::new(reference, json!({"spec": spec}));
        for section in ["/metadata/labels", "/metadata/annotations"] {
            object.set(section, self.at(section).clone());
            // A GitOps controller would take it for its own, and prune it.
            let is_a_tools = |key: &str| {
                ["kubectl.kubernetes.io/", "argocd.argoproj.io/", "app.kubernetes.io/instance"]
                    .iter()
                    .any(|prefix| key.starts_with(prefix))
            };
            object.retain_keys(section, |key| {
                !is_a_tools(key)
                    && key != keys::STATIC_COPY
                    && (!key.starts_with(keys::DROVER_PREFIX) || key == keys::RUN_NOW)
            });
        }
        object
    }
}
