//! One attempt at one object.

use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tracing::debug;

use super::{Applied, Applier, Change, Judge, Order};
use crate::api::{Kind, Object};
use crate::cluster::{Cluster, ClusterError, Dependents, Persist};
use crate::plan::{Item, Step, node_ports};
use crate::supervision::Failure;

/// How long a deleted object usually takes to go. Longer is left to a back-off, with no permit.
const MOMENT: Duration = Duration::from_secs(2);

pub(super) struct Attempt {
    cluster: Cluster,
    judge: Rc<dyn Judge>,
    order: Order,
}

impl Attempt {
    pub fn new(applier: &Applier, order: Order) -> Self {
        Self { cluster: applier.cluster.in_bulk().once(), judge: applier.judge.clone(), order }
    }

    pub async fn run(self) -> Result<Applied, Failure> {
        self.converge().await.map_err(|failure| failure.reword(|message| redact(&self.order.item, message)))
    }

    fn kind(&self) -> &Kind {
        &self.order.item.target.kind
    }

    fn decide(&self, live: Option<&Object>) -> Step {
        self.judge.decide(&self.order.item, &self.order.links, live)
    }

    async fn converge(&self) -> Result<Applied, Failure> {
        let target = &self.order.item.target;
        let live = if self.order.believed_absent { None } else { self.cluster.get(target).await? };
        let (stored, change) = match (self.decide(live.as_ref()), live) {
            (Step::Create(object), _) => (self.create(object).await?, Change::Created),
            (Step::Update(object), live) => self.update(object, live.unwrap_or_default()).await?,
            (Step::Keep, live) => (live.unwrap_or_default(), Change::Unchanged),
            (Step::Skip(reason), _) => return Ok(Applied::Skipped(reason.to_string())),
            (Step::Refuse(reason), _) => return Err(Failure::permanent(reason)),
            (Step::Wait(reason), _) => return Err(Failure::transient(reason)),
        };
        debug!(?change, "applied");
        Ok(Applied::Present { uid: stored.uid().to_owned(), change, note: node_ports::note(&stored) })
    }

    async fn create(&self, mut object: Object) -> Result<Object, Failure> {
        loop {
            let error = match self.cluster.create(self.kind(), &object, Persist::Yes).await {
                Ok(stored) => return self.with_status(&object, stored).await,
                Err(error) => error,
            };
            let Some(retry) = self.with_other_ports(&object, &error) else {
                return Err(classify(error));
            };
            // Ports are allocated before the name is checked, so the clash may be with itself.
            if self.order.believed_absent && self.cluster.get(&self.order.item.target).await?.is_some() {
                return Err(Failure::transient(error));
            }
            object = retry;
        }
    }

    async fn update(&self, mut object: Object, live: Object) -> Result<(Object, Change), Failure> {
        loop {
            let error = match self.rehearse_and_replace(&object, &live).await {
                Ok(None) => return Ok((live, Change::Unchanged)),
                Ok(Some(stored)) => return Ok((self.with_status(&object, stored).await?, Change::Updated)),
                Err(error) => error,
            };
            if error.code() == Some(422)
                && self
                    .judge
                    .planner()
                    .is_some_and(|planner| planner.may_recreate(&self.order.item, &live, message(&error)))
            {
                return Ok((self.recreate(&live).await?, Change::Recreated));
            }
            object = self.with_other_ports(&object, &error).ok_or_else(|| classify(error))?;
        }
    }

    fn with_other_ports(&self, service: &Object, refusal: &ClusterError) -> Option<Object> {
        self.judge.planner().and_then(|_| node_ports::without_refused(service, message(refusal)))
    }

    async fn rehearse_and_replace(
        &self,
        object: &Object,
        live: &Object,
    ) -> Result<Option<Object>, ClusterError> {
        let rehearsed = self.cluster.replace(self.kind(), object, Persist::DryRun).await?;
        if self.judge.planner().is_some_and(|planner| planner.would_change_nothing(object, &rehearsed, live))
        {
            return Ok(None);
        }
        self.cluster.replace(self.kind(), object, Persist::Yes).await.map(Some)
    }

    /// Deletes only once the server has shown that it would accept the replacement.
    async fn recreate(&self, live: &Object) -> Result<Object, Failure> {
        let Step::Create(object) = self.decide(None) else {
            return Err(Failure::permanent("nothing to create"));
        };
        match self.cluster.create(self.kind(), &object, Persist::DryRun).await {
            Err(error) if !error.is_conflict() && !node_ports::is_refusal(message(&error)) => {
                return Err(classify(error));
            }
            _ => {}
        }
        // A StatefulSet's pods and claims are adopted by its successor.
        let is_stateful = self.order.item.owns_claims || self.kind().id() == ("apps", "StatefulSet");
        let dependents = if is_stateful { Dependents::Keep } else { Dependents::Delete };
        self.cluster.delete(self.kind(), live, dependents).await?;
        self.cluster.wait_until(&self.order.item.target, MOMENT, |live| live.is_none()).await?;
        self.create(object).await
    }

    /// A kind with a status subresource ignores the status in an ordinary write.
    async fn with_status(&self, sent: &Object, stored: Object) -> Result<Object, Failure> {
        let status = sent.at("/status");
        if !status.is_null() && status != stored.at("/status") {
            self.cluster.write_status(&self.order.item.target, stored.uid(), status.clone()).await?;
        }
        Ok(stored)
    }
}

/// Servers and webhooks quote the values that they refuse.
pub fn redact(item: &Item, mut message: String) -> String {
    if !item.target.kind.is(&Kind::SECRET) {
        return message;
    }
    let secret = item.desired.unpack();
    let texts = |field| secret.entries(field).filter_map(|(_, value)| value.as_str());
    let decoded = texts("/data").filter_map(|encoded| BASE64_STANDARD.decode(encoded).ok());
    for value in decoded.chain(texts("/stringData").map(Vec::from)) {
        for form in [&BASE64_STANDARD.encode(&value), String::from_utf8_lossy(&value).trim()] {
            if form.len() >= 4 {
                message = message.replace(form, "[redacted]");
            }
        }
    }
    message
}

fn message(error: &ClusterError) -> &str {
    error.status().map_or("", |status| &status.message)
}

/// Some refusals last only until one of the destination's controllers has caught up.
pub fn classify(error: ClusterError) -> Failure {
    if is_passing(&error) { Failure::transient(error) } else { error.into() }
}

/// Whether it was refused only because a controller is behind.
pub fn is_passing(error: &ClusterError) -> bool {
    let passing = [
        "status unknown for quota",
        "error looking up service account",
        "because it is being terminated",
        "the server could not find the requested resource",
    ];
    passing.iter().any(|phrase| message(error).contains(phrase))
}
