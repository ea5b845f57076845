//! Runs an actor to its result, building a fresh one after each panic or transient failure.
//!
//! Dropping the future from [`supervise`] stops the actor at once, without going through its
//! mailbox. A parent keeps those futures in its own context, so children never outlive it.

use std::any::Any;
use std::fmt::Display;

use actix::prelude::*;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, debug, error, warn};

use super::lineage::Lineage;
use super::tree::{Activity, Post};
use super::{Failure, Retries};
use crate::telemetry::TOTALS;

const PANICKED: &str = "Drover panicked, which is a bug";

/// An actor with one job, which must be safe to start again from any point.
pub trait Worker: Actor<Context = Context<Self>> {
    /// What the page and the metrics call it.
    const ROLE: &'static str;

    type Output: 'static;

    fn work(&mut self, context: &mut Context<Self>)
    -> ResponseActFuture<Self, Result<Self::Output, Failure>>;
}

/// What outlives a worker, and builds the next one.
pub trait Blueprint {
    type Worker: Worker;

    /// May wait, for a permit say. Whatever the worker owns is released before each back-off.
    async fn build(&mut self) -> Self::Worker;

    /// A high-water mark of work done. Each rise renews the retry budget, so that a long job
    /// survives any number of faults and a stuck one does not.
    fn progress(&self) -> u64 {
        0
    }

    /// Called before each back-off.
    async fn retrying(&mut self, _failure: &Failure) {}
}

/// The blueprint of a worker that takes nothing, and so can simply be cloned.
pub struct Clones<W>(pub W);

impl<W: Worker + Clone> Blueprint for Clones<W> {
    type Worker = W;

    async fn build(&mut self) -> W {
        self.0.clone()
    }
}

/// As [`supervise`], for an actor that nobody waits on: its retries never run out, and a permanent
/// failure goes to the log.
pub async fn sustain<B: Blueprint>(
    name: impl Display,
    blueprint: B,
    policy: &Retries,
) -> Option<<B::Worker as Worker>::Output> {
    let report = |failure: &Failure| error!(actor = B::Worker::ROLE, %name, %failure, "stopped for good");
    supervise(&name, blueprint, policy.forever()).await.inspect_err(report).ok()
}

/// The error is always permanent: nobody above should retry what was given up here.
pub async fn supervise<B: Blueprint>(
    name: impl ToString,
    mut blueprint: B,
    policy: Retries,
) -> Result<<B::Worker as Worker>::Output, Failure> {
    let (mut backoff, mut progress) = (policy.backoff(), blueprint.progress());
    let post = Post::new(B::Worker::ROLE, name.to_string());
    loop {
        let worker = blueprint.build().await;
        post.enter(Activity::Working);
        let failure = match run(worker, Lineage::below(post.0)).await {
            Ok(output) => return Ok(output),
            Err(failure) => failure,
        };
        let Some(at_least) = failure.retry_after() else { return Err(failure) };
        if blueprint.progress() > progress {
            (backoff, progress) = (policy.backoff(), blueprint.progress());
        }
        let Some(delay) = backoff.next(at_least) else {
            return Err(Failure::permanent(format!("{failure} ({})", backoff.account())));
        };
        warn!(cause = %failure, ?delay, "restarting after a back-off");
        let cause = if failure.to_string().starts_with(PANICKED) { "panic" } else { "failure" };
        TOTALS.actor_restarts.get_or_create(&[("actor", B::Worker::ROLE), ("cause", cause)]).inc();
        post.enter(Activity::BackingOff(failure.to_string()));
        blueprint.retrying(&failure).await;
        tokio::time::sleep(delay).await;
        post.enter(Activity::AwaitingPermit);
    }
}

async fn run<W: Worker>(mut worker: W, lineage: Lineage) -> Result<W::Output, Failure> {
    let (report, outcome) = oneshot::channel();
    let life = async move {
        let mut context = Context::new();
        let work = worker.work(&mut context).map(|result, _, context: &mut Context<W>| {
            if report.send(result).is_err() {
                debug!("finished after its supervisor had gone");
            }
            context.stop();
        });
        context.spawn(work);
        context.into_future(worker).await;
    };
    if let Err(exit) = AbortOnDropHandle::new(actix::spawn(lineage.scope(life).in_current_span())).await {
        let cause = exit.try_into_panic().map_or_else(|exit| exit.to_string(), describe_panic);
        error!(cause, "actor panicked");
        return Err(Failure::transient(format!("{PANICKED}: {cause}")));
    }
    outcome.await.unwrap_or_else(|_| Err(Failure::transient("the actor stopped before it had finished")))
}

