//! What follows the point of no return: marking both sides, and starting the destination.

use std::collections::{BTreeSet, HashSet};

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;

use super::decision::release_claims;
use super::{phase, record};
use crate::activation::{Afterwards, StartOptions, Switchboard, mark_side, read_side};
use crate::api::{Active, ActiveSide, CutoverPhase, Kind, MigrationSpec, Object, ObjectRef, Stage};
use crate::cluster::{Cluster, Query};
use crate::migration::actor::Reporter;
use crate::migration::destination::Destination;
use crate::migration::ledger::{Fact, Ledger};
use crate::migration::lifecycle::Subject;
use crate::plan::application;
use crate::supervision::Failure;
use crate::supervision::faults::die_if_asked;

pub const STARTED_AGAIN: &str =
    "was started again at the source, so the destination was left as it was; see that it is parked";

pub struct Handover<'a> {
    subject: &'a Subject,
    reporter: &'a Reporter,
    spec: &'a MigrationSpec,
    /// At the source.
    namespaces: &'a BTreeSet<String>,
    there: &'a Cluster,
}

/// Takes up a cutover that was interrupted past its point of no return.
pub async fn resume(subject: &Subject, reporter: &Reporter, migration: &Object) -> Result<(), Failure> {
    let spec: MigrationSpec = migration.parse("spec")?;
    let namespaces = reporter.consult(Ledger::cutover).await?.namespaces.into_iter();
    let namespaces = namespaces.filter(|namespace| subject.may_touch(namespace)).collect();
    let destination = Destination::reach(subject, reporter, &spec).await?;
    let handover = Handover::new(subject, reporter, &spec, &namespaces, &destination);
    handover.check_nobody_went_back().await?;
    handover.start(&handover.switchboard().await?, &[]).await
}

impl<'a> Handover<'a> {
    pub fn new(
        subject: &'a Subject,
        reporter: &'a Reporter,
        spec: &'a MigrationSpec,
        namespaces: &'a BTreeSet<String>,
        destination: &'a Destination,
    ) -> Self {
        Self { subject, reporter, spec, namespaces, there: &destination.cluster }
    }

    /// A new namespace admits no pod until it has its default account.
    pub async fn await_accounts(&self) -> Result<(), Failure> {
        let patience = self.subject.shared.config().timeouts.request;
        let wait = async |(_, namespace)| {
            self.there
                .wait_until(&Kind::SERVICE_ACCOUNT.at(namespace, "default"), patience, |found| {
                    found.is_some()
                })
                .await
        };
        Ok(try_join_all(self.sides().map(wait)).await.map(drop)?)
    }

    /// Early, so that no quota or policy can refuse them once it is too late to turn back.
    pub async fn prepare_marks(&self) -> Result<(), Failure> {
        let source = &self.subject.shared.source;
        let marks = self.sides().flat_map(|(here, there)| [(source, here), (self.there, there)]);
        let create = async |(cluster, namespace): (&Cluster, &str)| {
            cluster.create_if_absent(&Kind::CONFIG_MAP, &ActiveSide::blank(namespace)).await
        };
        Ok(try_join_all(marks.map(create)).await.map(drop)?)
    }

