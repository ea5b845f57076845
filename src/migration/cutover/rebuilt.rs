//! What operators are to make again on the destination, as `status.cutover.rebuilt` lists it.
//!
//! A resource's own status proves little: with no operator it has none, and a parked one may call itself ready.

use std::time::Duration;

use crate::api::{Kind, Object};
use crate::cluster::{Cluster, Query};
use crate::plan::park::WORKLOADS;
use crate::plan::{Registry, application, generated, overwrite_entry};
use crate::supervision::{Failure, Result};

/// `namespace` is the destination's.
pub fn workload(kind: &Kind, namespace: &str, workload: &Object) -> String {
    overwrite_entry(&kind.at(namespace, workload.name()))
}

/// The entry for a serving pod that an operator keeps itself. It names the owner, since the pod may get another name.
pub fn owner_of((kind, pod): &(Kind, Object), namespace: &str) -> Option<String> {
    let is_serving =
        kind.is(&Kind::POD) && pod.condition("Ready")["status"] == "True" && !pod.is_terminating();
    maker(pod, namespace).filter(|_| is_serving)
}

/// Returns once it is ready.
pub async fn await_one(destination: &Cluster, entry: &str, patience: Duration) -> Result<()> {
    let [namespace, kind, name] = entry.splitn(3, '/').collect::<Vec<_>>()[..] else { return Ok(()) };
    let is_ready = |kind: &Kind, one: &Object| application::is_ready(kind, one, &Registry::default());
    let late = if let Some(kind) = WORKLOADS.iter().find(|known| known.name == kind) {
        let workload = kind.at(namespace, name);
        let is_up = |found: Option<&Object>| {
            found.is_some_and(|one| one.at("/spec/replicas") != 0 && is_ready(kind, one))
        };
        let found = destination.wait_until(&workload, patience, is_up).await?;
        (!is_up(found.as_ref())).then(|| format!("{workload} was not ready"))
    } else {
        let is_up =
            |pod: &Object| is_ready(&Kind::POD, pod) && maker(pod, namespace).is_some_and(|its| its == entry);
        let pods = Query::within(&Kind::POD, namespace);
        let found = destination.wait_until_all(&pods, patience, |pods| pods.iter().any(is_up)).await?;
        (!found.iter().any(is_up)).then(|| format!("{kind} {namespace}/{name} had no ready pod"))
    };
    late.map_or(Ok(()), |late| {
        Err(Failure::permanent(format!(
            "{late} within cutover.ready_timeout; check that its operator runs on the destination"
        )))
    })
}

fn maker(pod: &Object, namespace: &str) -> Option<String> {
    let owner = pod.owners().into_iter().find(generated::is_an_operators)?;
    let (group, _) = owner.api_version.split_once('/')?;
    Some(format!("{namespace}/{}.{group}/{}", owner.kind, owner.name))
}
