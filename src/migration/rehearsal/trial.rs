//! Starting a rehearsal's copy, and running the user's check in it.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use crate::api::{Kind, Object, Rehearsal, keys, span};
use crate::cluster::{Cluster, Query};
use crate::migration::context::RunContext;
use crate::migration::status::{RehearsalEvent, RunEvent};
use crate::migration::{objects, planning};
use crate::plan::{Inventory, Item, select};
use crate::supervision::{Failure, Result};

pub async fn start_and_check(run: &RunContext, inventory: Inventory, options: &Rehearsal) -> Result<()> {
    let RunContext { clusters, planner, reporter, .. } = run;
    let patience = options.timeout.as_deref().and_then(span).unwrap_or(run.config().cutover.ready_timeout);
    let may_run = |Item { target, desired, .. }: &Item| {
        planner.runs(&target.kind, &desired.unpack()) || select::is_custom(&target.kind.group)
    };
    let starts_something = inventory.items.iter().any(may_run);
    let (plan, began) = (planning::plan(clusters, planner, inventory).await?, Instant::now());
    objects::execute(run, plan).await?;
    reporter.tell(RunEvent::ResourcesDone);
    if let Some(reason) = reporter.status().await?.failed_objects() {
        return Err(Failure::permanent(reason));
    }
    if !starts_something {
        return Err(Failure::permanent("it has no workload that a rehearsal starts; see what was skipped"));
    }

    let (destination, deadline) = (clusters.remote.cluster.briefly(), Instant::now() + patience);
    let ready = async {
        let wait = |namespace| await_ready(run, &destination, namespace, deadline);
        try_join_all(planner.destination_namespaces().map(wait)).await?;
        await_pods(run, &destination, deadline).await
    };
    let pods = reporter.waiting_for(|| "the copy to be ready".to_owned(), ready).await?;
    reporter.tell(RunEvent::Rehearsal(RehearsalEvent::Ready(began.elapsed())));
    if options.check.is_empty() {
        return Ok(());
    }
    let pod = reporter
        .waiting_for(|| "the check".to_owned(), check(&destination, &pods, options, patience))
        .await?;
    reporter.tell(RunEvent::Rehearsal(RehearsalEvent::Checked(pod)));
    Ok(())
}

async fn await_ready(
    run: &RunContext,
    destination: &Cluster,
    namespace: &str,
    deadline: Instant,
) -> Result<()> {
    let workloads = run.mirrored().workloads(destination).within(namespace);
    match workloads.await_ready(deadline - Instant::now()).await? {
        Some(late) => Err(not_ready(&late, destination.why_unready(&late).await)),
        None => Ok(()),
    }
}

/// An operator's resource may say nothing of its readiness, and no operator may be there to give it pods.
async fn await_pods(run: &RunContext, destination: &Cluster, deadline: Instant) -> Result<Vec<Object>> {
    let is_its_own =
        |pod: &Object| pod.label(keys::COMPONENT).is_none() && !select::is_finished(&Kind::POD, pod);
    let is_late = |pod: &Object| is_its_own(pod) && pod.condition("Ready")["status"] != "True";
    let namespaces: Vec<_> = run.planner.destination_namespaces().collect();
    loop {
        let list = async |namespace: &&str| destination.list(&Query::within(&Kind::POD, namespace)).await;
        let mut pods = try_join_all(namespaces.iter().map(list)).await?.concat();
        pods.retain(is_its_own);
        let late = pods.iter().find(|pod| is_late(pod)).map(|pod| pod.reference(&Kind::POD));
        match (late, Instant::now() < deadline) {
            (None, _) if !pods.is_empty() => return Ok(pods),
            (Some(late), false) => return Err(not_ready(&late, destination.why_unready(&late).await)),
            (None, false) => {
                return Err(not_ready(
                    "the copy",
                    Some("it has no pod; see that its operator runs there".into()),
                ));
            }
            (_, true) => tokio::time::sleep(Duration::from_millis(500)).await,
        }
    }
}

fn not_ready(what: impl std::fmt::Display, cause: Option<String>) -> Failure {
    Failure::permanent(format!(
        "{what} was not ready in time{}; look at it with --keep, raise --timeout, or --allow what it must call",
        cause.map(|words| format!(": {words}")).unwrap_or_default()
    ))
}

/// Gives the pod that it ran in. Its output may hold anything, so none is kept.
async fn check(
    destination: &Cluster,
    pods: &[Object],
    options: &Rehearsal,
    patience: Duration,
) -> Result<String> {
    let is_chosen =
        |pod: &&Object| options.check_pod.iter().all(|(key, value)| pod.label(key) == Some(value));
    let pod = pods.iter().find(is_chosen);
    let pod = pod.ok_or_else(|| {
        Failure::permanent("no pod of the copy has the labels of --check-pod; correct them")
    })?;
    let container = Some(&*options.check_container).filter(|name| !name.is_empty());
    let container = container.unwrap_or(pod.text("/spec/containers/0/name"));
    let (place, command) =
        (pod.reference(&Kind::POD), Vec::from_iter(options.check.iter().map(String::as_str)));
    match destination.exec(&place, container, &command, patience).await {
        Ok(exit) if exit.code == 0 => Ok(pod.name().to_owned()),
        Ok(exit) => Err(Failure::permanent(format!(
            "the check exited with {} in pod {}; to run it by hand, rehearse with --keep",
            exit.code,
            pod.name()
        ))),
        Err(error) => Err(Failure::permanent(format!("the check did not pass: {error}"))),
    }
}
