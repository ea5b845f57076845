//! Where each group of a plan stands.

use super::events::show_events;
use crate::api::{GroupStatus, PlanStatus};
use crate::cli::connection::Flags;
use crate::cli::findings::table;
use crate::cli::output::{Format, plain, say};
use crate::cli::waves::{ABANDONED, find, is_abandoned, summarise};

pub async fn describe(connection: &Flags, name: &str, format: Format) -> anyhow::Result<()> {
    let (cluster, store, mut plan) = find(connection, name).await?;
    plan.remove("/metadata/managedFields");
    if let Some(document) = format.render(&plan)? {
        say(document);
        return Ok(());
    }
    let status: PlanStatus = plan.parse("status")?;
    say(plain(&format!("{} is {}", store.reference, status.headline())));
    if is_abandoned(&cluster, &store, &plan).await {
        say(format_args!("But {ABANDONED}."));
    } else if plan.at("/status").is_null() {
        say("No daemon has taken it up; check that one is running, and its watch_selector.");
    }
    say("");
    let row =
        |wave: &str, GroupStatus { name, state, migration, downtime_seconds, reason, .. }: &GroupStatus| {
            let downtime = downtime_seconds.map(|seconds| format!("{seconds:.1}s")).unwrap_or_default();
            [wave, name, &format!("{state:?}"), &downtime, migration, reason].map(plain).to_vec()
        };
    let rows = status.waves.iter().flat_map(|wave| wave.groups.iter().map(|group| row(&wave.name, group)));
    table(&["WAVE", "GROUP", "STATE", "DOWNTIME", "MIGRATION", "REASON"], rows.collect());
    summarise(&cluster, &store, &status).await?;
    show_events(&cluster, &plan, |_| true).await;
    Ok(())
}
