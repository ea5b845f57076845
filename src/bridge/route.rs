//! The addresses at which one end of a bridge reaches the other without a tunnel.

use std::time::Duration;

use super::end::End;
use crate::api::{DirectOptions, Kind, Object};
use crate::cluster::{Cluster, Query};
use crate::supervision::Result;

/// Any node forwards a node port, and some will be replaced while the bridge stands.
const FURTHER_NODES: usize = 6;

impl End {
    /// Empty if its load balancer never came.
    pub(super) async fn addresses(
        &self,
        cluster: &Cluster,
        options: &DirectOptions,
        patience: Duration,
    ) -> Result<Vec<String>> {
        let hosts = async {
            let (pods, nodes) =
                (self.running_pods(cluster).await?, cluster.list_if_allowed(&Query::all(&Kind::NODE)).await?);
            let is_its_own = |node: &Object| pods.iter().any(|pod| pod.text("/spec/nodeName") == node.name());
            let (own, others): (Vec<_>, Vec<_>) = nodes.into_iter().partition(is_its_own);
            let others = others
                .into_iter()
                .filter(|node| node.condition("Ready")["status"] == "True")
                .take(FURTHER_NODES);
            let nodes: Vec<_> = own.into_iter().chain(others).collect();
            let listed = nodes.iter().flat_map(|node| node.items("/status/addresses"));
            let listed = listed.filter(|one| one["type"] == "InternalIP" || one["type"] == "ExternalIP");
            // A tenant may not read nodes, and then has only the addresses that its pods report.
            let reported = pods.iter().map(|pod| pod.text("/status/hostIP"));
            Ok(reported.chain(listed.filter_map(|one| one["address"].as_str())).map(str::to_owned).collect())
        };
        cluster
            .addresses_of(&self.link_service(options).reference(&Kind::SERVICE), options, patience, hosts)
            .await
    }
}
