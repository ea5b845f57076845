//! One Migration, from its creation to the removal of its finalizer.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio_util::task::TaskTracker;
use tracing::{Instrument, error, info_span, warn};

use super::Shared;
use super::actor::{Assignment, Mission};
use super::cutover::has_switched;
use super::ledger::Ledger;
use super::rules::Definition;
use super::store::Store;
use super::stork::WHY_WAITING;
use crate::api::{Domains, Kind, Object, ObjectRef, keys};
use crate::cluster::Severity;
use crate::roster::{Duty, Updates};
use crate::supervision::{Failure, supervise};

pub struct Migrations(pub Rc<Shared>);

/// One Migration, for as long as this daemon tends it.
pub struct Subject {
    pub shared: Rc<Shared>,
    pub reference: ObjectRef,
    pub uid: String,
    pub store: Store,
    /// Requests that create movers or stop the source. They outlive a cancelled run, and its clean-up waits for them.
    pub creations: TaskTracker,
    /// By namespace, as they were when the pre rule began. They may be deleted along with the Migration.
    pub post_rules: RefCell<BTreeMap<String, Definition>>,
    updates: Updates,
}

#[derive(Clone)]
pub enum Ending {
    /// The run reached its end, or a failure that no retry could mend.
    Finished(Box<Ledger>, Option<Failure>),
    /// The run kept failing or was called off, and left only what it had saved.
    GivenUp(Failure),
    Cancelled,
    /// Somebody will carry on later: this daemon's successor, or Stork.
    Suspended,
}

impl Duty for Migrations {
    fn needs_tending(&self, migration: &Object) -> bool {
        migration.has_finalizer(keys::FINALIZER) || !(is_final(migration) || migration.is_terminating())
    }

    async fn tend(self: Rc<Self>, updates: Updates) {
        let (reference, uid) = {
            let migration = updates.borrow();
            (migration.reference(&Kind::MIGRATION), migration.uid().to_owned())
        };
        let span = info_span!("migration", migration = %reference.path());
        let store = if self.0.local.is_some() { Store::local } else { Store::served };
        let subject = Subject {
            shared: self.0.clone(),
            store: store(&self.0.source, reference.namespace.as_deref().unwrap_or_default(), &reference.name),
            reference,
            uid,
            creations: TaskTracker::new(),
            post_rules: RefCell::default(),
            updates,
        };
        Rc::new(subject).see_through().instrument(span).await;
    }
}

impl Subject {
    async fn see_through(self: Rc<Self>) {
        let (Shared { settings, stork, stopping, .. }, name) = (&*self.shared, self.reference.path());
        while self.outwait_stork().await {
            let run = supervise(&name, Assignment::new(&self, Mission::Migrate), settings.retries.clone());
            let ending = tokio::select! {
                biased;
                () = self.deleted() => Ending::Cancelled,
                () = stopping.cancelled() => Ending::Suspended,
                () = stork.arrives() => Ending::Suspended,
                failure = self.called_off() => Ending::GivenUp(failure),
                ending = run => ending.unwrap_or_else(Ending::GivenUp),
            };
            let resumes = matches!(ending, Ending::Suspended);
            let conclusion = Assignment::new(&self, Mission::Conclude(ending));
            if let Err(failure) = supervise(&name, conclusion, settings.retries.forever()).await {
                error!(%failure, "cannot conclude");
            }
            if !resumes {
                return;
            }
        }
    }

    /// Whether to go on. A run is not begun while Stork might begin it too.
    async fn outwait_stork(&self) -> bool {
        let Shared { source, stork, stopping, .. } = &*self.shared;
        let wait = async {
            if stork.is_live().await && !is_final(&self.last_seen()) {
                source
                    .publish_event(&self.reference, &self.uid, Severity::Warning, "Pending", WHY_WAITING)
                    .await;
            }
            let mut updates = self.updates.clone();
            tokio::select! {
                biased;
                () = stork.leaves() => true,
                _ = updates.wait_for(|_| false) => false,
            }
        };
        stopping.run_until_cancelled(wait).await == Some(true)
    }

    async fn deleted(&self) {
        // An error means that it has gone altogether.
        let _ = self.updates.clone().wait_for(Object::is_terminating).await;
    }

    /// A cutover that has switched can only go forward.
    async fn called_off(&self) -> Failure {
        let reason = tokio::select! {
            () = self.becomes(|migration| migration.annotation(keys::CANCEL).is_some()) => {
                format!("it was cancelled: {}", self.last_seen().annotation(keys::CANCEL).unwrap_or_default())
            }
            () = self.shared.domain.deactivated() => Domains::WHY_INACTIVE.to_owned(),
        };
        self.becomes(|migration| !has_switched(migration)).await;
        Failure::permanent(reason)
    }

    /// Never resolves if the Migration goes first.
    pub async fn becomes(&self, holds: impl Fn(&Object) -> bool) {
        if self.updates.clone().wait_for(holds).await.is_err() {
            std::future::pending().await
        }
    }

    pub fn namespace(&self) -> &str {
        self.reference.namespace.as_deref().unwrap_or_default()
    }

    pub fn is_admin(&self) -> bool {
        self.shared.is_admin(self.namespace())
    }

    /// Whether this Migration has authority over a source namespace, whatever its status claims.
    pub fn may_touch(&self, namespace: &str) -> bool {
        match &self.shared.local {
            Some(local) => local.namespaces.contains(namespace),
            None => self.is_admin() || namespace == self.namespace(),
        }
    }

    /// For what a person must know though the Migration may be gone.
    pub async fn warn(&self, reason: &str, message: &str) {
        warn!("{message}");
        self.shared
            .source
            .publish_event(&self.store.holder, &self.uid, Severity::Warning, reason, message)
            .await;
    }

    pub fn last_seen(&self) -> Object {
        self.updates.borrow().clone()
    }

    /// The Migration as it is now. The watch may lag behind this daemon's own writes.
    pub async fn read(&self) -> Result<Option<Object>, Failure> {
        Ok(self.store.briefly().read().await?.filter(|found| found.uid() == self.uid))
    }

    pub async fn set_finalizer(&self, wanted: bool) -> Result<(), Failure> {
        Ok(self.store.briefly().set_finalizer(&self.uid, wanted).await?)
    }
}

pub fn is_final(migration: &Object) -> bool {
    migration.text("/status/stage") == "Final"
}
