//! Accounts for what the source has beside the objects that a run has entries for.

use std::collections::BTreeMap;

use futures::future::join_all;

use super::context::Preflight;
use crate::api::Kind;
use crate::cluster::Query;
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::plan::left_behind::{self, Tally};
use crate::plan::select;
use crate::supervision::Result;

pub async fn report_left_behind(checks: &Preflight<'_>) -> Result<()> {
    let mut tally = checks.inventory.left_behind.clone();
    // A schedule would list the same every few minutes.
    if !checks.run.planner.keeps_a_standby {
        count_unread_kinds(checks, &mut tally).await?;
    }
    checks.run.reporter.tell(RunEvent::Preflight(PreflightEvent::LeftBehind(tally.entries())));
    Ok(())
}

async fn count_unread_kinds(checks: &Preflight<'_>, tally: &mut Tally) -> Result<()> {
    let source = checks.clusters.source().once();
    let reason_for = |kind: &Kind| match left_behind::staying(kind.id()) {
        Some(staying) => (!staying.uncounted).then_some(staying.reason.as_str()),
        None if select::wants_kind(kind, checks.spec) || kind.is(&Kind::CLAIM) => None,
        None => checks.spec.includes_resources().then_some(left_behind::EXCLUDED),
    };
    let is_counted =
        |group: &str| left_behind::staying((group, "*")).is_some_and(|staying| !staying.uncounted);
    let apart = checks.clusters.source().discover(is_counted).await?;
    let served =
        checks.clusters.served_by_source.kinds().chain(apart.kinds()).filter(|served| served.namespaced);
    let kinds: BTreeMap<_, _> =
        served.filter_map(|served| Some((served.preferred(), reason_for(served.preferred())?))).collect();
    for namespace in &checks.run.planner.namespaces {
        let list = async |kind: &Kind| {
            source.list_as(&Query::within(kind, namespace), |one| Some(one.reference(kind))).await
        };
        // What is only counted is no reason to stop.
        for object in join_all(kinds.keys().copied().map(list)).await.into_iter().flatten().flatten() {
            tally.count(&object, kinds[&object.kind]);
        }
    }
    Ok(())
}
