//! Follows a [`Cutover`]: records its decisions, puts its requests to the marks, and leaves the other
//! steps to its caller.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::Instant;

use crate::activation::refused;
use crate::api::{Author, CutoverPhase, Mark, MigrationSpec, Object, Record, Stage, keys};
use crate::cluster::Cluster;
use crate::handover::{Cutover, Decision, Epochs, Refusal, Request, Side, Step};
use crate::migration::admission::ask_past_ended_runs;
use crate::migration::context::MigrationContext;
use crate::migration::status::{CutoverEvent, Reporter, RunEvent};
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Failure, Result};

/// A holder that is deleted changes nothing that a watch of the mark would see.
const RECHECK: Duration = Duration::from_secs(5);

pub struct Driver<'a> {
    migration: &'a MigrationContext,
    reporter: &'a Reporter,
    spec: &'a MigrationSpec,
    /// A rollback needs none.
    destination: Option<&'a Cluster>,
    cutover: Cutover,
    /// By source namespace: of its mark, and of the destination's.
    epochs: BTreeMap<String, [u64; 2]>,
}

pub fn has_switched(migration: &Object) -> bool {
    Decision::of(migration) == Decision::Switched
}

impl<'a> Driver<'a> {
    pub fn new(
        migration: &'a MigrationContext,
        reporter: &'a Reporter,
        spec: &'a MigrationSpec,
        cutover: Cutover,
        namespaces: impl IntoIterator<Item = &'a String>,
    ) -> Self {
        let epochs = namespaces.into_iter().map(|namespace| (namespace.clone(), [0; 2])).collect();
        Self { migration, reporter, spec, destination: None, cutover, epochs }
    }

    pub fn toward(self, destination: &'a Cluster) -> Self {
        Self { destination: Some(destination), ..self }
    }

    pub fn decision(&self) -> Decision {
        self.cutover.decision()
    }

    pub fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.epochs.keys()
    }

    pub fn epoch_of_destination(&self, namespace: &str) -> u64 {
        self.epochs[namespace][1]
    }

    /// Gives the next step that is the caller's. `None` at the end, or where it would need a destination.
    pub async fn advance(&mut self) -> Result<Option<Step>> {
        while let Some(step) = self.cutover.next() {
            match step {
                Step::Record(decision) => self.record(decision).await?,
                Step::Ask(Side::Destination, _) if self.destination.is_none() => break,
                Step::Ask(side, request) => {
                    self.ask_all(side, request).await?;
                    self.cutover.note(step);
                }
                work => {
                    self.cutover.note(work);
                    return Ok(Some(work));
                }
            }
        }
        Ok(None)
    }

    /// Succeeds only if the caller may now take this step.
    pub async fn advance_to(&mut self, wanted: Step) -> Result<()> {
        match self.advance().await? {
            Some(step) if step == wanted => Ok(()),
            _ => Err(Failure::transient(Refusal::Withdrawn)),
        }
    }

    /// What one side's mark would say of this run.
    pub fn record_for(&self, side: Side, namespace: &str) -> Record {
        let record = match side {
            Side::Source => {
                let pair = format!("pair {}", self.spec.cluster_pair);
                let record =
                    Record::new(self.migration.author(), self.spec.destination_namespace(namespace), &pair);
                let context =
                    self.migration.last_seen().annotation(keys::DESTINATION_CONTEXT).map(str::to_owned);
                Record { other_context: context.unwrap_or_default(), ..record }
            }
            Side::Destination => Record::new(self.migration.author(), namespace, "the source"),
        };
        Record { selectors: self.spec.selectors.clone(), ..record }
    }

    async fn record(&mut self, decision: Decision) -> Result<()> {
        let MigrationContext { store, uid, .. } = self.migration;
        if decision == Decision::Switched {
            self.reporter.commit(RunEvent::Cutover(CutoverEvent::Entered(CutoverPhase::Switching))).await?;
            die_if_asked("copied");
        }
        let propose = |stored: &mut Object| {
            if stored.uid() == uid {
                decision.propose(stored);
            }
            Ok::<_, Failure>(())
        };
        let stored = store.modify(propose).await?.filter(|stored| stored.uid() == uid);
        // A Migration that is being deleted goes no further.
        let stored = stored.filter(|stored| !(stored.is_terminating() && decision.goes_forward()));
        // If somebody has stripped the finalizer, what was last seen is all that there is.
        let last_seen = has_switched(&self.migration.last_seen()) && !decision.goes_forward();
        let stored = stored.as_ref().map(Decision::of).or(last_seen.then_some(Decision::Switched));
        self.cutover.learn(decision, stored).map_err(Failure::transient)?;
        if decision == Decision::Switched {
            die_if_asked("switched");
        }
        Ok(())
    }

    async fn ask_all(&mut self, side: Side, request: Request) -> Result<()> {
        let mut marks = Vec::new();
        if request == Request::Hold {
            // In order, so that two runs cannot each wait for the other.
            for namespace in self.epochs.keys() {
                marks.push(self.hold(namespace).await?);
            }
        } else {
            let ask = async |namespace: &String| {
                self.ask_one(side, request, namespace).await?.map_err(|refusal| refused(namespace, refusal))
            };
            marks = try_join_all(self.epochs.keys().map(ask)).await?;
        }
        self.epochs.values_mut().zip(marks).for_each(|(epochs, mark)| epochs[side as usize] = mark.epoch);
        Ok(())
    }

    /// `namespace` is the source's, whichever side is asked.
    pub async fn ask_one(
        &self,
        side: Side,
        request: Request,
        namespace: &str,
    ) -> Result<Result<Mark, Refusal>> {
        let (cluster, name) = match self.destination.filter(|_| side == Side::Destination) {
            Some(destination) => (destination, self.spec.destination_namespace(namespace)),
            None => (&self.migration.shared.source, namespace),
        };
        let seen = Epochs::facing(side, self.epochs[namespace]);
        let source = &self.migration.shared.source;
        ask_past_ended_runs(source, cluster, name, request, &self.record_for(side, namespace), seen).await
    }

    /// Waits for another holder for as long as a cutover may take.
    async fn hold(&self, namespace: &str) -> Result<Mark> {
        let deadline = Instant::now() + self.migration.shared.config().cutover.downtime_limit;
        loop {
            match self.ask_one(Side::Source, Request::Hold, namespace).await? {
                Ok(mark) => return Ok(mark),
                Err(Refusal::Held(holder)) if Instant::now() < deadline => {
                    self.await_release(namespace, &holder).await?
                }
                Err(refusal) => return Err(refused(namespace, refusal)),
            }
        }
    }

    async fn await_release(&self, namespace: &str, holder: &Author) -> Result<()> {
        let is_released = |mark: Option<&Object>| {
            !mark.is_some_and(|mark| Mark::of(mark).is_ok_and(|it| it.is_held_by(&holder.uid)))
        };
        let mark = Mark::place(namespace);
        let released = self.migration.shared.source.wait_until(&mark, RECHECK, is_released);
        self.reporter
            .waiting_for(|| format!("{}, which is stopping {namespace}", holder.name), released)
            .await?;
        self.reporter.tell(RunEvent::Entered(Stage::Volumes));
        Ok(())
    }
}
