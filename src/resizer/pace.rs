//! When an operation on a claim may next be tried.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::Resizer;
use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::Query;
use crate::plan::{pods, select};
use crate::supervision::{Backoff, Retries, RetryPolicy};

/// What to wait for before taking the same step again.
#[derive(Clone, Debug, PartialEq)]
pub enum Retry {
    /// A back-off, added to this.
    Soon(Duration),
    /// The longest back-off, since only a change of circumstances can help.
    Slowly,
    /// The longest back-off, or the appearance of this class.
    WithClass(String),
    /// A back-off, and then the last pod's leaving the claim.
    OnceUnused,
}

impl Retry {
    pub const SOON: Self = Self::Soon(Duration::ZERO);
}

/// A wait holds only for the step that earned it, so a changed spec is acted on at once.
pub struct Pace<Step> {
    policy: RetryPolicy,
    last: Option<Step>,
    backoff: Backoff,
    wait: Option<(Retry, Instant)>,
}

impl<Step: PartialEq> Pace<Step> {
    pub fn new(policy: RetryPolicy) -> Self {
        Self { policy, last: None, backoff: Retries::from(policy).backoff(), wait: None }
    }

    pub fn is_retry(&self, step: &Step) -> bool {
        self.last.as_ref() == Some(step)
    }

    pub fn allows(&self, step: &Step) -> bool {
        self.wait.is_none() || !self.is_retry(step)
    }

    pub fn record(&mut self, step: Step, retry: Option<Retry>) {
        if retry.is_none() || !self.is_retry(&step) {
            *self = Self::new(self.policy);
        }
        let Some(retry) = retry else { return };
        let delay = match retry {
            Retry::Soon(at_least) => self.backoff.next(at_least.min(self.policy.max_delay)),
            Retry::OnceUnused => self.backoff.next(Duration::ZERO),
            Retry::Slowly | Retry::WithClass(_) => None,
        };
        self.last = Some(step);
        self.wait = Some((retry, Instant::now() + delay.unwrap_or(self.policy.max_delay)));
    }

    /// Never resolves if nothing is being waited for.
    pub async fn elapse(&mut self, resizer: &Resizer, claim: &ObjectRef) {
        match &self.wait {
            None => std::future::pending().await,
            Some((Retry::Soon(_) | Retry::Slowly, due)) => sleep_until(*due).await,
            Some((Retry::WithClass(name), due)) => {
                let appearance = resizer.classes.appearance(name, &resizer.driver.name);
                let _ = tokio::time::timeout_at(*due, appearance).await;
            }
            Some((Retry::OnceUnused, due)) => {
                sleep_until(*due).await;
                Box::pin(await_release(resizer, claim)).await;
            }
        }
        self.wait = None;
    }
}

/// If pods cannot be read, the driver is asked instead.
async fn await_release(resizer: &Resizer, claim: &ObjectRef) {
    let query = Query::within(&Kind::POD, claim.namespace());
    let mounts = |pod: &Object| {
        !pod.text("/spec/nodeName").is_empty()
            && !select::is_finished(&Kind::POD, pod)
            && pods::uses_claim(pod, &claim.name)
    };
    let is_unused = |pods: &[Object]| !pods.iter().any(mounts);
    let patience = resizer.settings.resync_period;
    while resizer
        .cluster
        .wait_until_all(&query, patience, is_unused)
        .await
        .is_ok_and(|pods| !is_unused(&pods))
    {}
}
