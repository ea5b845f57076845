//! What the steps of both operations share.

use super::claim::Claim;
use super::pace::Retry;
use super::{Operation, Resizer, conditions};
use crate::api::{Kind, Object};
use crate::cluster::ClusterError;
use crate::csi::CallError;
use crate::supervision::Failure;

/// What a step works with.
pub struct Attempt<'a> {
    pub resizer: &'a Resizer,
    pub claim: &'a mut Claim,
    /// The claim as it was when the step was chosen.
    pub seen: &'a Object,
    pub volume: &'a Object,
}

/// A step that is done may still have to be taken again.
pub type Outcome = Result<Option<Retry>, Setback>;

/// Why a step stopped short of its outcome.
pub enum Setback {
    /// The claim was not as it had been seen.
    Stale,
    Failed(Failure),
    /// The volume is another driver's, or another claim's.
    NotOurs,
}

impl Attempt<'_> {
    /// Pins the request first, so that nothing which interrupts the call can leave it unpinned.
    /// After a success it stays pinned until [`Self::unpin`] says that the claim shows it.
    pub async fn call<T>(
        &self,
        operation: Operation,
        call: impl Future<Output = Result<T, CallError>>,
    ) -> Result<T, CallError> {
        let _worker = self.resizer.workers.share(self.seen.namespace().unwrap_or_default()).acquire().await;
        self.resizer.uncertain.insert((self.seen.uid().to_owned(), operation));
        let answer = call.await;
        if answer.as_ref().is_err_and(CallError::is_final) {
            self.unpin(operation);
        }
        answer
    }

    pub fn unpin(&self, operation: Operation) {
        self.resizer.uncertain.remove(&(self.seen.uid().to_owned(), operation));
    }

    /// Writes to this very volume, and not to a successor of the same name.
    pub async fn patch_volume(&self, edit: impl FnOnce(&mut Object)) -> Result<(), ClusterError> {
        let mut edited = self.volume.clone();
        edit(&mut edited);
        let mut patch = conditions::patch(self.volume, &edited);
        patch.set("/metadata/uid", self.volume.uid());
        self.resizer.cluster.patch(&self.volume.reference(&Kind::VOLUME), patch.at("")).await.map(drop)
    }
}

impl From<ClusterError> for Setback {
    fn from(error: ClusterError) -> Self {
        if error.is_conflict() { Self::Stale } else { Self::Failed(error.into()) }
    }
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}
