//! API servers: connecting, discovering, reading, writing, watching and reaching into pods.
//!
//! Every call has a deadline and is retried under the one [`RetryPolicy`]. kube's own retries
//! are off, since they would multiply ours.

mod discovery;
mod error;
mod events;
mod exec;
mod kubeconfig;
mod list;
mod objects;
mod pace;
mod port;
mod readiness;
mod spdy;
mod transport;
mod watch;

use std::sync::Arc;
use std::time::Duration;

pub use discovery::{Catalog, Served};
pub use error::ClusterError;
pub use events::Severity;
pub use kubeconfig::{Kubeconfig, Trust};
pub use list::Query;
pub use objects::{Dependents, Persist};
pub use port::PortStream;
use tokio::sync::Notify;
pub use watch::Change;

use crate::config::Config;
use crate::supervision::{Permit, RetryPolicy, Share};

/// A backstop for watches and upgraded connections, just above the watches' own renewal.
const LONGEST_SILENCE: Duration = Duration::from_secs(310);

/// Above any page of objects that etcd can hold.
const LARGEST_ANSWER: usize = 1 << 30;

/// A handle on one API server. Clones share connections.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    /// How messages name it, such as `the destination`.
    name: Arc<str>,
    server: Arc<str>,
    pace: Arc<pace::Pace>,
    largest_answer: usize,
    /// Whom to impersonate.
    user: Option<Arc<str>>,
    /// Whom its events come from.
    component: Arc<str>,
    deadline: Duration,
    policy: RetryPolicy,
    attempts: Attempts,
    /// Signalled by each call that found the server out of reach.
    suspicion: Arc<Notify>,
}

#[derive(Clone)]
enum Attempts {
    One,
    /// Until the policy gives up; each under a permit, if there is a share to take it from.
    Many(Option<Share>),
}

impl Cluster {
    pub fn new(name: &str, mut settings: kube::Config, config: &Config) -> Result<Self, kube::Error> {
        settings.default_retry = false;
        settings.read_timeout = Some(LONGEST_SILENCE);
        Ok(Self {
            server: settings.cluster_url.to_string().into(),
            pace: Arc::new(pace::Pace::new(config.limits.applies)),
            largest_answer: LARGEST_ANSWER,
            client: settings.try_into()?,
            user: None,
            component: "drover".into(),
            name: name.into(),
            deadline: config.timeouts.request,
            policy: config.retry,
            attempts: Attempts::Many(None),
            suspicion: Arc::default(),
        })
    }

    /// For callers whose supervisor does the retrying.
    pub fn once(&self) -> Self {
        Self { attempts: Attempts::One, ..self.clone() }
    }

    /// Takes a permit for each attempt, and holds none while backing off.
    pub fn limited(&self, share: Share) -> Self {
        Self { attempts: Attempts::Many(Some(share)), ..self.clone() }
    }

    /// Gives up after `budget`, if that is sooner.
    pub fn impatient(&self, budget: Duration) -> Self {
        Self { policy: self.policy.with_budget(budget.min(self.policy.give_up_after)), ..self.clone() }
    }

    /// Makes its calls, though not its watches, with another user's rights.
    pub fn as_user(&self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self.clone() }
    }

    pub fn reporting_as(&self, component: &str) -> Self {
        Self { component: component.into(), ..self.clone() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn server(&self) -> &str {
        &self.server
    }

    /// Whether this process runs in one of this cluster's pods.
    pub fn is_around_us(&self) -> bool {
        kube::Config::incluster().is_ok_and(|own| own.cluster_url == *self.server)
    }

    /// Waits until this server, which may have been throttling, has room for another request.
    pub async fn admit(&self) -> Permit {
        self.pace.admit().await
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }
}
