//! One Migration: where it is stored, how it changes, and what it has authority over.

use std::rc::Rc;
use std::time::Duration;

use tokio_util::task::TaskTracker;
use tracing::warn;

use super::shared::Shared;
use super::store::Store;
use crate::api::{Author, Kind, MigrationSpec, Object, ObjectRef, keys, names};
use crate::cluster::Severity;
use crate::controller::Updates;
use crate::supervision::Result;

pub struct MigrationContext {
    pub shared: Rc<Shared>,
    pub reference: ObjectRef,
    pub uid: String,
    pub store: Store,
    /// Requests that create movers or stop the source. They outlive a cancelled run, and its clean-up waits for them.
    pub creations: TaskTracker,
    pub updates: Updates,
}

impl MigrationContext {
    pub fn new(shared: &Rc<Shared>, updates: Updates) -> Self {
        let (reference, uid) =
            (updates.borrow().reference(&Kind::MIGRATION), updates.borrow().uid().to_owned());
        let store = Store::new(&shared.source, reference.clone(), shared.local.is_some());
        Self { shared: shared.clone(), reference, uid, store, creations: TaskTracker::new(), updates }
    }

    /// Never resolves if the Migration goes first.
    pub async fn becomes(&self, holds: impl Fn(&Object) -> bool) {
        if self.updates.clone().wait_for(holds).await.is_err() {
            std::future::pending().await
        }
    }

    pub fn namespace(&self) -> &str {
        self.reference.namespace()
    }

    pub fn author(&self) -> Author {
        Author::new(&self.reference, &self.uid)
    }

    /// The UID of the schedule whose ordinary run it is.
    pub fn schedule(&self) -> Option<String> {
        let run = self.updates.borrow();
        run.annotation(keys::SCHEDULE_TYPE).and(run.label(keys::SCHEDULE)).map(str::to_owned)
    }

    /// A fencing token that no workload has had.
    pub fn new_token(&self) -> String {
        names::digest(&[&self.uid, &jiff::Timestamp::now().to_string()])
    }

    pub fn downtime_limit(&self, spec: &MigrationSpec) -> Duration {
        spec.cutover_options.downtime_limit().unwrap_or(self.shared.config().cutover.downtime_limit)
    }

    pub fn is_admin(&self) -> bool {
        self.shared.is_admin(self.namespace())
    }

    pub fn is_local(&self) -> bool {
        self.shared.local.is_some()
    }

    /// Whether it may pause, or name, a controller in this namespace of the source.
    pub fn may_reach(&self, namespace: &str) -> bool {
        self.is_admin() || namespace == self.namespace()
    }

    /// Whether this Migration has authority over a source namespace, whatever its status claims.
    pub fn may_touch(&self, namespace: &str) -> bool {
        match &self.shared.local {
            Some(local) => local.namespaces.contains(namespace),
            None => self.is_admin() || namespace == self.namespace(),
        }
    }

    /// Logs it too, since the Migration and its events may soon be gone.
    pub async fn warn(&self, reason: &str, message: &str) {
        warn!("{message}");
        self.publish(Severity::Warning, reason, message).await;
    }

    pub async fn publish(&self, severity: Severity, reason: &str, message: &str) {
        self.shared.source.publish_event(&self.store.holder, &self.uid, severity, reason, message).await;
    }

    pub fn last_seen(&self) -> Object {
        self.updates.borrow().clone()
    }

    /// The Migration as it is now. The watch may lag behind this daemon's own writes.
    pub async fn read(&self) -> Result<Option<Object>> {
        Ok(self.store.briefly().read().await?.filter(|found| found.uid() == self.uid))
    }

    pub async fn set_finalizer(&self, wanted: bool) -> Result<()> {
        Ok(self.store.briefly().set_finalizer(&self.uid, wanted).await?)
    }
}