    /// Apart from [`Self::start`], so that its discovery need not fall in the downtime.
    pub async fn switchboard(&self) -> Result<Switchboard<'a>, Failure> {
        Switchboard::new(self.there, "", &|_| ()).await
    }

    /// While this run was interrupted, somebody may have given up on it.
    async fn check_nobody_went_back(&self) -> Result<(), Failure> {
        let source = &self.subject.shared.source;
        let board = Switchboard::new(source, "", &|_| ()).await?;
        for (here, there) in self.sides() {
            self.check_not_parked(there).await?;
            let is_overruled = read_side(source, here).await?.was_made(Active::Here, &self.subject.reference);
            let revived = board.for_cutover(here, &self.subject.uid).first_revived().await?;
            if let Some(revived) = revived.or(is_overruled.then(|| Kind::NAMESPACE.named(here))) {
                return Err(Failure::permanent(format!("{revived} {STARTED_AGAIN}")));
            }
        }
        Ok(())
    }

    async fn check_not_parked(&self, namespace: &str) -> Result<(), Failure> {
        if read_side(self.there, namespace).await?.was_made(Active::Parked, &self.subject.reference) {
            return Err(Failure::permanent(format!(
                "somebody parked namespace {namespace} on the destination before it was ready"
            )));
        }
        Ok(())
    }

    /// What was applied early, and has since been deleted at the source, stays parked.
    pub async fn keep_only(
        &self,
        board: &Switchboard<'_>,
        targets: &HashSet<ObjectRef>,
    ) -> Result<(), Failure> {
        let names: HashSet<_> = targets
            .iter()
            .map(|target| (target.kind.id(), target.namespace.as_deref(), &*target.name))
            .collect();
        let is_wanted =
            |kind: &Kind, object: &Object| names.contains(&(kind.id(), object.namespace(), object.name()));
        let keep =
            async |(_, there)| board.for_cutover(there, &self.subject.uid).disown_unless(is_wanted).await;
        try_join_all(self.sides().map(keep)).await.map(drop)
    }

    /// Returns once the application is ready, with the workloads that its operators are to make
    /// again. Safe to repeat.
    pub async fn start(&self, board: &Switchboard<'_>, rebuilt: &[ObjectRef]) -> Result<(), Failure> {
        self.reporter.tell(Fact::VolumesDone);
        self.reporter.tell(Fact::Entered(Stage::Applications));
        try_join_all(self.sides().map(|(here, there)| self.mark(here, there))).await?;
        die_if_asked("marked");
        self.reporter.tell(phase(CutoverPhase::Starting));
        let starts = join_all(self.sides().map(|(_, there)| self.start_namespace(board, there))).await;
        starts.into_iter().collect::<Result<(), _>>()?;
        try_join_all(rebuilt.iter().map(|workload| self.await_rebuilt(workload))).await?;
        try_join_all(self.sides().map(|(_, there)| self.check_not_parked(there))).await?;

        let now = Timestamp::now();
        self.reporter.tell(record(move |status| {
            status.downtime_seconds = status.downtime_seconds.or(status.seconds_since_stop(now));
            status.phase = CutoverPhase::Done;
        }));
        self.reporter.tell(Fact::ResourcesDone);
        release_claims(self.subject, self.namespaces, Afterwards::StillParked).await
    }

    async fn mark(&self, here: &str, there: &str) -> Result<(), Failure> {
        let source = &self.subject.shared.source;
        let mark = async |cluster: &Cluster, namespace: &str, active: Active, other: String| {
            let data = ActiveSide::decision(active, &other, &self.subject.reference, &self.spec.selectors);
            mark_side(cluster, namespace, data).await
        };
        let pair = &self.spec.cluster_pair;
        // In this order, so that a source which says nothing has no destination that has started.
        mark(source, here, Active::Elsewhere, format!("namespace {there} of pair {pair}")).await?;
        mark(self.there, there, Active::Here, format!("namespace {here} of the source")).await
    }

    async fn start_namespace(&self, board: &Switchboard<'_>, namespace: &str) -> Result<(), Failure> {
        let Subject { shared, uid, .. } = self.subject;
        let board = board.for_cutover(namespace, uid);
        board.activate_all(&StartOptions { source: Some(&shared.source), force: false }).await?;
        die_if_asked("started");
        match board.await_ready(shared.config().cutover.ready_timeout).await? {
            None => Ok(()),
            Some(late) => Err(Failure::permanent(format!(
                "{late} was not ready within cutover.ready_timeout{}",
                self.complaint(&late).await.map(|words| format!(": {words}")).unwrap_or_default()
            ))),
        }
    }

    async fn await_rebuilt(&self, workload: &ObjectRef) -> Result<(), Failure> {
        let is_up = |found: Option<&Object>| {
            found.is_some_and(|found| {
                found.at("/spec/replicas") != 0 && application::is_ready(&workload.kind, found)
            })
        };
        let found = self
            .there
            .wait_until(workload, self.subject.shared.config().cutover.ready_timeout, is_up)
            .await?;
        if is_up(found.as_ref()) {
            return Ok(());
        }
        Err(Failure::permanent(format!(
            "{workload} was not ready within cutover.ready_timeout; check that its operator runs on the destination"
        )))
    }

    /// The latest warning about an object, or about what is named after it.
    async fn complaint(&self, object: &ObjectRef) -> Option<String> {
        let query = Query::within(&Kind::EVENT, object.namespace.as_deref()?).with_field("type", "Warning");
        let events = self.there.once().list(&query).await.ok()?;
        let its_own =
            events.iter().filter(|event| event.text("/involvedObject/name").starts_with(&object.name));
        Some(its_own.max_by_key(|event| event.text("/lastTimestamp"))?.text("/message").to_owned())
    }

    /// Each namespace's name at the source, and on the destination.
    fn sides(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.namespaces.iter().map(|here| (here.as_str(), self.spec.destination_namespace(here)))
    }
}
