//! A cutover: copy while the source runs, stop it, send the rest, and start the destination.
//!
//! Invariants:
//! - The source is stopped only while the [`Decision`] is `Stopping`, and the destination is
//!   started only once it is `Switched`, which is for good.
//! - Whatever interrupts a run that is `Stopping`, the source is brought back before anything else.

mod brief_stop;
mod decision;
mod destination;
mod source;

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::time::{sleep, timeout};

pub use self::brief_stop::copy_with_a_brief_stop;
pub use self::decision::{Decision, aftermath, has_switched, settle};
use self::destination::Handover;
pub use self::destination::{STARTED_AGAIN, resume};
use self::source::Source;
use super::inventory::Inventory;
use super::ledger::{Fact, Ledger};
use super::preflight;
use super::run::Run;
use super::volume::{Driver, Passes, Puller};
use crate::api::{CutoverPhase, CutoverStatus, Kind, Object, ObjectRef, Stage, WAIT_FOR_GO};
use crate::plan::Item;
use crate::supervision::Failure;
use crate::supervision::faults::die_if_asked;

/// What is left is small when a pass sends no more than this.
const SMALL: u64 = 8 << 20;
const MOST_WARM_PASSES: u32 = 10;
/// An interrupted cutover is tried once more. Beyond that, each try would only be more downtime.
const MOST_STOPS: u32 = 2;

struct Cutover<'a, D> {
    run: &'a Rc<Run>,
    driver: &'a D,
    passes: Passes<'a>,
}

pub async fn carry_out(run: &Rc<Run>, driver: &impl Driver) -> Result<(), Failure> {
    let cutover = Cutover::new(run, driver).await?;
    let Cutover { passes, .. } = &cutover;
    let handover =
        Handover::new(&run.subject, &run.reporter, run.spec(), &run.planner.namespaces, &run.destination);

    let puller = cutover.prepare(&handover).await?;
    cutover.warm_up().await?;
    if passes.meanwhile(puller.pull_beside(driver.volumes())).await? {
        cutover.warm_up().await?;
    }
    if !has_go(&run.subject.last_seen()) {
        run.give_up_turn();
        cutover.keep_warm().await?;
        passes.meanwhile(run.take_turn_again()).await;
        run.reporter.tell(Fact::Entered(Stage::Volumes));
        cutover.warm_up().await?;
    }

    // Of two cutovers of one application, the second must find the first's mark.
    let stopping = run.subject.shared.stops.take(run.planner.namespaces.iter().cloned().collect());
    let stopping = passes.meanwhile(stopping).await;
    let reserved = passes.reserve().await;
    let inventory = run.read_with_needs().await?;
    run.refuse_a_stale_source().await?;
    preflight::again(run, driver, &inventory).await?;
    let namespaces = &run.planner.namespaces;
    let (source, board) = tokio::try_join!(Source::new(run, &inventory, namespaces), handover.switchboard())?;
    let limit = cutover.begin_downtime(namespaces).await?;
    let hand_over = async {
        let targets = cutover.hand_over_data(&source, inventory).await?;
        tokio::try_join!(source.confirm_stopped(), handover.keep_only(&board, &targets))
    };
    timeout(limit, hand_over).await.map_err(|_| source.overran(limit))??;
    drop(reserved);

    run.reporter.commit(phase(CutoverPhase::Switching)).await?;
    die_if_asked("copied");
    Decision::Switched.take(&run.subject).await?;
    die_if_asked("switched");
    run.give_up_turn();
    // No mover writes any more, and one that is slow to go must not keep the application down.
    let (started, cleared) = tokio::join!(handover.start(&board, &source.rebuilt), passes.clear());
    drop(stopping);
    started.and(cleared)?;
    driver.follow_up().await
}

impl<'a, D: Driver> Cutover<'a, D> {
    async fn new(run: &'a Rc<Run>, driver: &'a D) -> Result<Self, Failure> {
        if run.reporter.consult(Ledger::cutover).await?.stops >= MOST_STOPS {
            return Err(Failure::permanent(
                "it was interrupted each time that the source was stopped; find out why, and run it again",
            ));
        }
        Ok(Self { run, driver, passes: Passes::new(run, driver.volumes()) })
    }

