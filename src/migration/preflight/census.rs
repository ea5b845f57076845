//! Accounts for what the source has beside the objects that a run has entries for.

use std::collections::BTreeMap;

use futures::future::join_all;

use crate::api::Kind;
use crate::cluster::Query;
use crate::migration::context::RunContext;
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::plan::left_behind::{self, Tally};
use crate::plan::{Inventory, select};
use crate::supervision::Result;

pub async fn report_left_behind(run: &RunContext, inventory: &Inventory) -> Result<()> {
    let mut tally = inventory.left_behind.clone();
    // A schedule would list the same every few minutes.
    if !run.planner.keeps_a_standby {
        count_unread_kinds(run, &mut tally).await?;
    }
    run.reporter.tell(RunEvent::Preflight(PreflightEvent::LeftBehind(tally.entries())));
    Ok(())
}

async fn count_unread_kinds(run: &RunContext, tally: &mut Tally) -> Result<()> {
    let source = run.clusters.source().once();
    let reason_for = |kind: &Kind| match left_behind::staying(kind.id()) {
        Some(staying) => (!staying.uncounted).then_some(staying.reason.as_str()),
        None if select::wants_kind(kind, run.spec()) || kind.is(&Kind::CLAIM) => None,
        None => run.spec().includes_resources().then_some(left_behind::EXCLUDED),
    };
    let is_counted =
        |group: &str| left_behind::staying((group, "*")).is_some_and(|staying| !staying.uncounted);
    let apart = run.clusters.source().discover(is_counted).await?;
    let served =
        run.clusters.served_by_source.kinds().chain(apart.kinds()).filter(|served| served.namespaced);
    let kinds: BTreeMap<_, _> =
        served.filter_map(|served| Some((served.preferred(), reason_for(served.preferred())?))).collect();
    for namespace in &run.planner.namespaces {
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
