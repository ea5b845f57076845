//! The story of a run. Every step is safe to repeat, so a restart simply tells it again.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use jiff::Timestamp;

use super::actor::Reporter;
use super::destination::{Destination, Site};
use super::inventory::Inventory;
use super::ledger::{Fact, Outcome};
use super::lifecycle::Subject;
use super::rules::{self, Rules};
use super::volume::{Copier, Driver, Reattach};
use super::{cutover, preflight, transformations};
use crate::activation::Switchboard;
use crate::api::{Kind, MigrationSpec, Object, ObjectRef, Stage, keys, names};
use crate::apply::Applier;
use crate::cluster::{Catalog, Cluster, Query};
use crate::config::Config;
use crate::plan::scope::{self, Scope, SpecError};
use crate::plan::transform::Transformations;
use crate::plan::{Planner, Registry, select};
use crate::supervision::{Failure, Permit, Permits, Share};

/// Everything that the steps of one admitted run share.
pub struct Run {
    pub subject: Rc<Subject>,
    pub reporter: Reporter,
    pub planner: Rc<Planner>,
    pub destination: Destination,
    pub rules: Rules,
    /// The source namespaces, as they were read.
    pub namespaces: Vec<Object>,
    pub served_here: Rc<Catalog>,
    pub served_there: Catalog,
    /// Under `spec.bandwidthLimit`, volumes take turns at the whole of it.
    pub link: Option<Share>,
    /// Names what this attempt stages, which must not be committed with an earlier one's.
    pub round: String,
    applies: RefCell<Share>,
    turn: RefCell<Option<Turn>>,
}

/// What a spec refers to.
struct Found {
    scope: Scope,
    namespaces: Vec<Object>,
    rules: Rules,
    transformations: Transformations,
    destination: Destination,
}

/// A tenant's own permit, and one of `limits.migrations`.
type Turn = (Option<Permit>, Permit);

pub async fn migrate(subject: &Rc<Subject>, reporter: &Reporter, migration: &Object) -> Result<(), Failure> {
    let shared = &subject.shared;
    if cutover::settle(subject, reporter).await? == cutover::Decision::Switched {
        return cutover::resume(subject, reporter, migration).await;
    }
    let mut spec: MigrationSpec = migration.parse("spec")?;
    // A cutover starts them itself, when the time has come.
    spec.start_applications &= !spec.cutover;
    rules::settle(subject, reporter, &spec, reporter.ledger().await?.debts().clone()).await?;
    scope::check(&spec)?;
    let (scope, namespaces) = shared.resolve_scope(&spec, subject.namespace()).await?;
    let rules = Rules::find(subject, reporter, &spec, &scope.namespaces).await?;
    let transformations = transformations::find(subject, reporter, &spec, &scope.namespaces).await?;
    let destination = Destination::reach(subject, reporter, &spec).await?;

    let site = |source: &String| Site {
        cluster: destination.identity.clone(),
        server: destination.cluster.server().to_owned(),
        namespace: spec.destination_namespace(source).to_owned(),
    };
    let sites = shared.sites.take(scope.namespaces.iter().filter(|_| !spec.dry_run).map(site).collect());
    let _sites =
        reporter.waiting_for(|| "another run into the same namespace to end".to_owned(), sites).await;
    let turn = take_turn(subject, reporter, &destination).await;
    reporter.tell(Fact::Entered(Stage::Initial));

    let run = Rc::new(
        Run::begin(subject, reporter, spec, Found { scope, namespaces, rules, transformations, destination })
            .await?,
    );
    run.turn.replace(Some(turn));
    // Waiting out a dead cluster here would keep the permits from runs that could use them.
    tokio::select! {
        outcome = run.carry_out() => outcome,
        error = run.destination.outage() => Err(Failure::transient(error)),
        error = shared.source.outage() => Err(Failure::transient(error)),
    }
}

