//! Cutting a rehearsal's namespaces off, and proving that they are. Many clusters take a NetworkPolicy and ignore it.
//!
//! A *witness* that the policy does not let the copy call takes every call. A pod that the policy spares must reach
//! it, and in each namespace one that the policy covers must not.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::try_join_all;

use crate::api::{Kind, Object, keys};
use crate::cluster::Query;
use crate::migration::context::RunContext;
use crate::migration::movers::{Manifest, MoverPod, has_ended};
use crate::migration::status::{RehearsalEvent, RunEvent};
use crate::mover::DATA_PORT;
use crate::plan::placement::Consumer;
use crate::plan::rehearsal::{Gate, isolation, widens};
use crate::supervision::{Failure, Result};

/// For a network plugin to act on a new pod.
const PATIENCE: &str = "15s";
const OTHERWISE: &str = "or if the copy may call whatever the application does, pass --connected";

pub async fn isolate(run: &RunContext, allowed: &[String]) -> Result<Gate> {
    let (destination, patience) = (run.clusters.remote.cluster.briefly(), run.config().timeouts.mover_start);
    let namespaces: Vec<_> = run.planner.destination_namespaces().collect();
    for namespace in &namespaces {
        destination
            .create_if_absent(&Kind::NETWORK_POLICY, &isolation(namespace, &run.migration.uid, allowed))
            .await?;
        destination.wait_for(&Kind::SERVICE_ACCOUNT.at(namespace, "default"), patience).await?;
    }
    let home = namespaces.first().copied().unwrap_or_default();
    let report = |cause| run.reporter.tell(RunEvent::Delayed(cause));
    let witness = start(run, (home, "witness"), &["witness"], false).await?;
    let witness = witness
        .await_running(patience, |pull| report(Some(format!("Waiting for the witness: {pull}"))))
        .await?;
    report(None);
    let host: IpAddr = witness
        .text("/status/podIP")
        .parse()
        .map_err(|_| Failure::transient("the witness has no address"))?;
    let address = SocketAddr::new(host, DATA_PORT).to_string();

    if !succeeds(run, (home, "control"), &["reach", &address, "--within", PATIENCE], false).await? {
        return Err(Failure::permanent(format!(
            "one new pod cannot call another on the destination, so nothing can show that the copy is cut off; let \
             the pods of a namespace call each other, {OTHERWISE}"
        )));
    }
    let prove = async |namespace: &str| {
        if !succeeds(run, (namespace, "caller"), &["miss", &address, "--within", PATIENCE], true).await? {
            return Err(Failure::permanent(format!(
                "the destination does not enforce NetworkPolicies, or --allow covers its pods, so nothing was started: \
                 a pod that was to be cut off could still call out; have its network plugin enforce them, {OTHERWISE}"
            )));
        }
        match destination
            .list(&Query::within(&Kind::NETWORK_POLICY, namespace))
            .await?
            .iter()
            .find(|one| widens(one))
        {
            Some(policy) => Err(Failure::permanent(format!(
                "something has added {}, which would let the copy call out; exempt namespaces labelled {} from that, \
                 {OTHERWISE}",
                policy.reference(&Kind::NETWORK_POLICY),
                keys::REHEARSAL
            ))),
            None => Ok(()),
        }
    };
    try_join_all(namespaces.iter().map(|namespace| prove(namespace))).await?;
    run.reporter.tell(RunEvent::Rehearsal(RehearsalEvent::Isolated));
    let [_, image] = run.relay_images();
    let command = ["drover", "mover", "miss", &address, "--within", "1m"].map(str::to_owned).into();
    Ok(Gate { image: image.name, pull_secrets: image.pull_secrets, command })
}

async fn succeeds(
    run: &RunContext,
    place: (&str, &str),
    arguments: &[&str],
    is_cut_off: bool,
) -> Result<bool> {
    let pod = start(run, place, arguments, is_cut_off).await?;
    let patience = run.config().timeouts.mover_start + Duration::from_secs(15);
    let ended = pod.cluster.wait_until(&pod.pod, patience, |found| found.is_none_or(has_ended)).await?;
    let ended = ended.ok_or_else(|| Failure::transient(format!("{} was deleted", pod.pod)))?;
    match ended.at("/status/containerStatuses/0/state/terminated/exitCode").as_i64() {
        Some(code @ (0 | 1)) => Ok(code == 0),
        _ => Err(Failure::permanent(format!("{} did not run: {}", pod.pod, pod.why_pending(&ended).await?))),
    }
}

async fn start(
    run: &RunContext,
    (namespace, role): (&str, &str),
    arguments: &[&str],
    is_cut_off: bool,
) -> Result<MoverPod> {
    let (name, consumer) = (format!("drover-{role}"), Consumer::default());
    let cluster = run.clusters.remote.cluster.briefly();
    let mover = MoverPod::new(&run.migration, cluster, &Kind::CLAIM.at(namespace, &name), name.clone());
    let mut pod: Object =
        Manifest { run, pod: &mover.pod, transfer: role, consumer: &consumer }.errand(arguments);
    // It goes with its namespace, and must outlast the movers.
    pod.set_label(keys::COMPONENT, "rehearsal");
    pod.retain_keys("/metadata/labels", |key| !is_cut_off || key != keys::MOVER);
    mover.create_pod(pod, &consumer).await.map(|()| mover)
}
