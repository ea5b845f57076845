//! A wrapper that runs in another cluster, as a copy whose status is mirrored back.
//!
//! Whether a cluster has room is for its own queue to say: only that knows its reservations, and
//! a tenant's pair could not read its nodes. So the copy tries each queue in turn, and is in at
//! most one. `status.clusterPair` says which, before the copy is made.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use serde_json::json;
use tokio::time::Instant;

use super::wrapper::{Wrapper, is_held};
use crate::api::{Kind, Object, ObjectRef, WrapperStatus, keys};
use crate::cluster::{Cluster, Dependents};
use crate::supervision::{Failure, Result};

/// How long a cluster's queue may take to judge a new wrapper.
const VERDICT: Duration = Duration::from_secs(10);

struct Remote {
    pair: String,
    cluster: Cluster,
    copy: ObjectRef,
}

/// Returns once the record has a final state.
pub async fn run(wrapper: &Wrapper, object: &Object, pairs: &[String]) -> Result<()> {
    let chosen = wrapper.record.borrow().0.cluster_pair.clone();
    if !chosen.is_empty() {
        let remote = Remote::connect(wrapper, &chosen).await.map_err(Failure::transient)?;
        let is_placed = wrapper.record.borrow().0.isdispatched;
        if is_placed || remote.stays_or_leaves(wrapper).await?.is_none() {
            return remote.mirror(wrapper, object).await;
        }
    }
    if pairs.is_empty() {
        return Err(Failure::transient("it now runs in this cluster"));
    }
    if is_held(object) {
        return wrapper.stay_held().await;
    }
    set_finalizer(wrapper, true).await?;
    loop {
        let (mut refusals, mut reachable) = (Vec::new(), Vec::new());
        for pair in pairs {
            match Remote::reach(wrapper, pair).await {
                Ok(remote) => match remote.offer(wrapper, object, None).await? {
                    None => return remote.mirror(wrapper, object).await,
                    Some(refusal) => {
                        refusals.push(format!("{pair}: {refusal}"));
                        reachable.push(remote);
                    }
                },
                Err(failure) => refusals.push(format!("{pair}: {failure}")),
            }
        }
        wrapper.record.borrow_mut().note("Backoff", "AppWrapperNotRunnable.", &refusals.join("; "));
        wrapper.save().await?;
        // Its back-off is spent in a queue, where its priority counts.
        let backoff = wrapper.shared.config().appwrappers.backoff;
        let rested = Instant::now() + backoff;
        if let Some(remote) = reachable.first()
            && remote.offer(wrapper, object, Some(backoff)).await?.is_none()
        {
            return remote.mirror(wrapper, object).await;
        }
        wrapper.save().await?;
        tokio::time::sleep_until(rested).await;
    }
}

/// Deletes the copy, and then lets the wrapper go.
pub async fn withdraw(wrapper: &Wrapper, object: &Object) -> Result<()> {
    let pair = wrapper.record.borrow().0.cluster_pair.clone();
    if !pair.is_empty() && object.has_finalizer(keys::REMOTE_FINALIZER) {
        match Remote::connect(wrapper, &pair).await {
            Ok(remote) => {
                if let Some(copy) = remote.find(wrapper).await? {
                    remote.cluster.delete(&Kind::APP_WRAPPER, &copy, Dependents::Delete).await?;
                }
            }
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(failure) => {
                wrapper.warn("CopyLeft", &format!("its copy may be left running: {failure}")).await
            }
        }
    }
    set_finalizer(wrapper, false).await
}

async fn set_finalizer(wrapper: &Wrapper, wanted: bool) -> Result<()> {
    let Wrapper { shared, reference, uid, .. } = wrapper;
    let set = shared.cluster.set_finalizer(reference, uid, keys::REMOTE_FINALIZER, wanted);
    set.await.map_err(Failure::transient)
}

impl Remote {
    /// Only a pair of the wrapper's own namespace, whatever its status says.
    async fn connect(wrapper: &Wrapper, name: &str) -> Result<Self> {
        let (shared, own) = (&wrapper.shared, wrapper.reference.namespace());
        let reference = Kind::CLUSTER_PAIR.at(own, name);
        let missing =
            || Failure::permanent(format!("{reference} does not exist; make it with `drover pair`"));
        let pair = shared.cluster.once().get(&reference).await?.ok_or_else(missing)?;
        let cluster = shared.pairing.connect(&pair, Duration::ZERO).await?.cluster.once();
        let namespace = pair.annotation(keys::DESTINATION_NAMESPACE).unwrap_or(own);
        let copy = Kind::APP_WRAPPER.at(namespace, &wrapper.reference.name);
        Ok(Self { pair: name.to_owned(), cluster, copy })
    }

    async fn reach(wrapper: &Wrapper, name: &str) -> Result<Self> {
        let remote = Self::connect(wrapper, name).await?;
        // A copy that could be made but not read could never be taken back.
        remote.cluster.get(&remote.copy).await?;
        Ok(remote)
    }

