//! One attempt at one object, for a real run and a dry run alike.
//!
//! It reads, decides and writes once, so it is safe to repeat after a lost reply.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tracing::debug;

use super::order::{Applied, Change, Judge, Order};
use crate::api::{FieldChange, Kind, Object, keys};
use crate::cluster::{Cluster, ClusterError, Dependents, Persist};
use crate::plan::{Item, Objection, Step, diff, node_ports, select};
use crate::supervision::{Cause, Failure};

/// How long a deleted object usually takes to go. Longer is left to a back-off, with no permit.
const MOMENT: Duration = Duration::from_secs(2);

pub struct Attempt<'a> {
    cluster: &'a Cluster,
    judge: &'a dyn Judge,
    order: &'a Order,
    persist: Persist,
    /// Where a dry run creates an object whose own namespace does not exist yet.
    pub stand_in: Option<&'a str>,
    pub trace: Trace,
}

/// What a dry run shows of an attempt, however it ended.
#[derive(Default)]
pub struct Trace {
    pub fields: Vec<FieldChange>,
    /// What the server said of each node port that had to be given up.
    pub refused_ports: Vec<String>,
    /// The paths of the fields that the server did not keep.
    pub dropped: Vec<String>,
}

pub enum Rejection {
    Server(ClusterError),
    /// Something on the destination is in the way.
    Conflict(Failure),
}

impl<'a> Attempt<'a> {
    pub fn new(cluster: &'a Cluster, judge: &'a dyn Judge, order: &'a Order, persist: Persist) -> Self {
        Self { cluster, judge, order, persist, stand_in: None, trace: Trace::default() }
    }

    pub async fn run(&mut self) -> Result<Applied, Rejection> {
        let target = &self.order.item.target;
        let live = if self.order.believed_absent { None } else { self.cluster.get(target).await? };
        let (stored, mut change) = match (self.decide(live.as_ref()), live) {
            (Step::Create(object), _) => (self.introduce(object).await?, Change::Created),
            (Step::Update(object), live) => self.update(object, live.unwrap_or_default()).await?,
            (Step::Contested(object, objection), live) => {
                let live = live.unwrap_or_default();
                if self.would_undo_an_edit(&object, &live).await? {
                    return self.keep(*objection, &live).await;
                }
                self.update(object, live).await?
            }
            (Step::Keep, live) => (live.unwrap_or_default(), Change::Unchanged),
            (Step::Skip(reason), _) => return Ok(Applied::Skipped(reason.to_string())),
            (Step::Refuse(reason), _) => return Err(Rejection::Conflict(Failure::permanent(reason))),
            (Step::Wait(reason), _) => return Err(Rejection::Conflict(Failure::transient(reason))),
        };
        if change != Change::Unchanged && !self.is_dry() {
            self.correct_digest(&stored).await?;
        }
        if self.carry_managers(&stored).await? && change == Change::Unchanged {
            change = Change::Updated;
        }
        debug!(?change, "applied");
        let notes: Vec<_> =
            node_ports::note(&stored).into_iter().chain(self.trace.describe_dropped()).collect();
        let note = (!notes.is_empty()).then(|| notes.join("; "));
        Ok(Applied::Present { uid: stored.uid().to_owned(), change, note })
    }

