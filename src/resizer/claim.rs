//! One actor's view of its claim: the newer of what the watch has shown and what it last wrote.

use tokio::sync::watch::error::RecvError;

use super::conditions;
use crate::api::{Kind, Object};
use crate::cluster::{Cluster, ClusterError};
use crate::controller::Updates;

const VERSION: &str = "/metadata/resourceVersion";

pub struct Claim {
    cluster: Cluster,
    updates: Updates,
    /// Kept until the watch has caught up with it.
    ahead: Option<Object>,
}

impl Claim {
    pub fn new(cluster: Cluster, updates: Updates) -> Self {
        Self { cluster, updates, ahead: None }
    }

    pub fn latest(&mut self) -> Object {
        let watched = self.updates.borrow_and_update();
        self.ahead.take_if(|ahead| version(ahead) <= version(&watched));
        self.ahead.as_ref().unwrap_or(&watched).clone()
    }

    /// If so, the watch is yet to show states of the claim that would look like work.
    pub fn is_ahead_of_watch(&self) -> bool {
        self.ahead.is_some()
    }

    /// Fails once the claim has gone.
    pub async fn changed(&mut self) -> Result<(), RecvError> {
        self.updates.changed().await
    }

    /// Reads it afresh, and says whether it has moved on from `seen`.
    pub async fn has_left(&mut self, seen: &Object) -> bool {
        if let Ok(Some(fresh)) = self.cluster.get(&seen.reference(&Kind::CLAIM)).await
            && fresh.uid() == seen.uid()
        {
            self.remember(fresh);
        }
        version(&self.latest()) > version(seen)
    }

    /// Fails with a conflict unless the claim is still as `seen`.
    pub async fn write_guarded(
        &mut self,
        seen: &Object,
        edit: impl FnOnce(&mut Object),
    ) -> Result<(), ClusterError> {
        self.patch(seen, edit, VERSION).await
    }

    /// For an outcome, which is true whatever else has changed.
    pub async fn write(&mut self, edit: impl FnOnce(&mut Object)) -> Result<(), ClusterError> {
        let seen = self.latest();
        self.patch(&seen, edit, "/metadata/uid").await
    }

    async fn patch(
        &mut self,
        seen: &Object,
        edit: impl FnOnce(&mut Object),
        precondition: &str,
    ) -> Result<(), ClusterError> {
        let mut edited = seen.clone();
        edit(&mut edited);
        let mut patch = conditions::patch(seen, &edited);
        patch.set(precondition, seen.at(precondition).clone());
        let written = self.cluster.patch_status(&seen.reference(&Kind::CLAIM), &patch).await?;
        self.remember(written);
        Ok(())
    }

    fn remember(&mut self, mut claim: Object) {
        claim.remove("/metadata/managedFields");
        self.ahead = Some(claim);
    }
}

/// The versions of one built-in kind are integers that rise with each write.
fn version(claim: &Object) -> u128 {
    claim.text(VERSION).parse().unwrap_or_default()
}
