//! What follows the point of no return: marking both sides, and starting the destination.

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use serde_json::json;

use super::{phase, record};
use crate::activation::{Report, StartOptions, Switchboard};
use crate::api::{ActiveSide, CutoverPhase, Kind, MigrationSpec, Object, ObjectRef, Stage};
use crate::cluster::{Cluster, Query};
use crate::migration::actor::Reporter;
use crate::migration::destination::Destination;
use crate::migration::ledger::Fact;
use crate::migration::lifecycle::Subject;
use crate::supervision::Failure;
use crate::supervision::faults::die_if_asked;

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
    let namespaces = reporter.ledger().await?.cutover().namespaces.into_iter();
    let namespaces = namespaces.filter(|namespace| subject.may_touch(namespace)).collect();
    let destination = Destination::reach(subject, reporter, &spec).await?;
    let handover = Handover::new(subject, reporter, &spec, &namespaces, &destination);
    handover.start(&handover.switchboard().await?).await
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
        let patience = self.subject.shared.config.timeouts.request;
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

    /// Returns once the application is ready. Safe to repeat.
    pub async fn start(&self, board: &Switchboard<'_>) -> Result<(), Failure> {
        self.reporter.tell(Fact::VolumesDone);
        self.reporter.tell(Fact::Entered(Stage::Applications));
        try_join_all(self.sides().map(|(here, there)| self.mark(here, there))).await?;
        die_if_asked("marked");
        self.reporter.tell(phase(CutoverPhase::Starting));
        let starts = join_all(self.sides().map(|(_, there)| self.start_namespace(board, there))).await;
        starts.into_iter().collect::<Result<(), _>>()?;

        let now = Timestamp::now();
        self.reporter.tell(record(move |status| {
            let downtime =
                status.stop_timestamp.as_ref().map(|since| now.duration_since(since.0).as_millis());
            status.downtime_seconds =
                status.downtime_seconds.or(downtime.map(|millis| millis as f64 / 1000.0));
            status.phase = CutoverPhase::Done;
        }));
        self.reporter.tell(Fact::ResourcesDone);
        Ok(())
    }

    async fn mark(&self, here: &str, there: &str) -> Result<(), Failure> {
        let source = &self.subject.shared.source;
        let mark = async |cluster: &Cluster, namespace: &str, active: &str, other: String| {
            let data = json!({
                "active": active,
                "otherSide": other,
                "migration": self.subject.reference.path(),
                "selectors": json!(self.spec.selectors).to_string(),
                "time": Timestamp::now().strftime("%FT%TZ").to_string(),
            });
            match cluster.patch(&ActiveSide::of(namespace), &json!({"data": data})).await {
                Err(error) if error.is_not_found() => {
                    let mut mark = ActiveSide::blank(namespace);
                    mark.set("/data", data);
                    cluster.create_if_absent(&Kind::CONFIG_MAP, &mark).await
                }
                patched => patched,
            }
        };
        let pair = &self.spec.cluster_pair;
        tokio::try_join!(
            mark(source, here, ActiveSide::ELSEWHERE, format!("namespace {there} of pair {pair}")),
            mark(self.there, there, ActiveSide::HERE, format!("namespace {here} of the source")),
        )?;
        Ok(())
    }

    async fn start_namespace(&self, board: &Switchboard<'_>, namespace: &str) -> Result<(), Failure> {
        let Subject { shared, uid, .. } = self.subject;
        let first_failure = RefCell::new(None);
        let note = |report| {
            if let Report::Failed(object, failure) = report {
                first_failure
                    .borrow_mut()
                    .get_or_insert(failure.reword(|cause| format!("{object} was not started: {cause}")));
            }
        };
        let board = board.for_cutover(namespace, uid).reporting_to(&note);
        board.activate(&StartOptions { source: Some(&shared.source), force: false }).await?;
        first_failure.take().map_or(Ok(()), Err)?;
        die_if_asked("started");
        match board.await_ready(shared.config.cutover.ready_timeout).await? {
            None => Ok(()),
            Some(late) => Err(Failure::permanent(format!(
                "{late} was not ready within cutover.ready_timeout{}",
                self.complaint(&late).await.map(|words| format!(": {words}")).unwrap_or_default()
            ))),
        }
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
