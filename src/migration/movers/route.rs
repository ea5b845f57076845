//! The addresses at which one mover may reach the other without a tunnel.

use super::pod::MoverPod;
use crate::api::{Kind, ObjectRef};
use crate::migration::claim::Claim;
use crate::supervision::Result;

/// Empty if the listener has no Service, or its load balancer never came.
pub async fn addresses(claim: &Claim, listener: &MoverPod) -> Result<Vec<String>> {
    let (options, cluster) = (&claim.run.clusters.remote.pair.direct, &listener.cluster);
    let its_node = async {
        let pod = listener.get().await?.unwrap_or_default();
        // A tenant may not read nodes, and then has only the address that the pod reports.
        let node = cluster
            .get(&Kind::NODE.named(pod.text("/spec/nodeName")))
            .await
            .ok()
            .flatten()
            .unwrap_or_default();
        let external =
            node.items("/status/addresses").iter().filter(|address| address["type"] == "ExternalIP");
        let hosts =
            external.filter_map(|address| address["address"].as_str()).chain([pod.text("/status/hostIP")]);
        Ok(hosts.map(str::to_owned).collect())
    };
    let service = ObjectRef { kind: Kind::SERVICE, ..listener.pod.clone() };
    cluster.addresses_of(&service, options, claim.run.config().timeouts.mover_start, its_node).await
}