async fn take_turn(subject: &Subject, reporter: &Reporter, destination: &Destination) -> Turn {
    let (shared, namespace) = (&subject.shared, subject.namespace());
    let turn = async {
        let own = if subject.is_admin() {
            None
        } else {
            Some(shared.tenants.of(namespace).share(namespace).acquire().await)
        };
        (
            own,
            shared
                .settings
                .pools
                .migrations
                .share(namespace)
                .toward(destination.cluster.server())
                .acquire()
                .await,
        )
    };
    reporter.waiting_for(|| "its turn, under limits.migrations".to_owned(), turn).await
}

impl Run {
    async fn begin(
        subject: &Rc<Subject>,
        reporter: &Reporter,
        spec: MigrationSpec,
        Found { scope, namespaces, rules, transformations, destination }: Found,
    ) -> Result<Self, Failure> {
        let shared = &subject.shared;
        let registrations = Query::all(&Kind::REGISTRATION);
        let (source_cluster, registrations, served_here, served_there) = tokio::try_join!(
            shared.source.identity(),
            shared.source.list_if_served(&registrations),
            shared.source.discover(select::wants_group),
            destination.cluster.discover(select::wants_group),
        )?;
        let planner = Planner {
            namespaces: scope.namespaces.clone(),
            source_cluster: source_cluster.ok_or_else(|| {
                Failure::permanent("the daemon may not read namespace kube-system; grant that")
            })?,
            on_conflict: spec.on_conflict.unwrap_or(shared.config().migration.on_conflict),
            registry: Registry::new(registrations).into(),
            rancher_projects: destination
                .cluster_wide_pair()
                .platform_options
                .rancher
                .project_mappings
                .clone(),
            transformations,
            cutover: spec.cutover.then(|| subject.uid.clone()),
            signature: vec![
                (keys::MIGRATION_NAME, subject.reference.name.clone()),
                (keys::MIGRATION_NAMESPACE, subject.namespace().to_owned()),
                (keys::MIGRATION_TIME, Timestamp::now().strftime("%F-%H%M%S").to_string()),
            ],
            spec,
        };
        let run = Self {
            subject: subject.clone(),
            reporter: reporter.clone(),
            link: planner.spec.bytes_per_second().map(|_| Permits::new(1).share(&subject.uid)),
            planner: Rc::new(planner),
            applies: shared
                .settings
                .pools
                .applies
                .share(&subject.uid)
                .toward(destination.cluster.server())
                .into(),
            turn: RefCell::default(),
            round: names::digest(&[&subject.uid, &Timestamp::now().to_string()]),
            destination,
            rules,
            namespaces,
            served_here: served_here.into(),
            served_there,
        };
        for missing in &scope.missing {
            let reason = "it does not exist at the source, or is being deleted".to_owned();
            run.report_unplanned(Kind::NAMESPACE.named(missing), Outcome::Skipped(reason));
        }
        Ok(run)
    }

    async fn carry_out(self: &Rc<Self>) -> Result<(), Failure> {
        let spec = self.spec();
        if spec.includes_volumes() {
            self.carry_out_with(Copier::new(self).await?).await
        } else if spec.includes_resources() || self.destination.cluster_wide_pair().shared_storage {
            self.carry_out_with(Reattach(self)).await
        } else {
            Err(SpecError::NothingIncluded.into())
        }
    }

