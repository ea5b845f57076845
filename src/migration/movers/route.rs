//! The addresses at which one mover may reach the other without a tunnel.

use super::pod::MoverPod;
use crate::api::{Kind, Object, ObjectRef, ServiceType};
use crate::migration::claim::Claim;
use crate::mover::DATA_PORT;
use crate::supervision::Result;

const BALANCERS: &str = "/status/loadBalancer/ingress";

/// Empty if the listener has no Service, or its load balancer never came.
pub async fn addresses(claim: &Claim, listener: &MoverPod) -> Result<Vec<String>> {
    let (options, cluster) = (&claim.run.clusters.remote.pair.direct, &listener.cluster);
    let is_balanced = options.service_type == ServiceType::LoadBalancer && options.address.is_empty();
    let is_ready = |service: &Object| !is_balanced || !service.items(BALANCERS).is_empty();
    let (service, patience) =
        (ObjectRef { kind: Kind::SERVICE, ..listener.pod.clone() }, claim.run.config().timeouts.mover_start);
    let found = cluster.wait_until(&service, patience, |service| service.is_none_or(is_ready)).await?;
    let service = found.unwrap_or_default();
    if is_balanced {
        let hosts =
            service.items(BALANCERS).iter().filter_map(|one| one["ip"].as_str().or(one["hostname"].as_str()));
        return Ok(hosts.map(|host| join(host, DATA_PORT.into())).collect());
    }
    let Some(port) = service.at("/spec/ports/0/nodePort").as_u64() else { return Ok(Vec::new()) };
    if !options.address.is_empty() {
        return Ok(vec![join(&options.address, port)]);
    }
    let pod = listener.get().await?.unwrap_or_default();
    // A tenant may not read nodes, and then has only the address that the pod reports.
    let node =
        cluster.get(&Kind::NODE.named(pod.text("/spec/nodeName"))).await.ok().flatten().unwrap_or_default();
    let external = node.items("/status/addresses").iter().filter(|address| address["type"] == "ExternalIP");
    let hosts =
        external.filter_map(|address| address["address"].as_str()).chain([pod.text("/status/hostIP")]);
    Ok(hosts.map(|host| join(host, port)).collect())
}

fn join(host: &str, port: u64) -> String {
    if host.parse::<std::net::Ipv6Addr>().is_ok() {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    }
}
