//! Finding out whether nodes have taken up a Service's new endpoints, which no API tells.
//!
//! A node's proxy hears of endpoints in the order in which they changed. So the twin is given one more port, and a
//! node on which that answers has taken up all that came before.

use std::time::Duration;

use serde_json::json;

use super::build::probe;
use super::end::End;
use super::service::{has_a_ready_pod, slices_of};
use crate::api::Object;
use crate::cluster::Cluster;
use crate::relay::Request;
use crate::supervision::{Failure, Result};

impl End {
    /// Asks on the node of each of an entrance's relays, and gives the problem if one is still behind. With no pod
    /// behind the twin there is nothing to ask, and no call to lose.
    pub async fn await_uptake(&self, cluster: &Cluster, patience: Duration) -> Result<Option<String>> {
        let twin = self.twin_place();
        if !has_a_ready_pod(&cluster.list(&slices_of(&self.namespace, &twin.name)).await?) {
            return Ok(None);
        }
        let mut fresh = 0;
        let add_port = |twin: &mut Object| {
            let mut ports = twin.items("/spec/ports").to_vec();
            fresh = (1..u16::MAX).find(|number| ports.iter().all(|one| one["port"] != *number)).unwrap_or(0);
            let target = twin.at("/spec/ports/0/targetPort");
            ports.push(json!({"name": format!("uptake-{fresh}"), "port": fresh, "targetPort": target}));
            twin.set("/spec/ports", ports);
            Ok::<_, Failure>(())
        };
        match cluster.modify(&twin, add_port).await? {
            Some(_) => probe(self, cluster, Request::ProbeLocal(fresh), patience).await,
            None => Ok(None),
        }
    }
}