    async fn find(&self, wrapper: &Wrapper) -> Result<Option<Object>> {
        let found = self.cluster.get(&self.copy).await.map_err(Failure::transient)?;
        Ok(found.filter(|copy| is_copy_of(copy, wrapper)))
    }

    /// Puts a copy in this cluster's queue, for its verdict or for as long as `stay`. Returns why
    /// it left again, if it did.
    async fn offer(
        &self,
        wrapper: &Wrapper,
        object: &Object,
        stay: Option<Duration>,
    ) -> Result<Option<String>> {
        wrapper.record.borrow_mut().0.cluster_pair.clone_from(&self.pair);
        wrapper.save().await?;
        let created = self.cluster.create_if_absent(&Kind::APP_WRAPPER, &self.copy_of(wrapper, object)).await;
        let refusal = match created.map_err(Failure::from) {
            Ok(copy) if is_copy_of(&copy, wrapper) => None,
            Ok(_) => Some(format!("somebody else has an AppWrapper {} there", self.copy.path())),
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(failure) => Some(failure.to_string()),
        };
        if refusal.is_some() {
            wrapper.record.borrow_mut().0.cluster_pair.clear();
            return Ok(refusal);
        }
        let is_judged =
            |copy: &Object| is_taken(copy) || (stay.is_none() && !copy.text("/status/message").is_empty());
        let verdict =
            self.cluster.wait_until(&self.copy, stay.unwrap_or(VERDICT), |copy| copy.is_none_or(is_judged));
        verdict.await.map_err(Failure::transient)?;
        self.stays_or_leaves(wrapper).await
    }

    /// Takes the copy out of the queue, unless it has been admitted. Returns why it left, if it did.
    async fn stays_or_leaves(&self, wrapper: &Wrapper) -> Result<Option<String>> {
        let mut reason = "nothing there has judged it; check that a daemon runs there".to_owned();
        while let Some(copy) = self.find(wrapper).await? {
            if is_taken(&copy) {
                return Ok(None);
            }
            reason = Some(copy.text("/status/message"))
                .filter(|message| !message.is_empty())
                .map_or(reason, str::to_owned);
            // Only as it was read: it may be admitted at this very moment.
            self.cluster
                .delete_if_unchanged(&Kind::APP_WRAPPER, &copy, Dependents::Delete)
                .await
                .map_err(Failure::transient)?;
            if copy.is_terminating() {
                return Err(Failure::transient(format!("its copy on {} is still being deleted", self.pair)));
            }
        }
        wrapper.record.borrow_mut().0.cluster_pair.clear();
        Ok(Some(reason))
    }

    async fn mirror(&self, wrapper: &Wrapper, object: &Object) -> Result<()> {
        if self.find(wrapper).await?.is_some_and(|copy| is_held(&copy) != is_held(object)) {
            let hold = object.annotation(keys::HELD);
            self.cluster.annotate(&self.copy, keys::HELD, hold).await.map_err(Failure::transient)?;
        }
        let mut changes = pin!(self.cluster.follow(&self.copy));
        while !wrapper.record.borrow().0.state.is_final() {
            let Some(copy) = changes.next().await.flatten().filter(|copy| is_copy_of(copy, wrapper)) else {
                wrapper.record.borrow_mut().return_to_queue();
                return Err(Failure::permanent(format!("its copy on {} has been deleted", self.pair)));
            };
            let status = copy.parse("status").unwrap_or_default();
            wrapper.record.borrow_mut().0 =
                WrapperStatus { isdispatched: true, cluster_pair: self.pair.clone(), ..status };
            wrapper.save().await?;
        }
        Ok(())
    }

    fn copy_of(&self, wrapper: &Wrapper, object: &Object) -> Object {
        let body = json!({"metadata": {"labels": object.at("/metadata/labels")}, "spec": object.at("/spec")});
        let mut copy = Object::new(&self.copy, body);
        copy.remove("/spec/clusterPairs");
        copy.set_label("IsDispatched", "true");
        copy.annotate(keys::DISPATCHED_FROM, &wrapper.uid);
        let finished = Vec::from_iter(wrapper.record.borrow().0.finished_items()).join(",");
        copy.annotate(keys::FINISHED_ITEMS, &finished);
        copy
    }
}

fn is_copy_of(copy: &Object, wrapper: &Wrapper) -> bool {
    copy.annotation(keys::DISPATCHED_FROM) == Some(&wrapper.uid)
}

/// Once it has run there, its claims and finished items are there, and it must not move.
fn is_taken(copy: &Object) -> bool {
    let status: WrapperStatus = copy.parse("status").unwrap_or_default();
    status.canrun || status.state.is_final() || status.controllerfirstdispatchtimestamp.is_some()
}
