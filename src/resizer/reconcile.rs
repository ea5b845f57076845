//! Takes one step at a time on one claim, until it needs no more.

use std::ops::ControlFlow;
use std::rc::Rc;

use tracing::{Instrument, error, info_span};

use super::attempt::{Attempt, Outcome, Setback};
use super::claim::Claim;
use super::pace::{Pace, Retry};
use super::{Operation, Resizer, expand, modify};
use crate::api::{Kind, Object, ObjectRef};
use crate::controller::{Reconciler, Updates};
use crate::supervision::{Supervisor, faults};

/// The task of one claim. A restart begins with a fresh one.
struct ClaimTask {
    resizer: Rc<Resizer>,
    reference: ObjectRef,
    claim: Claim,
    modifying: Pace<modify::Step>,
    expanding: Pace<expand::Step>,
}

#[derive(Clone)]
enum Step {
    Modify(modify::Step),
    Expand(expand::Step),
}

/// Keeps a claim in the uncertain set no longer than it has a task.
struct Pins<'a>(&'a Resizer, String);

impl Reconciler for Resizer {
    fn needs_reconciling(&self, claim: &Object) -> bool {
        claim.text("/status/phase") == "Bound"
            && (self.next_modification(claim).is_some()
                || self.next_expansion(claim).is_some()
                || (self.driver.expansion.is_some() && expand::is_wanted(claim)))
    }

    async fn reconcile(self: Rc<Self>, mut updates: Updates) {
        let (reference, _pins) = {
            let claim = updates.borrow();
            (claim.reference(&Kind::CLAIM), Pins::restore(&self, &claim))
        };
        let (supervisor, changes) =
            (Supervisor::new("claim", reference.path(), &self.policy().into()), updates.clone());
        let run = async || {
            ClaimTask::new(&self, &changes).run().await;
            Ok(())
        };
        let work = supervisor.run(run).instrument(info_span!("claim", claim = %reference.path()));
        tokio::select! {
            outcome = work => outcome.unwrap_or_else(|failure| error!(%reference, %failure, "given up on")),
            _gone = updates.wait_for(|_| false) => {}
            () = self.stopping.cancelled() => {}
        }
    }
}

impl Resizer {
    fn next_modification(&self, claim: &Object) -> Option<modify::Step> {
        modify::next(claim, self.is_uncertain(claim, Operation::Modify)).filter(|_| self.driver.modifies)
    }

    fn next_expansion(&self, claim: &Object) -> Option<expand::Step> {
        let knowledge = expand::Knowledge {
            expansion: self.driver.expansion?,
            is_uncertain: self.is_uncertain(claim, Operation::Expand),
            was_handed_over: self.handed_over.contains(claim.text("/spec/volumeName")),
        };
        expand::next(claim, knowledge)
    }
}

impl<'a> Pins<'a> {
    /// Whoever left an operation in progress may have left the driver working on it.
    fn restore(resizer: &'a Resizer, claim: &Object) -> Self {
        let in_progress = [
            (Operation::Modify, modify::is_in_progress(claim)),
            (Operation::Expand, expand::is_in_progress(claim)),
        ];
        for (operation, _) in in_progress.into_iter().filter(|(_, is_in_progress)| *is_in_progress) {
            resizer.uncertain.insert((claim.uid().to_owned(), operation));
        }
        Self(resizer, claim.uid().to_owned())
    }
}

impl Drop for Pins<'_> {
    fn drop(&mut self) {
        for operation in [Operation::Modify, Operation::Expand] {
            self.0.uncertain.remove(&(self.1.clone(), operation));
        }
    }
}

impl ClaimTask {
    fn new(resizer: &Rc<Resizer>, updates: &Updates) -> Self {
        Self {
            reference: updates.borrow().reference(&Kind::CLAIM),
            claim: Claim::new(resizer.cluster.clone(), updates.clone()),
            modifying: Pace::new(resizer.policy()),
            expanding: Pace::new(resizer.policy()),
            resizer: resizer.clone(),
        }
    }

    async fn run(mut self) {
        faults::panic_if_asked("claim", &self.reference.name);
        loop {
            let Some((_, step)) = self.due() else {
                if !self.resizer.needs_reconciling(&self.claim.latest()) && !self.claim.is_ahead_of_watch() {
                    return;
                }
                tokio::select! {
                    changed = self.claim.changed() => if changed.is_err() { return },
                    () = self.modifying.elapse(&self.resizer, &self.reference) => {}
                    () = self.expanding.elapse(&self.resizer, &self.reference) => {}
                }
                continue;
            };
            let namespace = self.reference.namespace();
            let _turn = self.resizer.take_turn(namespace, self.is_retry(&step)).await;
            // It may have changed in the queue. Boxed, so that the thousands there stay small.
            if let Some((seen, step)) = self.due()
                && Box::pin(self.take(step, &seen)).await.is_break()
            {
                return;
            }
        }
    }

    /// The next step that need not wait, and the view that it was chosen on.
    fn due(&mut self) -> Option<(Object, Step)> {
        let claim = Some(self.claim.latest()).filter(|claim| self.resizer.needs_reconciling(claim))?;
        let modify = self.resizer.next_modification(&claim).filter(|step| self.modifying.allows(step));
        let expand = self.resizer.next_expansion(&claim).filter(|step| self.expanding.allows(step));
        // If both keep failing, they take turns.
        let steps = [modify.map(Step::Modify), expand.map(Step::Expand)].into_iter().flatten();
        steps.min_by_key(|step| self.is_retry(step)).map(|step| (claim, step))
    }

    fn is_retry(&self, step: &Step) -> bool {
        match step {
            Step::Modify(step) => self.modifying.is_retry(step),
            Step::Expand(step) => self.expanding.is_retry(step),
        }
    }

    async fn take(&mut self, step: Step, seen: &Object) -> ControlFlow<()> {
        let retry = match self.attempt(&step, seen).await {
            Ok(retry) => retry,
            Err(Setback::NotOurs) => return ControlFlow::Break(()),
            Err(Setback::Stale) if self.claim.has_left(seen).await => return ControlFlow::Continue(()),
            Err(Setback::Stale) => Some(Retry::SOON),
            Err(Setback::Failed(failure)) => {
                let reason = if matches!(step, Step::Modify(_)) { modify::FAILED } else { expand::FAILED };
                self.resizer.events.warn(seen, reason, failure.to_string());
                Some(Retry::Soon(failure.retry_after().unwrap_or_default()))
            }
        };
        match step {
            Step::Modify(step) => self.modifying.record(step, retry),
            Step::Expand(step) => self.expanding.record(step, retry),
        }
        ControlFlow::Continue(())
    }

    async fn attempt(&mut self, step: &Step, seen: &Object) -> Outcome {
        let resizer = &*self.resizer;
        let volume = resizer.cluster.get(&Kind::VOLUME.named(seen.text("/spec/volumeName"))).await?;
        let is_ours =
            |volume: &Object| resizer.drives(volume) && volume.text("/spec/claimRef/uid") == seen.uid();
        let volume = &volume.filter(is_ours).ok_or(Setback::NotOurs)?;
        let attempt = Attempt { resizer, claim: &mut self.claim, seen, volume };
        match step {
            Step::Modify(step) => modify::take(attempt, step).await,
            Step::Expand(step) => expand::take(attempt, step).await,
        }
    }
}
