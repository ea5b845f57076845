//! The only place that goes by an error's wording.
//!
//! An API server gives most refusals just 403 or 422, and a stored status holds only text. Each
//! phrase has its source beside it, as a path in `kubernetes/kubernetes` unless it says otherwise.

use crate::supervision::Cause;

/// The first that matches applies.
const PHRASES: [(Cause, &[&str]); 23] = [
    // Drover's own. It quotes a registry, whose "denied" is no policy's.
    (Cause::ImageNotPulled, &["`drover image push"]),
    // The validation packages under pkg/apis.
    (
        Cause::Immutable,
        &[
            "immutable",
            "updates to statefulset spec",
            "cannot change roleRef",
            "may not change once set",
            "may not be changed",
        ],
    ),
    // staging/src/k8s.io/apiserver/pkg/admission/plugin/resourcequota/controller.go
    (Cause::QuotaExceeded, &["exceeded quota"]),
    (Cause::QuotaUnmet, &["failed quota"]),
    // The same, and staging/src/k8s.io/apimachinery/pkg/api/errors/errors.go for a kind that is not served yet.
    (
        Cause::ControllerLagging,
        &["status unknown for quota", "the server could not find the requested resource"],
    ),
    // plugin/pkg/admission/limitranger/admission.go
    (Cause::LimitRange, &[" per Container", " per Pod"]),
    // staging/src/k8s.io/pod-security-admission/admission/admission.go
    (Cause::PodSecurity, &["violates PodSecurity"]),
    // openshift/apiserver-library-go: pkg/securitycontextconstraints/sccadmission/admission.go
    (Cause::SecurityContextConstraint, &["security context constraint"]),
    // pkg/registry/core/service/portallocator/allocator.go
    (Cause::NodePortTaken, &["port is already allocated", "port is not in the valid range"]),
    // pkg/registry/core/service/ipallocator/interfaces.go
    (Cause::AddressTaken, &["already allocated"]),
    // plugin/pkg/admission/serviceaccount/admission.go
    (Cause::AccountMissing, &["error looking up service account"]),
    // staging/src/k8s.io/apiserver/pkg/admission/plugin/namespace/lifecycle/admission.go
    (Cause::NamespaceTerminating, &["is being terminated"]),
    // staging/src/k8s.io/apiserver/pkg/endpoints/handlers/responsewriters/errors.go
    (Cause::NoRights, &["cannot create resource", "cannot update resource", "cannot get resource"]),
    // staging/src/k8s.io/apiserver/pkg/admission/plugin/webhook/{validating/dispatcher,errors/statuserror}.go
    (Cause::WebhookDown, &["failed calling webhook"]),
    (Cause::NodePortInvalid, &["nodePort"]),
    (Cause::Denied, &["denied"]),
    // staging/src/k8s.io/apimachinery/pkg/api/errors/errors.go
    (Cause::Forbidden, &["is forbidden"]),
    (Cause::Invalid, &["is invalid"]),
    // kubernetes-sigs/json: internal/golang/encoding/json/kubernetes_patch.go
    (Cause::UnknownField, &["unknown field"]),
    // Drover's own, which are read back only from a stored status.
    (Cause::Panic, &["panicked"]),
    (Cause::Unauthorised, &["the credentials were refused"]),
    (Cause::GaveUp, &["gave up after"]),
    (Cause::Unreachable, &["unreachable"]),
];

/// Validation answers 422, and quotes what it refuses. A phrase of admission's in that is the user's own text.
pub(super) fn refusal(code: u16, text: &str) -> Option<Cause> {
    use Cause::{AddressTaken, Denied, Immutable, Invalid, NodePortInvalid, NodePortTaken};
    causes_in(text).find(|cause| match code {
        422 => matches!(cause, Immutable | NodePortTaken | AddressTaken | NodePortInvalid | Denied | Invalid),
        _ => *cause != Immutable,
    })
}

pub fn causes_in(text: &str) -> impl Iterator<Item = Cause> {
    let matches = PHRASES.iter().filter(|(_, phrases)| phrases.iter().any(|phrase| text.contains(phrase)));
    matches.map(|(cause, _)| *cause)
}

/// The JSON pointer of the node port that a refusal is about: pkg/registry/core/service/storage/alloc.go.
pub(super) fn node_port_in(text: &str) -> Option<String> {
    let index = text.split_once("].nodePort").and_then(|(before, _)| before.rsplit_once("spec.ports["));
    let is_the_health_check = text.to_lowercase().replace(' ', "").contains("healthchecknodeport");
    let pointer = index.map(|(_, index)| format!("/spec/ports/{index}/nodePort"));
    pointer.or(is_the_health_check.then(|| "/spec/healthCheckNodePort".to_owned()))
}

/// Policies and webhooks word this as they please.
pub fn names_namespace(text: &str, namespace: &str) -> bool {
    text.contains(&format!("{namespace} namespace")) || text.contains(&format!("namespace {namespace}"))
}

/// GKE Autopilot's, as quoted in cert-manager/cert-manager#3713.
pub(super) fn is_about_a_managed_namespace(text: &str) -> bool {
    text.contains("managed-namespaces-limitation") || text.contains("GKEAutopilot authz: the namespace")
}

/// A kubelet's FailedMount: pkg/volume/util/operationexecutor/operation_executor.go.
pub fn is_about_volume(text: &str, name: &str) -> bool {
    text.contains(&format!("failed for volume \"{name}\""))
}

/// An admission webhook's failure comes as a 500.
pub(super) fn is_from_a_webhook(text: &str) -> bool {
    text.contains("webhook")
}

/// staging/src/k8s.io/apimachinery/pkg/util/proxy/upgradeaware.go
pub(super) fn never_reached_the_node(text: &str) -> bool {
    text.contains("error dialing backend") || text.contains("error sending request")
}

/// rustls: src/error.rs. hyper hides the error's type.
pub(super) fn is_an_untrusted_certificate(text: &str) -> bool {
    text.contains("invalid peer certificate")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_has_its_most_particular_cause() {
        let port = r#"Service "web" is invalid: spec.ports[12].nodePort: Invalid value: 30080: provided port is already allocated"#;
        let job = |rest| {
            format!(r#"Job.batch "a" is invalid: {{"exceeded quota per Pod, is being terminated"}}: {rest}"#)
        };
        for (code, text, cause) in [
            (403, r#"pods "a" is forbidden: exceeded quota: immutable-things"#, Some(Cause::QuotaExceeded)),
            (403, r#"secrets is forbidden: User "a" cannot create resource"#, Some(Cause::NoRights)),
            (422, &job("field is immutable"), Some(Cause::Immutable)),
            (422, &job("too long"), Some(Cause::Invalid)),
            (422, port, Some(Cause::NodePortTaken)),
            (500, "etcdserver: leader changed", None),
        ] {
            assert_eq!(refusal(code, text), cause, "{text}");
        }
        assert_eq!(node_port_in(port).unwrap(), "/spec/ports/12/nodePort");
        assert_eq!(
            node_port_in("failed to allocate requested HealthCheck NodePort 1").unwrap(),
            "/spec/healthCheckNodePort"
        );
    }
}