fn describe_panic(payload: Box<dyn Any + Send>) -> String {
    let literal = || payload.downcast_ref::<&str>().map(|text| (*text).to_owned());
    payload.downcast_ref::<String>().cloned().or_else(literal).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::collections::VecDeque;
    use std::rc::Rc;
    use std::time::Duration;

    use tokio::time::{Instant, sleep, timeout};

    use super::super::retry::tests::POLICY;
    use super::*;

    #[derive(Clone, Copy)]
    enum Act {
        Succeed,
        Panic,
        Stumble,
        StumbleForward,
        Refuse,
        Hang,
    }

    struct Actress(Act, Rc<Cell<u64>>);

    /// Plays each act in turn, and then repeats the last.
    struct Script(VecDeque<Act>, Rc<Cell<u64>>);

    impl Actor for Actress {
        type Context = Context<Self>;
    }

    impl Worker for Actress {
        const ROLE: &'static str = "test";
        type Output = ();

        fn work(&mut self, _: &mut Context<Self>) -> ResponseActFuture<Self, Result<(), Failure>> {
            let (act, progress) = (self.0, self.1.clone());
            Box::pin(fut::wrap_future(async move {
                match act {
                    Act::Succeed => return Ok(()),
                    Act::Panic => panic!("forgot her lines"),
                    Act::Stumble => {}
                    Act::StumbleForward => {
                        sleep(Duration::from_secs(50)).await;
                        progress.set(progress.get() + 1);
                    }
                    Act::Refuse => return Err(Failure::permanent("no")),
                    Act::Hang => std::future::pending().await,
                }
                Err(Failure::transient("stumbled"))
            }))
        }
    }

    impl Blueprint for Script {
        type Worker = Actress;

        async fn build(&mut self) -> Actress {
            let act = if self.0.len() > 1 { self.0.pop_front().unwrap() } else { self.0[0] };
            Actress(act, self.1.clone())
        }

        fn progress(&self) -> u64 {
            self.1.get()
        }
    }

    async fn play(acts: &[Act]) -> Result<(), Failure> {
        supervise("test", Script(acts.iter().copied().collect(), Rc::default()), POLICY.into()).await
    }

    fn on_paused_clock(test: impl Future<Output = ()>) {
        System::new().block_on(async {
            tokio::time::pause();
            test.await;
        });
    }

    #[test]
    fn a_panic_restarts_that_actor_after_a_backoff() {
        on_paused_clock(async {
            let start = Instant::now();
            let acts = (play(&[Act::Panic, Act::Stumble, Act::Succeed]), play(&[Act::Succeed]));
            assert_eq!(tokio::join!(acts.0, acts.1), (Ok(()), Ok(())));
            assert!(start.elapsed() >= POLICY.first_delay);
        });
    }

    #[test]
    fn endless_panics_become_a_permanent_failure() {
        on_paused_clock(async {
            let failure = play(&[Act::Panic]).await.unwrap_err();
            assert!(!failure.is_transient());
            assert!(failure.to_string().contains("forgot her lines (gave up after"), "{failure}");
        });
    }

    #[test]
    fn a_permanent_failure_is_not_retried() {
        on_paused_clock(async {
            assert_eq!(play(&[Act::Refuse, Act::Succeed]).await, Err(Failure::permanent("no")));
        });
    }

    #[test]
    fn progress_renews_the_budget() {
        on_paused_clock(async {
            let acts = [[Act::StumbleForward; 10].as_slice(), &[Act::Succeed]].concat();
            assert_eq!(play(&acts).await, Ok(()));
        });
    }

    #[test]
    fn dropping_the_supervisor_stops_the_actor() {
        on_paused_clock(async {
            let witness = Rc::new(Cell::new(0));
            let hanging = supervise("test", Script([Act::Hang].into(), witness.clone()), POLICY.into());
            assert!(timeout(Duration::from_secs(1), hanging).await.is_err());
            sleep(Duration::from_secs(1)).await;
            assert_eq!(Rc::strong_count(&witness), 1);
        });
    }
}