    fn kind(&self) -> &'a Kind {
        &self.order.item.target.kind
    }

    fn is_dry(&self) -> bool {
        self.persist == Persist::DryRun
    }

    fn decide(&self, live: Option<&Object>) -> Step {
        self.judge.decide(&self.order.item, &self.order.links, live)
    }

    async fn introduce(&mut self, object: Object) -> Result<Object, Rejection> {
        let planner = self.judge.planner().filter(|_| !self.is_dry());
        let Some(paused) = planner.and_then(|planner| planner.paused_for_its_status(self.kind(), &object))
        else {
            return self.create(object).await;
        };
        self.create(paused).await?;
        let live = self.cluster.get(&self.order.item.target).await?;
        match (self.decide(live.as_ref()), live) {
            (Step::Update(object) | Step::Contested(object, _), Some(live)) => {
                Ok(self.update(object, live).await?.0)
            }
            _ => Err(Rejection::Conflict(Failure::transient("it changed while it was given its status"))),
        }
    }

    async fn create(&mut self, mut object: Object) -> Result<Object, Rejection> {
        self.stand_in.into_iter().for_each(|namespace| object.set("/metadata/namespace", namespace));
        loop {
            let error = match self.cluster.create(self.kind(), &object, self.persist).await {
                Ok(stored) => {
                    self.read_back(&object, &stored);
                    return self.with_status(&object, stored).await;
                }
                // Admission comes before a taken name is noticed.
                Err(error) if self.is_dry() && error.is_conflict() => return Ok(object),
                Err(error) => error,
            };
            let Some(retry) = self.with_other_port(&object, &error) else { return Err(error.into()) };
            // Ports are allocated before the name is checked, so the clash may be with itself.
            if self.order.believed_absent && self.cluster.get(&self.order.item.target).await?.is_some() {
                return Err(Rejection::Conflict(Failure::transient(error)));
            }
            object = retry;
        }
    }

    async fn update(&mut self, mut object: Object, live: Object) -> Result<(Object, Change), Rejection> {
        if self.is_dry() {
            // Which run is to start it is nothing that a person needs to see.
            object.set(&Object::annotation_pointer(keys::CUTOVER), live.annotation(keys::CUTOVER));
            self.trace.fields = diff::between(self.kind(), &live, &object);
        }
        match [&object, &live].map(|one| select::is_finished(self.kind(), one)) {
            // Its spec would start it.
            [true, false] if !self.is_dry() => {
                self.with_status(&object, live).await?;
                return Err(Rejection::Conflict(Failure::transient("it has been marked as finished first")));
            }
            // The source has a new Job of that name, and a status cannot be taken back.
            [false, true] if live.annotation(keys::ARRIVED_FINISHED).is_some() => {
                return Ok((self.recreate(&live).await?, Change::Recreated));
            }
            _ => {}
        }
        loop {
            let error = match self.replace_if_changed(&object, &live).await {
                Ok(None) => return Ok((live, Change::Unchanged)),
                Ok(Some(stored)) => return Ok((self.with_status(&object, stored).await?, Change::Updated)),
                Err(error) => error,
            };
            let may_recreate =
                self.judge.planner().is_some_and(|it| it.may_recreate(&self.order.item, &live));
            if may_recreate && (error.code(), error.refusal()) == (Some(422), Some(Cause::Immutable)) {
                return Ok((self.recreate(&live).await?, Change::Recreated));
            }
            object = self.with_other_port(&object, &error).ok_or(error)?;
        }
    }

    /// What looks like an edit may be only what the server's own defaults and webhooks would make again.
    async fn would_undo_an_edit(&self, update: &Object, live: &Object) -> Result<bool, ClusterError> {
        let digest =
            |object: &Object| self.judge.planner().map(|planner| planner.digest(&self.order.item, object));
        match self.cluster.replace(self.kind(), update, Persist::DryRun).await {
            Err(error) if error.code() == Some(422) => Ok(true),
            admitted => Ok(digest(&admitted?) != digest(live)),
        }
    }

    async fn keep(&self, Objection { kept, reason }: Objection, live: &Object) -> Result<Applied, Rejection> {
        let Some(kept) = kept else { return Err(Rejection::Conflict(Failure::permanent(reason))) };
        if kept != *live && !self.is_dry() {
            self.cluster.replace(self.kind(), &kept, Persist::Yes).await?;
        }
        Ok(Applied::Kept { uid: live.uid().to_owned(), reason })
    }

    async fn correct_digest(&self, stored: &Object) -> Result<(), ClusterError> {
        let item = &self.order.item;
        if let Some(digest) = self.judge.planner().and_then(|planner| planner.corrected_digest(item, stored))
        {
            self.cluster.annotate(&item.target, keys::DIGEST, Some(&digest)).await?;
        }
        Ok(())
    }

    /// Says whether it had to.
    async fn carry_managers(&self, stored: &Object) -> Result<bool, ClusterError> {
        let with_managers = |live: &Object| self.judge.planner()?.with_managers(&self.order.item, live);
        let Some(owned) = with_managers(stored) else { return Ok(false) };
        if self.is_dry() {
            return Ok(true);
        }
        match self.cluster.replace(self.kind(), &owned, Persist::Yes).await {
            // Its controller is quick to write a status.
            Err(error) if error.is_conflict() => {}
            written => return written.map(|_| true),
        }
        let edit = |live: &mut Object| {
            with_managers(live).into_iter().for_each(|owned| *live = owned);
            Ok(())
        };
        self.cluster.modify(&self.order.item.target, edit).await.map(|_| true)
    }

    fn read_back(&mut self, sent: &Object, stored: &Object) {
        self.trace.dropped = diff::dropped(sent, stored);
        if !self.trace.dropped.is_empty() {
            // The rest was the destination's own.
            let of_the_source = diff::dropped(&self.order.item.desired.unpack(), stored);
            // A server leaves out most fields that are false or 0, which only a transformation would send.
            let changes = self.order.item.transformed.iter().flat_map(|transformed| &transformed.fields);
            let zeros: Vec<_> = changes
                .filter(|change| ["false", "0"].contains(&&*change.to))
                .map(|change| &change.path)
                .collect();
            self.trace.dropped.retain(|path| of_the_source.contains(path) && !zeros.contains(&path));
        }
    }

    fn with_other_port(&mut self, service: &Object, refusal: &ClusterError) -> Option<Object> {
        let retry = self.judge.planner().and(node_ports::without(service, &refusal.taken_node_port()?))?;
        self.trace.refused_ports.push(refusal.status()?.message.clone());
        Some(retry)
    }

    /// The server's own defaults and webhooks may turn an update into what is there already.
    async fn replace_if_changed(
        &mut self,
        object: &Object,
        live: &Object,
    ) -> Result<Option<Object>, ClusterError> {
        let admitted = self.cluster.replace(self.kind(), object, Persist::DryRun).await?;
        self.read_back(object, &admitted);
        if self.judge.planner().is_some_and(|planner| planner.would_change_nothing(object, &admitted, live)) {
            return Ok(None);
        }
        if self.is_dry() {
            self.trace.fields = diff::between(self.kind(), live, &admitted);
            return Ok(Some(admitted));
        }
        self.cluster.replace(self.kind(), object, Persist::Yes).await.map(Some)
    }

    /// Deletes only once the server has shown that it would accept the replacement.
    async fn recreate(&mut self, live: &Object) -> Result<Object, Rejection> {
        let Step::Create(object) = self.decide(None) else {
            return Err(Rejection::Conflict(Failure::permanent("nothing to create")));
        };
        match self.cluster.dry_run_creation(self.kind(), &object).await {
            // The object that is about to go still holds its ports.
            Err(error) if error.refusal() != Some(Cause::NodePortTaken) => return Err(error.into()),
            _ if self.is_dry() => return Ok(object),
            _ => {}
        }
        // A StatefulSet's pods and claims are adopted by its successor.
        let is_stateful = self.order.item.owns_claims || self.kind().id() == ("apps", "StatefulSet");
        let dependents = if is_stateful { Dependents::Keep } else { Dependents::Delete };
        if self.kind().is(&Kind::CLAIM) {
            // It may have been bound since.
            self.cluster.delete_if_unchanged(self.kind(), live, Dependents::Delete).await?;
        } else {
            self.cluster.delete(self.kind(), live, dependents).await?;
        }
        self.cluster.wait_until(&self.order.item.target, MOMENT, |live| live.is_none()).await?;
        Box::pin(self.introduce(object)).await
    }

    /// A kind with a status subresource ignores the status in an ordinary write.
    async fn with_status(&self, sent: &Object, stored: Object) -> Result<Object, Rejection> {
        let status = sent.at("/status");
        if !self.is_dry() && !status.is_null() && status != stored.at("/status") {
            self.cluster.write_status(&self.order.item.target, stored.uid(), status).await?;
        }
        Ok(stored)
    }
}

impl Trace {
    pub fn describe_dropped(&self) -> Option<String> {
        (!self.dropped.is_empty()).then(|| format!("the destination drops {}", self.dropped.join(", ")))
    }
}

impl Rejection {
    pub fn into_failure(self, item: &Item) -> Failure {
        let failure = match self {
            Self::Server(error) => error.into_write_failure(),
            Self::Conflict(failure) => failure,
        };
        failure.reword(|message| redact(item, message))
    }
}

impl From<ClusterError> for Rejection {
    fn from(error: ClusterError) -> Self {
        Self::Server(error)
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
