//! `drover unbridge`: removes bridges, and gives their Services back.

use std::time::Duration;

use anyhow::bail;

use super::connection::Flags;
use super::others::other_clusters;
use super::output::{plain, say};
use crate::api::Kind;
use crate::bridge::End;
use crate::cluster::Cluster;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  drover unbridge db -n shop --to new")]
pub struct Args {
    /// The bridged Services
    #[arg(value_name = "SERVICE", required_unless_present = "all", conflicts_with = "all")]
    services: Vec<String>,

    /// Every bridge of the namespace
    #[arg(long)]
    all: bool,

    /// The context of the other cluster; by default, a pair that leads there is used
    #[arg(long, value_name = "CONTEXT")]
    to: Option<String>,

    /// How long a bridge must have carried nothing
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    idle: Duration,

    /// Remove it even if it is in use, or its other end cannot be found
    #[arg(long)]
    force: bool,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let cluster = connection.connect().await?;
    let namespace = cluster.default_namespace();
    let mut ends = End::within(&cluster, namespace).await?;
    ends.retain(|end| args.all || args.services.contains(&end.record.service));
    if let Some(unknown) =
        args.services.iter().find(|name| ends.iter().all(|end| end.record.service != **name))
    {
        bail!(
            "{} has no bridge on {}; see `drover get bridges -A`",
            Kind::SERVICE.at(namespace, unknown),
            cluster.name()
        );
    }
    let others = match &args.to {
        Some(context) => vec![connection.with_context(context).connect().await?],
        None if ends.is_empty() => Vec::new(),
        None => {
            let contexts: Vec<_> =
                ends.iter().filter_map(|end| end.record.other_side.context.as_deref()).collect();
            other_clusters(connection, &cluster, &contexts).await
        }
    };

    // All are checked before any is removed.
    let mut bridges = Vec::new();
    for end in ends {
        let mut both = match find_other(&end, &others).await {
            Ok(other) => vec![other],
            Err(_) if args.force => Vec::new(),
            Err(cause) => bail!(
                "the other end of the bridge of {} was not found: {cause}; name its cluster with --to, or pass \
                 --force to remove only this end",
                end.service()
            ),
        };
        both.push((end, &cluster));
        both.sort_by_key(|(end, _)| end.settings.role);
        if !args.force {
            check_unused(&both, args.idle).await?;
        }
        bridges.push(both);
    }
    for (end, cluster) in bridges.iter().flatten() {
        end.remove(cluster).await?;
        say(format_args!("Removed the {:?} of {} on {}", end.settings.role, end.service(), cluster.name()));
    }
    if bridges.is_empty() {
        say(format_args!("There are no bridges in {namespace}"));
    }
    Ok(())
}

async fn find_other<'c>(end: &End, clusters: &'c [Cluster]) -> Result<(End, &'c Cluster), String> {
    let mut cause = "no pair leads to another cluster".to_owned();
    for cluster in clusters {
        cause = match end.other(cluster).await {
            Ok(Some(other)) => return Ok((other, cluster)),
            Ok(None) => format!("{} does not have it", cluster.name()),
            Err(error) => error.to_string(),
        };
    }
    Err(cause)
}

async fn check_unused(ends: &[(End, &Cluster)], idle: Duration) -> anyhow::Result<()> {
    for (end, cluster) in ends {
        if let Some(cause) = end.sign_of_use(cluster, idle).await {
            bail!(
                "the bridge of {} was not removed, since {}; let its callers move or stop, or pass --force",
                end.service(),
                plain(&cause)
            );
        }
    }
    Ok(())
}
