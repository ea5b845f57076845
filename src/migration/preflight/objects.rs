//! Puts each object through the real planner, and its write through the destination's dry run.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::{Preflight, STAND_IN, check_behind};
use crate::api::{
    Action, Check, FieldChange, Finding, Foreseen, Gravity, Kind, Object, ObjectRef, State, keys,
};
use crate::apply::redact;
use crate::capacity::Resources;
use crate::cluster::{Cluster, ClusterError, Persist};
use crate::migration::forecast::Insight;
use crate::migration::ledger::Fact;
use crate::plan::park::Switches;
use crate::plan::{Item, Links, Omission, Step, diff, node_ports, quota};
use crate::supervision::Failure;

/// A webhook that is down is an answer, and not something to wait out for each object.
const PATIENCE: Duration = Duration::from_secs(2);

/// What a run would add to the destination.
#[derive(Default)]
pub struct Additions {
    /// By namespace: what the objects that it creates count for in a quota.
    pub created: BTreeMap<String, Resources>,
    /// The source UIDs of workloads whose copies are running already, and so add no pods.
    pub running: HashSet<String>,
}

impl Preflight<'_> {
    pub(super) async fn rehearse_objects(&self) -> Result<Additions, Failure> {
        for Omission { source, state, reason } in &self.inventory.omissions {
            if *state == State::Failed {
                self.report(Finding::blocker(Check::Api, source, reason));
            } else {
                self.foresee(Action::Skip, source, reason, Vec::new());
            }
        }
        let is_served = |kind: &Kind| self.run.served_there.find(kind.id()).is_some();
        let kinds: BTreeSet<_> = self.inventory.items.iter().map(|item| &item.target.kind).collect();
        for kind in kinds.into_iter().filter(|kind| !is_served(kind)) {
            let problem = "their definition is not on the destination yet, so it cannot judge them; install it, and plan again";
            self.report(Finding::unchecked(Check::Admission, kind.resource(), problem));
        }
        let additions = RefCell::default();
        let rehearse =
            async |item: &Item| self.rehearse(item, is_served(&item.target.kind), &additions).await;
        let items = stream::iter(&self.inventory.items).map(Ok);
        items.try_for_each_concurrent(self.run.config().limits.applies, rehearse).await?;
        Ok(additions.into_inner())
    }

    async fn rehearse(
        &self,
        item: &Item,
        is_served: bool,
        additions: &RefCell<Additions>,
    ) -> Result<(), Failure> {
        let Item { source, target, .. } = item;
        let is_absent =
            !is_served || target.namespace.as_ref().is_some_and(|name| self.absent.contains(name));
        let live = match if is_absent { Ok(None) } else { self.there(target).get(target).await } {
            Ok(live) => live,
            Err(error) => return self.refused(item, "it", error),
        };
        let is_on = |live: &Object| {
            Switches::of(&target.kind, live, &self.run.planner.registry).is_ok_and(|all| all.are_on(live))
        };
        additions
            .borrow_mut()
            .running
            .extend(live.iter().filter(|live| is_on(live)).map(|_| item.source_uid.clone()));
        match self.run.planner.decide(item, &Links::Unknown, live.as_ref()) {
            Step::Keep => self.foresee(Action::Keep, source, "", Vec::new()),
            Step::Create(object) => {
                match &item.transformed {
                    Some(change) => self.foresee(
                        Action::Create,
                        source,
                        &format!("transformed by {}", change.by),
                        change.fields.clone(),
                    ),
                    None => self.foresee(Action::Create, source, "", Vec::new()),
                }
                let (namespace, usage) =
                    (target.namespace.clone(), quota::object_usage(&target.kind, &object));
                additions.borrow_mut().created.entry(namespace.unwrap_or_default()).or_default().add(&usage);
                if is_served {
                    self.rehearse_creation(item, object).await?;
                }
            }
            Step::Update(object) => self.rehearse_update(item, object, &live.unwrap_or_default()).await?,
            Step::Skip(refusal) => {
                self.foresee(Action::Leave, source, &refusal.to_string(), Vec::new());
                // The application would start on somebody else's data.
                let severity = if item.volume.is_some() { self.if_started() } else { Gravity::Warning };
                let problem = format!("{refusal}; delete it there, if the source's should take its place");
                self.report(Finding::new(severity, Check::Conflict, source, problem));
            }
            Step::Refuse(refusal) | Step::Wait(refusal) => {
                self.foresee(Action::Leave, source, &refusal.to_string(), Vec::new());
                self.report(Finding::blocker(Check::Conflict, source, refusal));
            }
        }
        Ok(())
    }

    async fn rehearse_creation(&self, item: &Item, mut object: Object) -> Result<(), Failure> {
        let target = &item.target;
        object.set("/metadata/namespace", target.namespace.as_deref().map(|name| self.venue(name)));
        while let Err(error) = self.there(target).rehearse_creation(&target.kind, &object).await {
            match self.with_other_port(item, &object, &error) {
                Some(retry) => object = retry,
                None => return self.refused(item, "it", error),
            }
        }
        Ok(())
    }

    async fn rehearse_update(&self, item: &Item, mut object: Object, live: &Object) -> Result<(), Failure> {
        let (Item { source, target, .. }, planner) = (item, &self.run.planner);
        // Which run is to start it is nothing that a person needs to see.
        object.set(&Object::annotation_pointer(keys::CUTOVER), live.annotation(keys::CUTOVER));
        let update = |updated: &Object, reason| {
            self.foresee(Action::Update, source, reason, diff::between(&target.kind, live, updated));
        };
        loop {
            match self.there(target).replace(&target.kind, &object, Persist::DryRun).await {
                Ok(stored) if planner.would_change_nothing(&object, &stored, live) => {
                    self.foresee(Action::Keep, source, "", Vec::new());
                }
                Ok(stored) => update(&stored, ""),
                Err(error) if error.is_conflict() => update(&object, ""),
                Err(error)
                    if error.code() == Some(422) && planner.may_recreate(item, live, &error.to_string()) =>
                {
                    update(&object, "by deleting it and creating it again, since a fixed field has changed");
                }
                Err(error) => {
                    if let Some(retry) = self.with_other_port(item, &object, &error) {
                        object = retry;
                        continue;
                    }
                    update(&object, "");
                    self.refused(item, "the change", error)?;
                }
            }
            return Ok(());
        }
    }

    fn with_other_port(&self, item: &Item, service: &Object, refusal: &ClusterError) -> Option<Object> {
        let retry = node_ports::without_refused(service, &refusal.status()?.message)?;
        let problem = format!(
            "it would get another node port, since {}; free that port, or tell its clients",
            refusal.status()?.message
        );
        self.report(Finding::warning(Check::NodePort, &item.source, problem));
        Some(retry)
    }

    pub(super) async fn foresee_purge(&self) -> Result<(), Failure> {
        let run = self.run;
        for (namespace, presence) in
            self.inventory.presence.iter().filter(|_| run.spec().purge_deleted_resources)
        {
            let foresee = async |kind: &Kind| {
                for (live, mut reason_to_spare) in run.orphans(namespace, presence, kind).await? {
                    if kind.is(&Kind::CLAIM) && reason_to_spare.is_none() {
                        reason_to_spare = run.reason_to_keep_claim(&live.reference(kind)).await?;
                    }
                    let action = if reason_to_spare.is_some() { Action::Skip } else { Action::Purge };
                    let reason =
                        reason_to_spare.map(|reason| format!("not purged: {reason}")).unwrap_or_default();
                    self.foresee(action, &kind.at(namespace, live.name()), &reason, Vec::new());
                }
                Ok::<_, Failure>(())
            };
            let kinds = presence.kinds().filter_map(|kind| run.served_there.preferred(kind.id()));
            stream::iter(kinds).map(Ok).try_for_each_concurrent(run.config().limits.applies, foresee).await?;
        }
        Ok(())
    }

    /// Reports a server's answer about `what`, which is the item or its pods. No answer is an error.
    pub(super) fn refused(&self, item: &Item, what: &str, error: ClusterError) -> Result<(), Failure> {
        let Some(status) = error.status().filter(|_| error.is_verdict()) else {
            return Err(Failure::transient(error));
        };
        let said =
            redact(item, if status.message.is_empty() { error.to_string() } else { status.message.clone() });
        let (check, namespace) = (check_behind(&said), item.target.namespace.as_deref());
        let is_the_stand_ins = namespace.is_some_and(|name| self.venue(name) != name)
            && (check == Check::Quota
                || said.contains(&format!("{STAND_IN} namespace"))
                || said.contains(&format!("namespace {STAND_IN}")));
        let remedy = match check {
            Check::PodSecurity => "harden its pods, or lower the namespace's Pod Security level",
            Check::Quota => "raise the quota, or give its pods the requests and limits that it asks for",
            Check::NodePort => "free the port, or stop pinning it",
            Check::Rights => "grant the pair that",
            _ => "change it, or mend the destination's policy or webhook",
        };
        // What it refers to may be among the objects that are yet to arrive.
        self.report(if is_the_stand_ins || error.is_not_found() {
            let problem = format!("{what} could not be tried yet: {said}; migrate once, and plan again");
            Finding::unchecked(check, &item.source, problem)
        } else {
            Finding::blocker(
                check,
                &item.source,
                format!("the destination would refuse {what}: {said}; {remedy}"),
            )
        });
        Ok(())
    }

    pub(super) fn there(&self, target: &ObjectRef) -> Cluster {
        self.run.there(target.namespace.as_deref()).impatient(PATIENCE)
    }

    fn foresee(&self, action: Action, source: &ObjectRef, reason: &str, fields: Vec<FieldChange>) {
        if self.run.spec().dry_run {
            let change = Foreseen { action, object: source.to_string(), reason: reason.to_owned(), fields };
            self.run.reporter.tell(Fact::Learnt(Insight::Change(change)));
        }
    }
}
