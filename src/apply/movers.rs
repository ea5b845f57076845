//! What Drover's own pods have in common, whether a run makes them or an activation does.

use crate::api::{Kind, Object, ObjectRef, keys};
use crate::cluster::{Cluster, ClusterError, Dependents};

/// Their value of the label [`keys::COMPONENT`].
pub const COMPONENT: &str = "mover";
/// The parts of one mover all have its name.
pub const PARTS: [Kind; 3] = [Kind::POD, Kind::SERVICE, Kind::SECRET];

/// Makes a pod run once, with no token, and with no mesh sidecar to outlive it.
pub fn confine(pod: &mut Object) {
    pod.set("/spec/restartPolicy", "Never");
    pod.set("/spec/automountServiceAccountToken", false);
    pod.set("/spec/enableServiceLinks", false);
    pod.set("/spec/terminationGracePeriodSeconds", 5);
    pod.set_label("sidecar.istio.io/inject", "false");
    pod.annotate("linkerd.io/inject", "disabled");
    pod.annotate("cluster-autoscaler.kubernetes.io/safe-to-evict", "false");
}

pub fn is_a_part(object: &Object) -> bool {
    object.label(keys::COMPONENT) == Some(COMPONENT)
}

/// Does not wait for the pod to go.
pub async fn delete(cluster: &Cluster, pod: &ObjectRef) -> Result<(), ClusterError> {
    for kind in PARTS {
        let found = cluster.get(&ObjectRef { kind: kind.clone(), ..pod.clone() }).await?;
        if let Some(part) = found.filter(is_a_part) {
            cluster.delete(&kind, &part, Dependents::Delete).await?;
        }
    }
    Ok(())
}
