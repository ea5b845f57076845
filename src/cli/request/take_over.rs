//! Cleaning up after a `--local` run, should its own process have gone.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::local::LocalFlags;
use crate::api::{MigrationStatus, keys};
use crate::cli::connection::Flags;
use crate::cli::output::{plain, remark};
use crate::cli::run::Run;
use crate::daemon::Foreground;
use crate::migration::Local;
use crate::pairing::Connection;

/// The record may be forged, so beyond its own namespace this acts only in those of `also`.
pub async fn take_over(
    run: Run,
    connection: &Flags,
    also: &[String],
    to_kubeconfig: Option<PathBuf>,
) -> anyhow::Result<Run> {
    let (own, status) = (run.cluster.default_namespace(), run.migration.parse::<MigrationStatus>("status")?);
    let namespaces: BTreeSet<_> = also.iter().cloned().chain([own.to_owned()]).collect();
    let held = status.rules.held.into_iter().map(|place| place.namespace);
    let stopped = status.cutover.unwrap_or_default().namespaces;
    let touched = stopped.into_iter().chain(status.rules.post_rule_due).chain(held);
    let others = Vec::from_iter(&touched.collect::<BTreeSet<_>>() - &namespaces).join(",");
    if !others.is_empty() {
        return Ok(run.if_abandoned(format!(
            "its record says that it stopped or held applications in other namespaces; to clean up there with \
             your rights, add --also {}",
            plain(&others)
        )));
    }

    let to =
        run.migration.annotation(keys::DESTINATION_CONTEXT).filter(|to| !to.is_empty()).map(str::to_owned);
    let flags = LocalFlags { to, to_kubeconfig, ..Default::default() };
    let settings = flags.settings(own)?;
    let is_the_same = |found: &Connection| {
        Some(found.cluster.server()) == run.migration.annotation(keys::DESTINATION_SERVER)
    };
    let destination = flags.connect(connection, &settings).await;
    let destination =
        destination.inspect_err(|error| remark!("warning: {}", plain(&error.root_cause().to_string())));
    let destination = destination.ok().filter(is_the_same);
    let source = connection.connect_for_long("the source", &settings).await?;
    Ok(run.carried_out_by(Foreground::new(source, settings, Local { destination, namespaces })))
}
