//! `drover activate` and `drover deactivate`: start and park the applications of a namespace.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{bail, ensure};

use super::connection::Flags;
use super::output::{plain, remark, say};
use crate::activation::{Report, Workloads};
use crate::api::{ClusterPairStatus, Kind, Mark, Object, PairState};
use crate::cluster::{Cluster, Query};
use crate::config::Config;
use crate::handover::Overrides;
use crate::pairing::Pairing;
use crate::standby::note_activation;
use crate::supervision::Result;

/// Somebody is waiting at a terminal.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  drover activate -n shop --context new --source-context old")]
pub struct StartArgs {
    /// The other side's context, in which to see that it has stopped; by default, a pair that leads there is used
    #[arg(long, value_name = "CONTEXT")]
    source_context: Option<String>,

    /// Start even if the other side runs, or cannot be seen
    #[arg(long)]
    skip_source: bool,

    /// Start even on a copy that is torn or not complete, a disk that the source may still be using, or a side that
    /// was cut over
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Example:\n  drover deactivate -n shop --context new")]
pub struct ParkArgs {
    /// Also park what no migration put there, such as the source's own applications
    #[arg(long)]
    all: bool,
}

pub async fn start(args: StartArgs, connection: &Flags) -> anyhow::Result<()> {
    let source = match &args.source_context {
        Some(context) => Some(connection.with_context(context).connect().await?),
        None => None,
    };
    let overrides = Overrides { force: args.force, skip_source: args.skip_source };
    let activate = async |cluster: &Cluster, workloads: &Workloads| {
        workloads
            .activate(overrides, source.as_ref(), async |mark| paired(connection, cluster, mark).await)
            .await
    };
    switch(connection, true, activate).await
}

pub async fn park(args: ParkArgs, connection: &Flags) -> anyhow::Result<()> {
    switch(connection, false, async |_, workloads| workloads.deactivate(args.all).await).await
}

/// The cluster that a local cutover went to, those that this namespace's pairs lead to, and then the administrator's.
async fn paired(connection: &Flags, cluster: &Cluster, mark: &Mark) -> Vec<Cluster> {
    let mut config = Config::default();
    // With no admin namespace every pair is vetted as a tenant's, so none can run a plugin on this machine.
    let admin_namespace = std::mem::take(&mut config.admin_namespace);
    let (pairing, mut clusters) = (Pairing::new(cluster, &config.into()), Vec::new());
    if !mark.record.other_context.is_empty() {
        clusters.extend(connection.with_context(&mark.record.other_context).connect().await);
    }
    let is_ready = |pair: &Object| {
        pair.parse("status")
            .is_ok_and(|status: ClusterPairStatus| status.scheduler_status == PairState::Ready)
    };
    for namespace in [cluster.default_namespace(), &admin_namespace] {
        let mut pairs =
            cluster.list(&Query::within(&Kind::CLUSTER_PAIR, namespace)).await.unwrap_or_default();
        pairs.sort_by_key(|pair| (!is_ready(pair), pair.created()));
        for pair in pairs {
            let connection = pairing.connect(&pair, Duration::ZERO).await;
            clusters.extend(connection.map(|connection| connection.cluster.impatient(PATIENCE)));
        }
    }
    clusters
}

async fn switch(
    connection: &Flags,
    starts: bool,
    work: impl AsyncFnOnce(&Cluster, &Workloads) -> Result<()>,
) -> anyhow::Result<()> {
    let cluster = connection.connect().await?;
    let namespace = cluster.default_namespace();
    if let Ok(None) = cluster.once().get(&Kind::NAMESPACE.named(namespace)).await {
        bail!("namespace {namespace} does not exist on {}; check -n and --context", cluster.name());
    }
    let verb = if starts { "Started" } else { "Parked" };
    let (changed, failed) = (Cell::new(0), Cell::new(0));
    let report = |report| match report {
        Report::Changed(object) => {
            changed.update(|count| count + 1);
            say(format_args!("{verb} {object}"));
        }
        Report::Warning(warning) => remark!("warning: {}", plain(&warning)),
        Report::Failed(object, failure) => {
            failed.update(|count| count + 1);
            remark!("error: {object}: {}", plain(&failure.to_string()));
        }
    };
    work(&cluster, &Workloads::new(&cluster, namespace, &report).await?).await?;
    let failed = failed.get();
    ensure!(failed == 0, "{failed} of the objects in {namespace} could not be {}", verb.to_lowercase());
    if let Err(error) = note_activation(&cluster, namespace, starts).await {
        remark!("warning: its schedule was not told: {}", plain(&error.to_string()));
    }
    if changed.get() == 0 {
        say(format_args!("Nothing in {namespace} needed to be {}", verb.to_lowercase()));
    }
    Ok(())
}
