//! What follows the point of no return: handing over, and starting the destination.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use tokio::time::timeout;

use super::driver::Driver;
use super::rebuilt;
use super::rollback::{release_claims, stopped_namespaces};
use crate::activation::{Afterwards, StartOptions, Workloads, read_mark, refused};
use crate::api::{
    ATTRIBUTES_CLASS, Active, CutoverPhase, Kind, Mark, MigrationSpec, Object, ObjectRef, Stage, keys,
};
use crate::bridge::Homecoming;
use crate::cluster::{Cluster, Query};
use crate::handover::{Cutover, Refusal, Side, Step};
use crate::migration::admission::connect;
use crate::migration::bridging;
use crate::migration::context::{Destination, MigrationContext, RunContext};
use crate::migration::copy::report_class;
use crate::migration::movers::{sweep_destination, sweep_source};
use crate::migration::status::{CutoverEvent, Reporter, RunEvent};
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Cause, Failure, Result};

/// For a Service to have the pods that are ready.
const ENDPOINTS: Duration = Duration::from_secs(5);

/// Takes up a cutover that was interrupted past its point of no return.
pub async fn resume(migration: &MigrationContext, reporter: &Reporter, spec: &MigrationSpec) -> Result<()> {
    let namespaces = stopped_namespaces(migration, reporter, spec).await?.into_iter().collect();
    let destination = connect(migration, reporter, spec).await?;
    let start = DestinationStart::new(migration, reporter, spec, &namespaces, &destination);
    let mut driver = start.driver(Cutover::SWITCHED);
    driver.advance_to(Step::ConfirmStopped).await?;
    start.confirm_source_stopped().await?;
    driver.advance_to(Step::StartDestination).await?;
    start.run(&start.workloads().await?, &mut driver, async { Ok(()) }).await
}

/// For a run that has failed past its point of no return. The destination is the active side all the same.
pub async fn let_calls_go(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
    destination: &Cluster,
) -> Result<()> {
    let namespaces = &stopped_namespaces(migration, reporter, spec).await?.into_iter().collect();
    let start = DestinationStart { migration, reporter, spec, namespaces, destination };
    let homecomings =
        start.call_services_home(&start.workloads().await?, &start.driver(Cutover::SWITCHED)).await?;
    start.let_calls_through(homecomings).await
}

