//! Runs work to its result, starting it afresh after each panic or transient failure.
//!
//! Dropping a future stops its work at once, so children never outlive their parent.

use std::any::Any;
use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;

use futures::FutureExt;
use tracing::{error, warn};

use super::lineage::Lineage;
use super::tree::{Activity, Node};
use super::{Backoff, Cause, Failure, Result, Retries};
use crate::telemetry::TOTALS;

/// Supervises one actor or task, and is its place in the tree that the page shows.
#[derive(Clone)]
pub struct Supervisor {
    /// What the page and the metrics call it.
    role: &'static str,
    name: Rc<str>,
    node: Rc<Node>,
    policy: Retries,
}

/// The failures of one piece of work, for a caller that writes its own loop.
pub struct Restarts<'a> {
    supervisor: &'a Supervisor,
    backoff: Backoff,
    progress: u64,
}

impl Supervisor {
    pub fn new(role: &'static str, name: impl Display, policy: &Retries) -> Self {
        let name = name.to_string();
        Self { role, name: name.as_str().into(), node: Node::new(role, name).into(), policy: policy.clone() }
    }

    /// One whose retries never run out.
    pub fn forever(&self) -> Self {
        Self { policy: self.policy.forever(), ..self.clone() }
    }

    /// `work` must be safe to start again from any point. The error is always permanent: nobody
    /// above should retry what was given up here.
    pub async fn run<T>(&self, mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        let mut restarts = self.restarts();
        loop {
            match self.attempt(work()).await {
                Ok(output) => return Ok(output),
                Err(failure) => restarts.back_off(failure, 0).await?,
            }
        }
    }

    /// As [`Self::run`], for work that nobody waits on. A permanent failure goes to the log.
    pub async fn sustain<T>(self, work: impl AsyncFnMut() -> Result<T>) -> Option<T> {
        let report =
            |failure: &Failure| error!(actor = self.role, name = %self.name, %failure, "stopped for good");
        self.forever().run(work).await.inspect_err(report).ok()
    }

    /// Turns a panic into a transient failure.
    pub fn attempt<T>(&self, work: impl Future<Output = Result<T>>) -> impl Future<Output = Result<T>> {
        self.node.enter(Activity::Working);
        // Boxed at once, or each level of the tree would double the size of the futures above it.
        let work = AssertUnwindSafe(Lineage::below(self.node.id).scope(Box::pin(work)));
        work.catch_unwind().map(|outcome| {
            self.node.enter(Activity::Idle);
            outcome.unwrap_or_else(|payload| Err(panicked(payload)))
        })
    }

    pub async fn awaiting<P>(&self, permit: impl Future<Output = P>) -> P {
        self.node.enter(Activity::AwaitingPermit);
        permit.await
    }

    pub fn restarts(&self) -> Restarts<'_> {
        Restarts { supervisor: self, backoff: self.policy.backoff(), progress: 0 }
    }
}

impl Restarts<'_> {
    /// Returns when it is time for another attempt, or fails for good. Hold no permit meanwhile.
    ///
    /// Each rise in `progress` renews the retry budget, so that a long job survives any number of
    /// faults and a stuck one does not.
    pub async fn back_off(&mut self, failure: Failure, progress: u64) -> Result<()> {
        let Supervisor { role, node, policy, .. } = self.supervisor;
        let Some(at_least) = failure.retry_after() else { return Err(failure) };
        if progress > self.progress {
            (self.backoff, self.progress) = (policy.backoff(), progress);
        }
        let Some(delay) = self.backoff.next(at_least) else {
            return Err(Failure::permanent(format!("{failure} ({})", self.backoff.account())));
        };
        warn!(cause = %failure, ?delay, "restarting after a back-off");
        let cause = if failure.cause() == Some(Cause::Panic) { "panic" } else { "failure" };
        TOTALS.actor_restarts.get_or_create(&[("actor", role), ("cause", cause)]).inc();
        node.enter(Activity::BackingOff(failure.to_string()));
        tokio::time::sleep(delay).await;
        Ok(())
    }
}

fn panicked(payload: Box<dyn Any + Send>) -> Failure {
    let cause = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    let cause = cause.unwrap_or_default();
    error!(cause, "actor panicked");
    Failure::transient(format!("Drover panicked, which is a bug: {cause}")).caused_by(Cause::Panic)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::time::{Instant, sleep};

    use super::super::retry::tests::POLICY;
    use super::*;

    #[derive(Clone, Copy)]
    enum Attempt {
        Succeeds,
        Panics,
        Fails,
        FailsAfterProgress,
        IsRefused,
    }
    use Attempt::*;

    /// Makes each attempt in turn, and then repeats the last.
    async fn supervise(attempts: &[Attempt]) -> Result<()> {
        let supervisor = Supervisor::new("test", "", &POLICY.into());
        let (mut restarts, mut progress) = (supervisor.restarts(), 0);
        for attempt in attempts.iter().chain(attempts.last().into_iter().cycle()) {
            let work = async {
                match attempt {
                    Succeeds => return Ok(()),
                    Panics => panic!("out of bounds"),
                    Fails => {}
                    FailsAfterProgress => {
                        (progress, ()) = (progress + 1, sleep(Duration::from_secs(50)).await)
                    }
                    IsRefused => return Err(Failure::permanent("no")),
                }
                Err(Failure::transient("timed out"))
            };
            let Err(failure) = supervisor.attempt(work).await else { break };
            restarts.back_off(failure, progress).await?;
        }
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_restarts_that_work_after_a_backoff() {
        let start = Instant::now();
        assert_eq!(
            tokio::join!(supervise(&[Panics, Fails, Succeeds]), supervise(&[Succeeds])),
            (Ok(()), Ok(()))
        );
        assert!(start.elapsed() >= POLICY.first_delay);
    }

    #[tokio::test(start_paused = true)]
    async fn endless_panics_become_a_permanent_failure() {
        let failure = supervise(&[Panics]).await.unwrap_err();
        assert!(!failure.is_transient());
        assert!(failure.to_string().contains("out of bounds (gave up after"), "{failure}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_permanent_failure_is_not_retried() {
        assert_eq!(supervise(&[IsRefused, Succeeds]).await, Err(Failure::permanent("no")));
    }

    #[tokio::test(start_paused = true)]
    async fn progress_renews_the_budget() {
        assert_eq!(supervise(&[[FailsAfterProgress; 10].as_slice(), &[Succeeds]].concat()).await, Ok(()));
    }
}
