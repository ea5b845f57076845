//! Where another cluster can dial a Service that has one port.

use std::net::Ipv6Addr;
use std::time::Duration;

use super::Cluster;
use crate::api::{DirectOptions, Object, ObjectRef, ServiceType};
use crate::supervision::Result;

const BALANCERS: &str = "/status/loadBalancer/ingress";

impl Cluster {
    /// Empty if there is no such Service, or its load balancer never came. `nodes` gives the hosts for a node port.
    pub async fn addresses_of(
        &self,
        service: &ObjectRef,
        options: &DirectOptions,
        patience: Duration,
        nodes: impl Future<Output = Result<Vec<String>>>,
    ) -> Result<Vec<String>> {
        let is_balanced = options.service_type == ServiceType::LoadBalancer && options.address.is_empty();
        let is_ready = |service: &Object| !is_balanced || !service.items(BALANCERS).is_empty();
        let service = self
            .wait_until(service, patience, |service| service.is_none_or(is_ready))
            .await?
            .unwrap_or_default();
        let port = service.at(if is_balanced { "/spec/ports/0/port" } else { "/spec/ports/0/nodePort" });
        let Some(port) = port.as_u64() else { return Ok(Vec::new()) };
        let hosts = if is_balanced {
            let hosts = service
                .items(BALANCERS)
                .iter()
                .filter_map(|one| one["ip"].as_str().or(one["hostname"].as_str()));
            hosts.map(str::to_owned).collect()
        } else if options.address.is_empty() {
            nodes.await?
        } else {
            vec![options.address.clone()]
        };
        let mut addresses = Vec::new();
        for host in hosts {
            let address = if host.parse::<Ipv6Addr>().is_ok() {
                format!("[{host}]:{port}")
            } else {
                format!("{host}:{port}")
            };
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        Ok(addresses)
    }
}
