//! What follows the point of no return: marking both sides, and starting the destination.

use std::collections::{BTreeSet, HashSet};

use futures::future::{join_all, try_join_all};

use super::rollback::release_claims;
use crate::activation::{Afterwards, StartOptions, Workloads, mark_side, read_side};
use crate::api::{Active, ActiveSide, CutoverPhase, Kind, MigrationSpec, Object, ObjectRef, Stage};
use crate::cluster::{Cluster, Query};
use crate::migration::admission::connect;
use crate::migration::context::{Destination, MigrationContext};
use crate::migration::status::{CutoverEvent, Reporter, RunEvent};
use crate::plan::application;
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Cause, Failure, Result};

/// Takes up a cutover that was interrupted past its point of no return.
pub async fn resume(migration: &MigrationContext, reporter: &Reporter, spec: &MigrationSpec) -> Result<()> {
    let namespaces = reporter.status().await?.cutover().namespaces.into_iter();
    let namespaces = namespaces.filter(|namespace| migration.may_touch(namespace)).collect();
    let destination = connect(migration, reporter, spec).await?;
    let start = DestinationStart::new(migration, reporter, spec, &namespaces, &destination);
    start.check_nobody_went_back().await?;
    start.run(&start.workloads().await?, &[]).await
}

/// The start of an application on the destination.
pub struct DestinationStart<'a> {
    migration: &'a MigrationContext,
    reporter: &'a Reporter,
    spec: &'a MigrationSpec,
    /// By their names at the source.
    namespaces: &'a BTreeSet<String>,
    destination: &'a Cluster,
}

impl<'a> DestinationStart<'a> {
    pub fn new(
        migration: &'a MigrationContext,
        reporter: &'a Reporter,
        spec: &'a MigrationSpec,
        namespaces: &'a BTreeSet<String>,
        destination: &'a Destination,
    ) -> Self {
        Self { migration, reporter, spec, namespaces, destination: &destination.cluster }
    }

    /// A new namespace admits no pod until it has its default account.
    pub async fn await_accounts(&self) -> Result<()> {
        let patience = self.migration.shared.config().timeouts.request;
        let wait = async |(_, mapped)| {
            self.destination.wait_for(&Kind::SERVICE_ACCOUNT.at(mapped, "default"), patience).await
        };
        Ok(try_join_all(self.sides().map(wait)).await.map(drop)?)
    }

    /// Creates the marks before the stop, so that no quota or policy can refuse them after the switch.
    pub async fn prepare_marks(&self) -> Result<()> {
        let source = &self.migration.shared.source;
        let marks =
            self.sides().flat_map(|(original, mapped)| [(source, original), (self.destination, mapped)]);
        let create = async |(cluster, namespace): (&Cluster, &str)| {
            cluster.create_if_absent(&Kind::CONFIG_MAP, &ActiveSide::blank(namespace)).await
        };
        Ok(try_join_all(marks.map(create)).await.map(drop)?)
    }