    async fn carry_out_with(self: &Rc<Self>, driver: impl Driver) -> Result<(), Failure> {
        self.refuse_to_migrate_onto_itself().await?;
        tokio::try_join!(self.refuse_a_stale_source(), self.refuse_an_active_destination())?;
        self.check_rights().await?;
        self.check_transformations().await?;
        if self.spec().dry_run {
            return preflight::dry_run(self, &driver).await;
        }
        if self.spec().cutover {
            return cutover::carry_out(self, &driver).await;
        }
        driver.check().await?;
        let copies_data = !driver.volumes().is_empty();
        if copies_data {
            preflight::cheap(self, &self.read_with_needs().await?).await?;
        }
        self.prepare_namespaces().await?;

        let mut inventory = driver.start().await?;
        self.reporter.tell(Fact::VolumesDone);
        // From here a workload may be started, after which its volume must not be copied again.
        self.reporter.commit(Fact::Entered(Stage::Applications)).await?;
        self.add_needs(&mut inventory).await?;
        if !copies_data {
            preflight::cheap(self, &inventory).await?;
        }
        driver.rewrite(&mut inventory).await?;
        self.converge(inventory).await?;
        self.note_refreshed().await?;
        self.reporter.tell(Fact::ResourcesDone);
        driver.follow_up().await
    }

    pub async fn read_with_needs(&self) -> Result<Inventory, Failure> {
        let mut inventory = self.read_everything().await?;
        self.add_needs(&mut inventory).await?;
        Ok(inventory)
    }

    /// Makes the destination's objects what the inventory says.
    pub async fn converge(&self, mut inventory: Inventory) -> Result<(), Failure> {
        let presence = std::mem::take(&mut inventory.presence);
        self.register(&inventory).await;
        self.withdraw_finished(&inventory.omissions).await?;
        self.apply_all(inventory).await;
        if self.spec().purge_deleted_resources {
            self.purge(&presence).await;
        }
        Ok(())
    }

    /// A run that waits for a person, or for an application, keeps no other from its turn.
    pub fn give_up_turn(&self) {
        self.turn.take();
    }

    pub async fn take_turn_again(&self) {
        self.turn.replace(Some(take_turn(&self.subject, &self.reporter, &self.destination).await));
    }

    /// From now on its requests go ahead of other runs', since an application is down.
    pub fn hurry(&self) {
        self.applies.replace_with(|share| share.clone().urgent());
    }

    pub fn spec(&self) -> &MigrationSpec {
        &self.planner.spec
    }

    pub fn config(&self) -> Arc<Config> {
        self.subject.shared.config()
    }

    /// The most bytes a second for a pass that keeps no application waiting.
    pub fn bandwidth(&self, config: &Config) -> Option<u64> {
        self.spec().bytes_per_second().into_iter().chain(config.limits.volume_bytes_per_second()).min()
    }

    /// This run's share of `limits.volumes`.
    pub fn volume_permits(&self) -> Share {
        self.subject
            .shared
            .settings
            .pools
            .volumes
            .share(&self.subject.uid)
            .toward(self.destination.cluster.server())
    }

    /// The source, within this run's share of `limits.applies`.
    pub fn here(&self) -> Cluster {
        self.subject.shared.source.limited(self.applies.borrow().clone())
    }

    /// The destination, with the credentials for objects of this namespace or of none, and
    /// within this run's share of `limits.applies`.
    pub fn there(&self, namespace: Option<&str>) -> Cluster {
        let destination = &self.destination;
        let cluster = if namespace.is_some() { &destination.cluster } else { destination.cluster_wide() };
        cluster.limited(self.applies.borrow().clone())
    }

    /// For the source, which `here` must be.
    pub fn switchboard<'a>(&self, here: &'a Cluster) -> Switchboard<'a> {
        Switchboard::knowing(here, self.planner.registry.clone(), self.served_here.clone())
    }

    pub fn applier(&self, target: &ObjectRef) -> Applier {
        Applier {
            cluster: self.there(target.namespace.as_deref()),
            judge: self.planner.clone(),
            permits: self.applies.borrow().clone(),
            policy: self.subject.shared.settings.retries.clone(),
        }
    }

    /// Reports on an object that was not among those planned.
    pub fn report_unplanned(&self, object: ObjectRef, outcome: Outcome) {
        self.reporter.tell(Fact::Planned(1));
        self.reporter.tell(Fact::Resource(object, outcome));
    }
}
