//! One command of a rule, in one container. Its output is never read: it may hold secrets.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use crate::api::{HeldContainer, Kind, Object, ObjectRef, RuleAction, names};
use crate::cluster::ClusterError;
use crate::migration::context::Shared;
use crate::supervision::{Failure, Result};

pub const WAIT_CMD: &str = "${WAIT_CMD}";
const SCRIPT: &str = include_str!("task.sh");
/// How long a command that fails is tried again, as Stork does.
const RETRY_FOR: Duration = Duration::from_secs(60);
/// How long a released command may take to end before the post rule goes ahead without it.
const WIND_DOWN: Duration = Duration::from_secs(20);

pub struct Task {
    shared: Rc<Shared>,
    pub place: HeldContainer,
    /// Empty for a task that is known only from a status.
    pub pod_uid: String,
    /// The last command may never have reached the container.
    was_undelivered: Cell<bool>,
}

impl Task {
    pub fn new(shared: &Rc<Shared>, pod: &Object, container: &str) -> Self {
        let default = pod.annotation("kubectl.kubernetes.io/default-container");
        let default = default.unwrap_or(pod.text("/spec/containers/0/name"));
        let place = HeldContainer {
            namespace: pod.namespace().unwrap_or_default().to_owned(),
            pod: pod.name().to_owned(),
            container: if container.is_empty() { default } else { container }.to_owned(),
            task: names::digest(&[pod.uid(), &Timestamp::now().to_string()]),
        };
        Self { pod_uid: pod.uid().to_owned(), ..Self::at(shared, place) }
    }

    pub fn at(shared: &Rc<Shared>, place: HeldContainer) -> Self {
        Self { shared: shared.clone(), place, pod_uid: String::new(), was_undelivered: Cell::new(false) }
    }

    /// Returns once a foreground command has succeeded, or a background one is holding.
    pub async fn run(&self, action: &RuleAction) -> Result<()> {
        let rules = &self.shared.config().rules;
        self.retrying(async || {
            let wait = self.script("prepare", &rules.max_hold.as_secs().to_string(), WIND_DOWN).await?;
            match (wait.as_str(), action.background) {
                ("", false) => return self.attach(&action.value).await,
                ("", true) => return Err(self.failure("${WAIT_CMD} needs a writable /tmp or /dev/shm")),
                _ => {}
            }
            let command = action.value.replace(WAIT_CMD, &wait);
            match (self.script("start", &command, rules.command_timeout).await?.as_str(), action.background) {
                ("holding", true) | ("0", false) => Ok(()),
                ("0", true) => Err(self.failure("the command ended without waiting at ${WAIT_CMD}")),
                (status, _) => Err(self.exited(status.parse().unwrap_or(-1))),
            }
        })
        .await
    }

    /// For a command that leaves nothing to undo.
    pub async fn run_attached(&self, command: &str) -> Result<()> {
        self.retrying(async || self.attach(command).await).await
    }

    /// Ends the hold, and says what went wrong with it if it had not lasted.
    pub async fn release(&self) -> Result<Option<Failure>> {
        // The name comes from the status, and is about to be part of a path.
        if !names::is_label(&self.place.task) {
            return Ok(None);
        }
        let fate = RefCell::new(String::new());
        let released = self.retrying(async || {
            fate.replace(self.script("release", &WIND_DOWN.as_secs().to_string(), 2 * WIND_DOWN).await?);
            Ok(())
        });
        let problem = match (released.await, fate.take().as_str()) {
            (Err(failure), _) if failure.is_transient() => return Err(failure),
            (Err(failure), _) => return Ok(Some(failure)),
            (_, "held") => return Ok(None),
            (_, "expired") => "the hold ended by itself before the data had been read; raise rules.max_hold",
            (_, "failed") => "the holding command failed, so the application may not have been held",
            _ => "the hold was lost before the data had been read, perhaps to a restart; run again",
        };
        Ok(Some(self.failure(problem)))
    }

    /// A pod that has gone needs no command. The error is transient only if the cluster is at fault.
    async fn retrying(&self, attempt: impl AsyncFn() -> Result<()>) -> Result<()> {
        let mut backoff = self.shared.settings.retries.within(RETRY_FOR).backoff();
        loop {
            let Err(failure) = attempt().await else { return Ok(()) };
            let pod = self.shared.source.briefly().get(&self.pod()).await?;
            let Some(pod) = pod.filter(|pod| pod.text("/status/phase") == "Running") else { return Ok(()) };
            match failure.retry_after().and_then(|at_least| backoff.next(at_least)) {
                Some(delay) => tokio::time::sleep(delay).await,
                None if self.was_undelivered.get() && self.is_alive_in(&pod) => return Err(failure),
                None if failure.is_transient() => {
                    return Err(Failure::permanent(format!("{failure} ({})", backoff.account())));
                }
                None => return Err(failure),
            }
        }
    }

    fn is_alive_in(&self, pod: &Object) -> bool {
        let mut containers = pod.items("/status/containerStatuses").iter();
        !pod.is_terminating()
            && containers
                .any(|one| one["name"] == *self.place.container && one["state"]["running"].is_object())
    }

    async fn attach(&self, command: &str) -> Result<()> {
        self.exec(&["sh", "-c", command], self.shared.config().rules.command_timeout).await.map(drop)
    }

    async fn script(&self, verb: &str, argument: &str, patience: Duration) -> Result<String> {
        self.exec(&["sh", "-c", SCRIPT, "drover", verb, &self.place.task, argument], patience).await
    }

    async fn exec(&self, command: &[&str], patience: Duration) -> Result<String> {
        let exit =
            self.shared.source.once().exec(&self.pod(), &self.place.container, command, patience).await;
        self.was_undelivered.set(exit.as_ref().is_err_and(ClusterError::is_undelivered));
        let exit = exit?;
        if exit.code == 0 { Ok(exit.output.trim().to_owned()) } else { Err(self.exited(exit.code)) }
    }

    fn pod(&self) -> ObjectRef {
        Kind::POD.at(&self.place.namespace, &self.place.pod)
    }

    fn exited(&self, status: i32) -> Failure {
        Failure::transient(self.failure(&format!("the command ended with status {status}")))
    }

    fn failure(&self, problem: &str) -> Failure {
        Failure::permanent(format!("in container {} of {}, {problem}", self.place.container, self.pod()))
    }
}
