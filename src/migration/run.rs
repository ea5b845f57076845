//! What the steps of one admitted run share: its plan, its clusters and its permits.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;

use super::actor::Reporter;
use super::admission::{Turn, take_turn};
use super::destination::Destination;
use super::ledger::{Fact, Outcome};
use super::lifecycle::Subject;
use super::rules::Rules;
use crate::activation::Switchboard;
use crate::api::{MigrationSpec, Object, ObjectRef, names};
use crate::apply::Applier;
use crate::cluster::{Catalog, Cluster};
use crate::config::Config;
use crate::plan::Planner;
use crate::supervision::{Permits, Share};

pub struct Run {
    pub subject: Rc<Subject>,
    pub reporter: Reporter,
    pub planner: Rc<Planner>,
    pub destination: Destination,
    pub rules: Rules,
    /// The source namespaces, as they were read.
    pub namespaces: Vec<Object>,
    pub served_here: Rc<Catalog>,
    pub served_there: Catalog,
    /// Under `spec.bandwidthLimit`, volumes take turns at the whole of it.
    pub link: Option<Share>,
    /// Names what this attempt stages, which must not be committed with an earlier one's.
    pub round: String,
    applies: RefCell<Share>,
    turn: RefCell<Option<Turn>>,
}

/// What admission found out.
pub struct Found {
    pub planner: Planner,
    pub destination: Destination,
    pub rules: Rules,
    pub namespaces: Vec<Object>,
    pub served_here: Catalog,
    pub served_there: Catalog,
}

impl Run {
    pub fn new(subject: &Rc<Subject>, reporter: &Reporter, found: Found, turn: Turn) -> Self {
        let Found { planner, destination, rules, namespaces, served_here, served_there } = found;
        Self {
            subject: subject.clone(),
            reporter: reporter.clone(),
            link: planner.spec.bytes_per_second().map(|_| Permits::new(1).share(&subject.uid)),
            planner: Rc::new(planner),
            applies: subject.shared.settings.pools.applies.share(&subject.uid).into(),
            turn: Some(turn).into(),
            round: names::digest(&[&subject.uid, &Timestamp::now().to_string()]),
            destination,
            rules,
            namespaces,
            served_here: served_here.into(),
            served_there,
        }
    }

    /// A run that waits for a person, or for an application, keeps no other from its turn.
    pub fn give_up_turn(&self) {
        self.turn.take();
    }

    pub async fn take_turn_again(&self) {
        self.turn.replace(Some(take_turn(&self.subject, &self.reporter, &self.destination).await));
    }

    /// From now on its requests go ahead of other runs', since an application is down.
    pub fn hurry(&self) {
        self.applies.replace_with(|share| share.clone().urgent());
    }

    /// Undoes [`Self::hurry`].
    pub fn relax(&self) {
        self.applies.replace(self.subject.shared.settings.pools.applies.share(&self.subject.uid));
    }

    pub fn spec(&self) -> &MigrationSpec {
        &self.planner.spec
    }

    pub fn config(&self) -> Arc<Config> {
        self.subject.shared.config()
    }

    /// The most bytes a second for a pass that keeps no application waiting.
    pub fn bandwidth(&self, config: &Config) -> Option<u64> {
        self.spec().bytes_per_second().into_iter().chain(config.limits.volume_bytes_per_second()).min()
    }

    /// This run's share of `limits.volumes`.
    pub fn volume_permits(&self) -> Share {
        let Subject { shared, uid, .. } = &*self.subject;
        shared.settings.pools.volumes.share(uid).toward(self.destination.cluster.server())
    }

    /// The source, within this run's share of `limits.applies`.
    pub fn here(&self) -> Cluster {
        self.subject.shared.source.limited(self.applies.borrow().clone())
    }

    /// The destination, with the credentials for objects of this namespace or of none, and
    /// within this run's share of `limits.applies`.
    pub fn there(&self, namespace: Option<&str>) -> Cluster {
        let destination = &self.destination;
        let cluster = if namespace.is_some() { &destination.cluster } else { destination.cluster_wide() };
        cluster.limited(self.applies_there())
    }

    /// Reads of the source do not count as the destination's, or a stalled one would hold them up too.
    fn applies_there(&self) -> Share {
        self.applies.borrow().clone().toward(self.destination.cluster.server())
    }

    /// For the source, which `here` must be.
    pub fn switchboard<'a>(&self, here: &'a Cluster) -> Switchboard<'a> {
        Switchboard::knowing(here, self.planner.registry.clone(), self.served_here.clone())
    }

    pub fn applier(&self, target: &ObjectRef) -> Applier {
        Applier {
            cluster: self.there(target.namespace.as_deref()),
            judge: self.planner.clone(),
            permits: self.applies_there(),
            policy: self.subject.shared.settings.retries.clone(),
        }
    }

    /// Reports on an object that was not among those planned.
    pub fn report_unplanned(&self, object: ObjectRef, outcome: Outcome) {
        self.reporter.tell(Fact::Planned(1));
        self.reporter.tell(Fact::Resource(object, outcome));
    }
}
