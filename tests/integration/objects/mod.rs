//! Which objects move, and what becomes of them.

mod converge;
mod destination;
mod purge;
mod rbac;
mod selection;
mod services;

use crate::lab::*;

/// A webhook on this scene's ConfigMaps labelled `checked`, whose backend is a Service there.
pub fn webhook(scene: &Scene, service: &str) -> Value {
    json!({"webhooks": [{
        "name": "check.drover.test",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "timeoutSeconds": 1,
        "clientConfig": {"service": {"namespace": scene.name, "name": service}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": scene.name}},
        "objectSelector": {"matchLabels": {"checked": "yes"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
    }]})
}
