//! The steps of a cutover, in their order.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::destination::DestinationStart;
use super::downtime::{Downtime, refuse_another_stop};
use super::{images, warm};
use crate::api::{CutoverPhase, Object, ObjectRef};
use crate::handover::{Cutover, Step};
use crate::migration::admission::{self, Admission};
use crate::migration::bridging::Bridges;
use crate::migration::context::RunContext;
use crate::migration::copy::{self, Volumes};
use crate::migration::planning::Recollection;
use crate::migration::rules::Rules;
use crate::migration::status::{CutoverEvent, RunEvent};
use crate::migration::{objects, planning, preflight};
use crate::plan::{Inventory, RunPlan, Wave};
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Cause, Failure, Result, Share};

const PROOF_LASTS: Duration = Duration::from_secs(120);

pub async fn cut_over(admitted: &mut Admission<'_>, rules: &Rules, volumes: &mut Volumes) -> Result<()> {
    let Admission { run, namespaces, turn, .. } = admitted;
    let RunContext { migration, planner, clusters, reporter } = &**run;
    refuse_another_stop(reporter).await?;
    let start =
        DestinationStart::new(migration, reporter, &planner.spec, &planner.namespaces, &clusters.remote);

    // While the source runs.
    let mut bridges = Bridges::default();
    let mut known = prepare(run, namespaces, volumes, &mut bridges, &start).await?;
    let proved = Instant::now();
    warm::warm_up(run, volumes).await?;
    // Either can take hours, in which both clusters change.
    let mut is_stale = proved.elapsed() > PROOF_LASTS;
    while warm::await_go(run, volumes, turn).await? || is_stale {
        is_stale = false;
        let inventory = planning::read_with_needs(clusters, planner).await?;
        known.extend(inventory.items.iter().map(|item| item.target.clone()));
        let workloads = apply_parked(run, volumes, &mut bridges, inventory).await?;
        prove_it_will_run(run, volumes, &workloads).await?;
        warm::catch_up_for_the_stop(run, volumes).await?;
    }
    let workloads = start.workloads().await?;

    // Any failure here brings the source back.
    let (mut driver, recollection) = (start.driver(Cutover::FRESH), Recollection::default());
    let (downtime, before) =
        Downtime::begin(run, rules, volumes, (&recollection, &bridges), &mut driver).await?;
    let hand_over = async |run: &RunContext, reserved: &Share| {
        let rest = send_the_rest(run, volumes, reserved, &recollection, before, known);
        let (targets, ()) = tokio::try_join!(rest, bridges.divert_headless(run))?;
        start.keep_only(&workloads, &targets).await
    };
    downtime.while_stopped(hand_over).await?;

    // The point of no return.
    driver.advance_to(Step::StartDestination).await?;
    turn.give_up();
    start.run(&workloads, &mut driver, volumes.recheck()).await
}

/// Checks, applies the objects parked, and proves that they will run. Gives all of this source's that the
/// destination then has.
async fn prepare(
    run: &RunContext,
    namespaces: &[Object],
    volumes: &mut Volumes,
    bridges: &mut Bridges,
    start: &DestinationStart<'_>,
) -> Result<HashSet<ObjectRef>> {
    let RunContext { planner, clusters, reporter, .. } = run;
    reporter.cutover(CutoverEvent::Entered(CutoverPhase::Preparing));
    let inventory = planning::read_with_needs(clusters, planner).await?;
    // First, so that the checks meet the policies of the real namespaces.
    objects::prepare_namespaces(clusters, planner, namespaces).await?;
    start.await_accounts().await?;
    let plan = planning::plan(clusters, planner, inventory).await?;
    preflight::before_a_cutover(run, &volumes.claims(), &plan).await?;
    start.prepare_marks().await?;
    admission::reserve_destination(run).await?;
    volumes.adopt_originals().await?;

    let orphans = plan.purges.into_iter().map(|orphan| orphan.target);
    let known = plan.inventory.items.iter().map(|item| item.target.clone()).chain(orphans).collect();
    let workloads = apply_parked(run, volumes, bridges, plan.inventory).await?;
    die_if_asked("applied");
    volumes.open().await?;
    volumes.create_claims().await?;
    // The stand-ins come first, so that new volumes are made where the application fits.
    prove_it_will_run(run, volumes, &workloads).await?;
    volumes.bind().await.map(|()| known)
}

/// Also builds the bridges. Gives the workloads.
async fn apply_parked(
    run: &RunContext,
    volumes: &Volumes,
    bridges: &mut Bridges,
    mut inventory: Inventory,
) -> Result<Inventory> {
    let crossings = planning::read_crossings(run, &inventory).await?;
    let items = inventory.items.iter().filter(|item| item.wave == Wave::Workloads).cloned().collect();
    let rebuilt = std::mem::take(&mut inventory.rebuilt);
    // Nothing is deleted for a cutover that may never get to its stop.
    inventory.purge_only(&HashSet::new());
    if run.spec().includes_volumes() {
        // The passes make the claims.
        inventory.items.retain(|item| item.volume.is_none());
    } else {
        copy::account_for_claims(run, volumes, &mut inventory).await?;
    }
    let plan = planning::plan(&run.clusters, &run.planner, inventory).await?;
    apply_all(run, plan).await?;
    bridges.build(run, &crossings).await.map(|()| Inventory { items, rebuilt, ..Inventory::default() })
}

async fn prove_it_will_run(run: &RunContext, volumes: &Volumes, inventory: &Inventory) -> Result<()> {
    let placements = match preflight::place_stand_ins(run, inventory).await {
        // The movers will have gone when the application starts.
        Err(failure) if failure.cause() == Some(Cause::QuotaExceeded) => {
            volumes.dismiss_movers().await?;
            preflight::place_stand_ins(run, inventory).await?
        }
        placements => placements?,
    };
    images::pull(run, inventory, &placements).await
}

/// The final pass, and the objects as they now are. Gives what the application consists of on the destination.
async fn send_the_rest(
    run: &RunContext,
    volumes: &mut Volumes,
    reserved: &Share,
    recollection: &Recollection,
    before: Inventory,
    known: HashSet<ObjectRef>,
) -> Result<HashSet<ObjectRef>> {
    let RunContext { clusters, planner, .. } = run;
    let reading = async {
        tokio::join!(
            planning::read_again(clusters, planner, recollection),
            recollection.check_copies(clusters)
        )
        .0
    };
    let ((), mut inventory) = tokio::try_join!(volumes.final_pass(reserved), reading)?;
    volumes.commit().await?;
    inventory.restore_bare_pods(before);
    copy::account_for_claims(run, volumes, &mut inventory).await?;
    let targets = inventory.items.iter().map(|item| item.target.clone()).collect();
    inventory.purge_only(&known.difference(&targets).map(|lost| lost.kind.id()).collect());
    let plan = planning::plan_recalling(clusters, planner, inventory, Some(recollection)).await?;
    apply_all(run, plan).await.map(|()| targets)
}

/// An application that lacks any of its objects must not be started.
async fn apply_all(run: &RunContext, plan: RunPlan) -> Result<()> {
    let reporter = &run.reporter;
    reporter.tell(RunEvent::Recount);
    objects::execute(run, plan).await?;
    reporter.status().await?.failed_objects().map_or(Ok(()), |reason| Err(Failure::permanent(reason)))
}
