//! `drover activate` and `drover deactivate`: start and park the applications of a namespace.

use std::cell::Cell;

use anyhow::{bail, ensure};

use super::connection::Flags;
use super::others::other_clusters;
use super::output::{plain, remark, say};
use crate::activation::{Report, Workloads};
use crate::api::Kind;
use crate::cluster::Cluster;
use crate::handover::Overrides;
use crate::standby::note_activation;
use crate::supervision::Result;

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
            .activate(overrides, source.as_ref(), async |mark| {
                other_clusters(connection, cluster, &[&mark.record.other_context]).await
            })
            .await
    };
    switch(connection, true, activate).await
}

pub async fn park(args: ParkArgs, connection: &Flags) -> anyhow::Result<()> {
    switch(connection, false, async |_, workloads| workloads.deactivate(args.all).await).await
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