    /// Separate from [`Self::run`], so that discovery does not add to the downtime.
    pub async fn workloads(&self) -> Result<Workloads<'a>> {
        Workloads::discover(self.destination).await
    }

    /// While this run was interrupted, somebody may have given up on it.
    async fn check_nobody_went_back(&self) -> Result<()> {
        let source = &self.migration.shared.source;
        let workloads = Workloads::discover(source).await?;
        for (original, mapped) in self.sides() {
            self.check_not_parked(mapped).await?;
            let is_overruled =
                read_side(source, original).await?.was_made(Active::Here, &self.migration.reference);
            let revived = workloads.for_cutover(original, &self.migration.uid).first_revived().await?;
            if let Some(revived) = revived.or(is_overruled.then(|| Kind::NAMESPACE.named(original))) {
                let problem = "was started again at the source, so the destination was left as it was; see that it is parked";
                return Err(
                    Failure::permanent(format!("{revived} {problem}")).caused_by(Cause::SourceRestarted)
                );
            }
        }
        Ok(())
    }

    async fn check_not_parked(&self, namespace: &str) -> Result<()> {
        if read_side(self.destination, namespace).await?.was_made(Active::Parked, &self.migration.reference) {
            return Err(Failure::permanent(format!(
                "somebody parked namespace {namespace} on the destination before it was ready"
            )));
        }
        Ok(())
    }

    /// What was applied early, and has since been deleted at the source, stays parked.
    pub async fn keep_only(&self, workloads: &Workloads<'_>, targets: &HashSet<ObjectRef>) -> Result<()> {
        let names: HashSet<_> =
            targets.iter().map(|one| (one.kind.id(), one.namespace.as_deref(), &*one.name)).collect();
        let is_wanted =
            |kind: &Kind, object: &Object| names.contains(&(kind.id(), object.namespace(), object.name()));
        let keep = async |(_, mapped)| {
            workloads.for_cutover(mapped, &self.migration.uid).disown_unless(is_wanted).await
        };
        try_join_all(self.sides().map(keep)).await.map(drop)
    }

    /// Returns once the application is ready, with the workloads that its operators are to make
    /// again. Safe to repeat.
    pub async fn run(&self, workloads: &Workloads<'_>, rebuilt: &[ObjectRef]) -> Result<()> {
        self.reporter.tell(RunEvent::VolumesDone);
        self.reporter.tell(RunEvent::Entered(Stage::Applications));
        try_join_all(self.sides().map(|(original, mapped)| self.mark(original, mapped))).await?;
        die_if_asked("marked");
        self.reporter.cutover(CutoverEvent::Entered(CutoverPhase::Starting));
        let starts = join_all(self.sides().map(|(_, mapped)| self.start_namespace(workloads, mapped))).await;
        starts.into_iter().collect::<Result<(), _>>()?;
        try_join_all(rebuilt.iter().map(|workload| self.await_rebuilt(workload))).await?;
        try_join_all(self.sides().map(|(_, mapped)| self.check_not_parked(mapped))).await?;

        self.reporter.cutover(CutoverEvent::DestinationReady);
        self.reporter.tell(RunEvent::ResourcesDone);
        release_claims(self.migration, self.namespaces, Afterwards::StillParked).await
    }

    async fn mark(&self, original: &str, mapped: &str) -> Result<()> {
        let source = &self.migration.shared.source;
        let mark = async |cluster: &Cluster, namespace: &str, active: Active, other: String| {
            let data = ActiveSide::decision(active, &other, &self.migration.reference, &self.spec.selectors);
            mark_side(cluster, namespace, data).await
        };
        let pair = &self.spec.cluster_pair;
        // Mark the source first: recovery takes an unmarked source to mean that the destination never started.
        mark(source, original, Active::Elsewhere, format!("namespace {mapped} of pair {pair}")).await?;
        mark(self.destination, mapped, Active::Here, format!("namespace {original} of the source")).await
    }

    async fn start_namespace(&self, workloads: &Workloads<'_>, namespace: &str) -> Result<()> {
        let MigrationContext { shared, uid, .. } = self.migration;
        let workloads = workloads.for_cutover(namespace, uid);
        workloads.activate_all(&StartOptions { source: Some(&shared.source), force: false }).await?;
        die_if_asked("started");
        match workloads.await_ready(shared.config().cutover.ready_timeout).await? {
            None => Ok(()),
            Some(late) => Err(Failure::permanent(format!(
                "{late} was not ready within cutover.ready_timeout{}",
                self.latest_warning(&late).await.map(|words| format!(": {words}")).unwrap_or_default()
            ))),
        }
    }

    async fn await_rebuilt(&self, workload: &ObjectRef) -> Result<()> {
        let is_up = |found: Option<&Object>| {
            found.is_some_and(|found| {
                found.at("/spec/replicas") != 0 && application::is_ready(&workload.kind, found)
            })
        };
        let patience = self.migration.shared.config().cutover.ready_timeout;
        if is_up(self.destination.wait_until(workload, patience, is_up).await?.as_ref()) {
            return Ok(());
        }
        Err(Failure::permanent(format!(
            "{workload} was not ready within cutover.ready_timeout; check that its operator runs on the destination"
        )))
    }

    /// The latest warning about an object, or about what is named after it.
    async fn latest_warning(&self, object: &ObjectRef) -> Option<String> {
        let query = Query::within(&Kind::EVENT, object.namespace.as_deref()?).with_field("type", "Warning");
        let events = self.destination.once().list(&query).await.ok()?;
        let its_own =
            events.iter().filter(|event| event.text("/involvedObject/name").starts_with(&object.name));
        Some(its_own.max_by_key(|event| event.text("/lastTimestamp"))?.text("/message").to_owned())
    }

    /// Each namespace's name at the source, and on the destination.
    fn sides(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.namespaces.iter().map(|original| (original.as_str(), self.spec.destination_namespace(original)))
    }
}
