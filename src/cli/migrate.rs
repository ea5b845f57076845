//! `drover migrate`: creates a Migration, and follows it to its end.

use anyhow::{bail, ensure};
use serde_json::Value;

use super::connection::Flags;
use super::output::{plain, say};
use super::request::{self, Request};
use crate::api::{Consistency, Gravity, Kind, MigrationStatus, Object, State};
use crate::cluster::Cluster;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  drover migrate shop --pair new -n shop --storage-class gp2=fast --cutover"
)]
pub struct Args {
    #[command(flatten)]
    request: Request,

    /// The Migration's name; by default, made from the pair's and the time
    #[arg(long)]
    name: Option<String>,

    /// Return once the Migration is created
    #[arg(long)]
    no_wait: bool,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let cluster = connection.connect().await?;
    let created = args.request.submit(&cluster, args.name, Value::Null).await?;
    say(format_args!("Created {}", created.reference(&Kind::MIGRATION)));
    if args.no_wait { Ok(()) } else { see_out(&cluster, &created).await }
}

pub async fn see_out(cluster: &Cluster, migration: &Object) -> anyhow::Result<()> {
    let (name, namespace) = (migration.name(), cluster.default_namespace());
    tokio::select! {
        status = request::follow(cluster, migration) => conclude(&status?, migration.at("/spec/startApplications") == true),
        _ = tokio::signal::ctrl_c() => {
            bail!("no longer following; the run goes on, and `kubectl delete migration {name} -n {namespace}` cancels it")
        }
    }
}

fn conclude(status: &MigrationStatus, is_started: bool) -> anyhow::Result<()> {
    if let Some(plan) = &status.plan {
        let found = plan.findings.iter().filter(|finding| finding.severity != Gravity::Unchecked);
        super::plan::show_findings(&found.cloned().collect::<Vec<_>>());
    }
    super::progress::summarise(status);
    if is_started
        && status.volumes.iter().flatten().any(|volume| volume.consistency == Some(Consistency::Live))
    {
        eprintln!("warning: a Live copy was started, and its files may be from different moments");
    }
    ensure!(status.status == State::Successful, "{}: {}", status.status, plain(&status.reason));
    Ok(())
}
