//! API servers: connecting, discovering, reading, writing, watching and reaching into pods.
//!
//! Every call has a deadline and is retried under the one policy. kube's own retries
//! are off, since they would multiply ours.

mod discovery;
mod error;
mod events;
mod exec;
mod exposure;
mod index;
mod kubeconfig;
mod list;
mod objects;
mod pace;
mod port;
mod pulls;
mod readiness;
mod renewal;
mod skim;
mod spdy;
mod transport;
mod watch;
pub mod wording;

use std::sync::Arc;
use std::time::Duration;

pub use discovery::{Catalog, Served};
pub use error::ClusterError;
pub use events::Severity;
pub use kubeconfig::{Kubeconfig, Trust};
pub use list::Query;
pub use objects::{Dependents, Persist};
pub use port::PortStream;
pub use pulls::FailedPull;
use tokio::sync::Notify;
pub use watch::Change;

use crate::config::Settings;
use crate::supervision::{Permit, Retries, Share};

/// A backstop for watches and upgraded connections, just above the watches' own renewal.
const LONGEST_SILENCE: Duration = Duration::from_secs(310);

/// Above any page of objects that etcd can hold.
const LARGEST_ANSWER: usize = 1 << 30;

/// How long a server may fail to answer before it counts as down.
const OUTAGE: Duration = Duration::from_secs(2);

pub type Warnings = Arc<parking_lot::Mutex<Vec<String>>>;

/// A handle on one API server. Clones share connections.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    /// How messages name it, such as `the destination`.
    name: Arc<str>,
    server: Arc<str>,
    /// How metrics name it.
    side: &'static str,
    pace: Arc<pace::Pace>,
    /// Whether `limits.requests_per_second` holds for its calls.
    is_in_bulk: bool,
    catalog: Arc<index::Remembered>,
    largest_answer: usize,
    /// Whom to impersonate.
    user: Option<Arc<str>>,
    /// Where the server's warnings go, if a field that it does not know is only one of those.
    warnings: Option<Warnings>,
    /// Whom its events come from.
    component: Arc<str>,
    settings: Settings,
    policy: Retries,
    attempts: Attempts,
    /// Signalled by each call that found the server out of reach.
    suspicion: Arc<Notify>,
}

#[derive(Clone)]
enum Attempts {
    One,
    /// Enough to ride out a stray fault. What outlasts them is left to the caller's supervisor.
    Few,
    /// Until the policy gives up; each under a permit, if there is a share to take it from.
    Many(Option<Share>),
}

impl Cluster {
    pub fn new(name: &str, access: kube::Config, settings: &Settings) -> Result<Self, kube::Error> {
        Ok(Self {
            server: access.cluster_url.to_string().into(),
            side: "source",
            warnings: None,
            pace: Arc::new(pace::Pace::new(settings)),
            is_in_bulk: false,
            catalog: Arc::default(),
            largest_answer: LARGEST_ANSWER,
            client: client(access)?,
            user: None,
            component: "drover".into(),
            name: name.into(),
            settings: settings.clone(),
            policy: settings.retries.clone(),
            attempts: Attempts::Many(None),
            suspicion: Arc::default(),
        })
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn into_destination(self) -> Self {
        Self { side: "destination", ..self }
    }

    /// For callers whose supervisor does the retrying.
    pub fn once(&self) -> Self {
        Self { attempts: Attempts::One, ..self.clone() }
    }

    /// For callers whose supervisor does the retrying, but at the cost of much work done again.
    pub fn briefly(&self) -> Self {
        Self { attempts: Attempts::Few, ..self.impatient(OUTAGE) }
    }

    /// Takes a permit for each attempt, and holds none while backing off.
    pub fn limited(&self, share: Share) -> Self {
        Self { attempts: Attempts::Many(Some(share)), ..self.in_bulk() }
    }

    /// For reading and applying objects by the thousand. No Lease or status waits behind those.
    pub fn in_bulk(&self) -> Self {
        Self { is_in_bulk: true, ..self.clone() }
    }

    /// Gives up after `budget`, if that is sooner.
    pub fn impatient(&self, budget: Duration) -> Self {
        Self { policy: self.policy.within(budget), ..self.clone() }
    }

    /// Makes its calls, though not its watches, with another user's rights.
    pub fn lenient(&self, warnings: &Warnings) -> Self {
        Self { warnings: Some(warnings.clone()), ..self.clone() }
    }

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

    /// The name of this process's pod, if that is in this namespace of this cluster.
    pub fn own_pod(&self, namespace: &str) -> Option<String> {
        let own = kube::Config::incluster().ok()?;
        let is_here = own.cluster_url == *self.server && own.default_namespace == namespace;
        is_here.then(|| rustix::system::uname().nodename().to_string_lossy().into_owned())
    }

    /// Waits until this server has room for another request, and only then takes a permit of `share`,
    /// so that no other server's work waits for this one.
    pub async fn admit(&self, share: &Share) -> [Permit; 2] {
        [self.pace.admit(share).await, share.acquire().await]
    }

    /// Whether a login plugin gave it a certificate that has run out.
    pub fn has_expired(&self) -> bool {
        self.client.valid_until().is_some_and(|end| end <= jiff::Timestamp::now())
    }

    pub fn default_namespace(&self) -> &str {
        self.client.default_namespace()
    }

    fn deadline(&self) -> Duration {
        self.settings.now().timeouts.request
    }
}

fn client(mut access: kube::Config) -> Result<kube::Client, kube::Error> {
    access.default_retry = false;
    access.read_timeout = Some(LONGEST_SILENCE);
    access.try_into()
}