/// For a run that has started a second copy, and stopped nothing.
pub async fn await_started(RunContext { migration, planner, clusters, reporter }: &RunContext) -> Result<()> {
    let start =
        DestinationStart::new(migration, reporter, &planner.spec, &planner.namespaces, &clusters.remote);
    let workloads = start.workloads().await?;
    let ready = start.await_each(start.sides().map(|(_, mapped)| workloads.within(mapped)));
    reporter.waiting_for(|| "its workloads to be ready on the destination".to_owned(), ready).await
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

    pub fn driver(&self, cutover: Cutover) -> Driver<'a> {
        Driver::new(self.migration, self.reporter, self.spec, cutover, self.namespaces)
            .toward(self.destination)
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
            cluster.create_if_absent(&Kind::CONFIG_MAP, &Mark::blank(namespace)).await
        };
        Ok(try_join_all(marks.map(create)).await.map(drop)?)
    }

    /// Separate from [`Self::run`], so that discovery does not add to the downtime.
    pub async fn workloads(&self) -> Result<Workloads<'a>> {
        Workloads::discover(self.destination).await
    }

    async fn confirm_source_stopped(&self) -> Result<()> {
        let workloads = Workloads::discover(&self.migration.shared.source).await?;
        let token = self.migration.new_token();
        for namespace in self.namespaces {
            if let Some(revived) =
                workloads.for_cutover(namespace, &self.migration.uid).keep_stopped(&token).await?
            {
                let problem = "was started again at the source, so the destination was left as it was; see that it is parked";
                return Err(
                    Failure::permanent(format!("{revived} {problem}")).caused_by(Cause::SourceRestarted)
                );
            }
        }
        Ok(())
    }

    async fn check_not_parked(&self, namespace: &str) -> Result<()> {
        let is_parked =
            read_mark(self.destination, namespace).await?.was_made(Active::Parked, &self.migration.uid);
        if is_parked { Err(refused(namespace, Refusal::Parked)) } else { Ok(()) }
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

    /// Returns once the application is ready, with the workloads that its operators are to make again.
    /// `last_look` follows that, while the senders are still there.
    pub async fn run(
        &self,
        workloads: &Workloads<'_>,
        driver: &mut Driver<'_>,
        last_look: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        die_if_asked("marked");
        let mapped: Vec<_> = self.sides().map(|(_, mapped)| mapped.to_owned()).collect();
        // No receiver writes any more, and one that is slow to go must not keep the application down.
        let (started, removed) = tokio::join!(
            self.start(workloads, driver),
            sweep_destination(self.migration, self.destination, &mapped, &[])
        );
        started.and(removed)?;
        last_look.await?;
        if self.spec.selectors.is_empty() {
            let left = bridging::leave_callees(self.migration, self.destination, |name| {
                self.namespaces.contains(name)
            });
            if let Err(failure) = left.await {
                self.migration
                    .warn("BridgesLeft", &format!("a bridge may be left that has no callers: {failure}"))
                    .await;
            }
        }
        sweep_source(self.migration, &[]).await?;
        self.reporter.tell(RunEvent::MoverNamespaces(Vec::new()));
        try_join_all(self.sides().map(|(original, mapped)| self.report_classes(original, mapped)))
            .await
            .map(drop)
    }

    async fn start(&self, workloads: &Workloads<'_>, driver: &mut Driver<'_>) -> Result<()> {
        self.reporter.tell(RunEvent::VolumesDone);
        self.reporter.tell(RunEvent::Entered(Stage::Applications));
        self.reporter.cutover(CutoverEvent::Entered(CutoverPhase::Starting));
        let homecomings = self.call_services_home(workloads, driver).await?;
        let starts = self.namespaces.iter().map(|original| self.start_namespace(workloads, driver, original));
        join_all(starts).await.into_iter().collect::<Result<(), _>>()?;
        die_if_asked("started");
        driver.advance_to(Step::ForwardCalls).await?;

        // Its readiness may itself wait for a call that is held.
        let ready = self.await_ready(workloads).shared();
        let _ = timeout(self.time_to_hold().await?, ready.clone()).await;
        let (ready, opened) = tokio::join!(ready, self.let_calls_through(homecomings));
        ready.and(opened)?;
        self.reporter.tell(RunEvent::ResourcesDone);
        release_claims(self.migration, self.namespaces, Afterwards::StillParked).await
    }

    async fn await_ready(&self, workloads: &Workloads<'_>) -> Result<()> {
        self.await_each(self.sides().map(|(_, mapped)| workloads.for_cutover(mapped, &self.migration.uid)))
            .await?;
        self.await_rebuilt().await?;
        try_join_all(self.sides().map(|(_, mapped)| self.check_not_parked(mapped))).await?;
        self.reporter.cutover(CutoverEvent::DestinationReady);
        Ok(())
    }

    async fn await_each(&self, namespaces: impl Iterator<Item = Workloads<'_>>) -> Result<()> {
        let patience = self.migration.shared.config().cutover.ready_timeout;
        let wait = async |workloads: Workloads| match workloads.await_ready(patience).await? {
            None => Ok(()),
            Some(late) => Err(Failure::permanent(format!(
                "{late} was not ready within cutover.ready_timeout{}",
                self.destination
                    .why_unready(&late)
                    .await
                    .map(|words| format!(": {words}"))
                    .unwrap_or_default()
            ))),
        };
        join_all(namespaces.map(wait)).await.into_iter().collect()
    }

    /// What is left of the downtime limit.
    async fn time_to_hold(&self) -> Result<Duration> {
        let limit = self.migration.downtime_limit(self.spec);
        let down =
            self.reporter.status().await?.cutover().seconds_since_stop(Timestamp::now()).unwrap_or_default();
        Ok(limit.saturating_sub(Duration::try_from_secs_f64(down).unwrap_or_default()))
    }

    async fn call_services_home(
        &self,
        workloads: &Workloads<'_>,
        driver: &Driver<'_>,
    ) -> Result<Vec<Homecoming>> {
        let call = async |(original, mapped)| {
            let starter = driver.record_for(Side::Destination, original);
            workloads.for_cutover(mapped, &self.migration.uid).call_services_home(&starter).await
        };
        try_join_all(self.sides().map(call)).await
    }

    /// The destination's own entrances are no longer in the way, so the source's calls cannot go round.
    async fn let_calls_through(&self, homecomings: Vec<Homecoming>) -> Result<()> {
        if self.spec.bridge {
            bridging::forward_calls(self.migration, self.namespaces).await?;
        }
        let retired =
            try_join_all(homecomings.into_iter().map(|one| one.finish(self.destination, ENDPOINTS))).await?;
        bridging::remove_exits(self.migration, &retired.concat()).await
    }

    async fn report_classes(&self, original: &str, mapped: &str) -> Result<()> {
        let has_a_class = |claim: Object| {
            let is_its_own = claim.annotation(keys::CUTOVER) == Some(&self.migration.uid);
            (is_its_own && !claim.text(ATTRIBUTES_CLASS).is_empty()).then(|| claim.name().to_owned())
        };
        let names = self.destination.list_as(&Query::within(&Kind::CLAIM, mapped), has_a_class).await?;
        let report = |name: &String| {
            let claims = [original, mapped].map(|namespace| Kind::CLAIM.at(namespace, name));
            report_class(self.migration, self.reporter, self.destination, claims)
        };
        try_join_all(names.iter().map(report)).await.map(drop)
    }

    async fn start_namespace(
        &self,
        workloads: &Workloads<'_>,
        driver: &Driver<'_>,
        original: &str,
    ) -> Result<()> {
        let MigrationContext { shared, uid, .. } = self.migration;
        let workloads = workloads.for_cutover(self.spec.destination_namespace(original), uid);
        let (run, epoch) =
            (driver.record_for(Side::Destination, original), driver.epoch_of_destination(original));
        let options = StartOptions { source: Some(&shared.source), force: false };
        workloads.unattended(async |all| all.start_all(&run, epoch, &options).await).await.map(drop)
    }

    async fn await_rebuilt(&self) -> Result<()> {
        let mut entries = self.reporter.status().await?.cutover().rebuilt;
        // The status is not Drover's alone to write.
        entries.retain(|entry| self.sides().any(|(_, mapped)| entry.split('/').next() == Some(mapped)));
        let patience = self.migration.shared.config().cutover.ready_timeout;
        try_join_all(entries.iter().map(|entry| rebuilt::await_one(self.destination, entry, patience)))
            .await
            .map(drop)
    }

    /// Each namespace's name at the source, and on the destination.
    fn sides(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.namespaces.iter().map(|original| (original.as_str(), self.spec.destination_namespace(original)))
    }
}