    /// Checks, applies the objects parked, and pulls their images.
    async fn prepare(&self, handover: &Handover<'_>) -> Result<Puller<'a>, Failure> {
        let run = self.run;
        run.reporter.tell(phase(CutoverPhase::Preparing));
        let mut inventory = run.read_with_needs().await?;
        // First, so that the checks meet the policies of the real namespaces.
        run.prepare_namespaces().await?;
        handover.await_accounts().await?;
        preflight::full(run, self.driver, &inventory).await?;
        self.passes.adopt_originals().await?;
        handover.prepare_marks().await?;

        let puller = Puller::new(run, &inventory);
        self.driver.rewrite_early(&mut inventory).await?;
        self.converge(inventory).await?;
        die_if_asked("applied");
        self.passes.prepare().await?;
        puller.pull().await.map(|()| puller)
    }

    /// Repeats passes until what is left is small, or stops shrinking.
    async fn warm_up(&self) -> Result<(), Failure> {
        self.run.reporter.tell(phase(CutoverPhase::Warming));
        let mut earlier = u64::MAX;
        for _ in 0..MOST_WARM_PASSES {
            let sent = self.warm_pass().await?;
            if sent <= SMALL || sent > earlier / 10 * 8 {
                break;
            }
            earlier = sent;
        }
        Ok(())
    }

    async fn warm_pass(&self) -> Result<u64, Failure> {
        let sent = self.passes.warm().await?;
        self.run.reporter.tell(record(|status| status.warm_passes = status.warm_passes.saturating_add(1)));
        die_if_asked("warm");
        Ok(sent)
    }

    async fn keep_warm(&self) -> Result<(), Failure> {
        let Run { subject, reporter, .. } = &**self.run;
        let how = format!("drover proceed {} -n {}", subject.reference.name, subject.namespace());
        reporter.tell(phase(CutoverPhase::WaitingForGo));
        reporter.tell(Fact::Waiting(format!("the copy is warm, and waiting for `{how}`")));
        loop {
            tokio::select! {
                () = subject.becomes(has_go) => return Ok(()),
                () = self.passes.meanwhile(sleep(self.run.config().cutover.warm_interval)) => {}
            }
            self.warm_pass().await?;
        }
    }

    /// Runs the rules, and records what will have to be undone. Gives how long the source may be down.
    async fn begin_downtime(&self, namespaces: &BTreeSet<String>) -> Result<Duration, Failure> {
        let (run, namespaces) = (self.run, namespaces.iter().cloned().collect());
        run.rules.around(async {}).await?.post_rule?;
        die_if_asked("quiesced");
        run.hurry();
        let begin = record(|status| {
            (status.phase, status.namespaces) = (CutoverPhase::Stopping, namespaces);
            (status.stops, status.stop_timestamp) = (status.stops + 1, Some(MicroTime(Timestamp::now())));
        });
        run.reporter.commit(begin).await?;
        Decision::Stopping.take(&run.subject).await?;
        Ok(run.spec().cutover_options.downtime_limit().unwrap_or(run.config().cutover.downtime_limit))
    }

    /// Stops the source, and makes the final pass. `before` is what it had while it still ran.
    /// Gives what the application consists of on the destination.
    async fn hand_over_data(
        &self,
        source: &Source,
        before: Inventory,
    ) -> Result<HashSet<ObjectRef>, Failure> {
        let run = self.run;
        source.stop().await?;
        die_if_asked("stopped");
        run.reporter.tell(phase(CutoverPhase::FinalPass));
        let final_pass = async {
            let ((), mut inventory) = tokio::try_join!(self.passes.last(), run.read_with_needs())?;
            self.passes.commit().await?;
            restore_bare_pods(&mut inventory, before);
            self.driver.rewrite(&mut inventory).await?;
            let targets = inventory.items.iter().map(|item| item.target.clone()).collect();
            self.converge(inventory).await.map(|()| targets)
        };
        tokio::select! {
            outcome = final_pass => outcome,
            failure = source.revival() => Err(failure),
        }
    }

    /// An application that lacks any of its objects must not be started.
    async fn converge(&self, inventory: Inventory) -> Result<(), Failure> {
        let reporter = &self.run.reporter;
        reporter.tell(Fact::Recount);
        self.run.converge(inventory).await?;
        reporter
            .consult(Ledger::failed_objects)
            .await?
            .map_or(Ok(()), |reason| Err(Failure::permanent(reason)))
    }
}

/// Stopping a bare Pod has left only its holder at the source, so it is carried as it last ran.
fn restore_bare_pods(inventory: &mut Inventory, before: Inventory) {
    let pods: Vec<Item> = before.items.into_iter().filter(|item| item.source.kind.is(&Kind::POD)).collect();
    let holders: HashSet<_> =
        inventory.items.iter().filter(|item| !item.is_held()).map(|item| item.target.clone()).collect();
    for pod in pods.into_iter().filter(|pod| holders.contains(&pod.target)) {
        inventory.items.retain(|item| item.target != pod.target);
        inventory.omissions.retain(|omission| omission.source != pod.source);
        inventory.items.push(pod);
    }
}

fn has_go(migration: &Object) -> bool {
    migration.at(WAIT_FOR_GO) != true
}

fn record(edit: impl FnOnce(&mut CutoverStatus) + Send + 'static) -> Fact {
    Fact::Cutover(Box::new(edit))
}

fn phase(phase: CutoverPhase) -> Fact {
    record(move |status| status.phase = phase)
}
