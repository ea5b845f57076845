//! `drover activate` and `drover deactivate`: start and park the applications of a namespace.

use std::cell::Cell;

use anyhow::{bail, ensure};

use super::connection::Flags;
use super::output::{plain, remark, say};
use crate::activation::{Report, StartOptions, Workloads};
use crate::api::Kind;
use crate::standby::note_activation;
use crate::supervision::Result;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  drover activate -n shop --context new")]
pub struct StartArgs {
    /// The source's context, in which to check that no pod still mounts a reattached claim
    #[arg(long, value_name = "CONTEXT")]
    source_context: Option<String>,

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
    let options = StartOptions { source: source.as_ref(), force: args.force };
    switch(connection, true, async |workloads| workloads.activate(&options).await).await
}

pub async fn park(args: ParkArgs, connection: &Flags) -> anyhow::Result<()> {
    switch(connection, false, async |workloads| workloads.deactivate(args.all).await).await
}

async fn switch(
    connection: &Flags,
    starts: bool,
    work: impl AsyncFnOnce(&Workloads) -> Result<()>,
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
    work(&Workloads::new(&cluster, namespace, &report).await?).await?;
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
