//! From a Migration to a [`Run`]: finding all that its spec refers to, and waiting for its turn.

use std::rc::Rc;

use jiff::Timestamp;

use super::actor::Reporter;
use super::destination::{Destination, Site};
use super::ledger::{Fact, Outcome};
use super::lifecycle::Subject;
use super::rules::{self, Rules};
use super::run::{Found, Run};
use super::transformations;
use crate::api::{Kind, MigrationSpec, Object, Stage, keys};
use crate::cluster::Query;
use crate::plan::{Planner, Registry, scope, select};
use crate::supervision::{Failure, Lock, Permit};

/// A tenant's own permit, and one of `limits.migrations`.
pub type Turn = (Option<Permit>, Permit);

/// Also gives the lock on the run's destination namespaces.
pub async fn admit<'a>(
    subject: &'a Rc<Subject>,
    reporter: &Reporter,
    migration: &Object,
) -> Result<(Rc<Run>, Lock<'a, Site>), Failure> {
    let shared = &subject.shared;
    let mut spec: MigrationSpec = migration.parse("spec")?;
    // A cutover starts them itself, when the time has come.
    spec.start_applications &= !spec.cutover;
    rules::settle(subject, reporter, &spec, reporter.consult(|ledger| ledger.debts().clone()).await?).await?;

    scope::check(&spec)?;
    let (scope, namespaces) = shared.resolve_scope(&spec, subject.namespace()).await?;
    check_size(scope.namespaces.len(), shared.config().migration.max_namespaces)?;
    let rules = Rules::find(subject, reporter, &spec, &scope.namespaces).await?;
    let transformations = transformations::find(subject, reporter, &spec, &scope.namespaces).await?;
    let destination = Destination::reach(subject, reporter, &spec).await?;

    let sites = scope.namespaces.iter().map(|source| destination.site(spec.destination_namespace(source)));
    let lock = shared.sites.take(sites.filter(|_| !spec.dry_run).collect());
    let lock = reporter.waiting_for(|| "another run into the same namespace to end".to_owned(), lock).await;
    let turn = take_turn(subject, reporter, &destination).await;
    reporter.tell(Fact::Entered(Stage::Initial));

    let registrations = Query::all(&Kind::REGISTRATION);
    let (source_cluster, registrations, served_here, served_there) = tokio::try_join!(
        shared.source.identity(),
        shared.source.list_if_served(&registrations),
        shared.source.discover(select::wants_group),
        destination.cluster.discover(select::wants_group),
    )?;
    let unknown_source = || Failure::permanent("the daemon may not read namespace kube-system; grant that");
    let planner = Planner {
        namespaces: scope.namespaces,
        source_cluster: source_cluster.ok_or_else(unknown_source)?,
        on_conflict: spec.on_conflict.unwrap_or(shared.config().migration.on_conflict),
        registry: Registry::new(registrations).into(),
        rancher_projects: destination.cluster_wide_pair().platform_options.rancher.project_mappings.clone(),
        transformations,
        cutover: spec.cutover.then(|| subject.uid.clone()),
        signature: signature(subject),
        spec,
    };
    let found = Found { planner, destination, rules, namespaces, served_here, served_there };
    let run = Rc::new(Run::new(subject, reporter, found, turn));
    for missing in &scope.missing {
        let reason = "it does not exist at the source, or is being deleted".to_owned();
        run.report_unplanned(Kind::NAMESPACE.named(missing), Outcome::Skipped(reason));
    }
    Ok((run, lock))
}

pub async fn take_turn(subject: &Subject, reporter: &Reporter, destination: &Destination) -> Turn {
    let (shared, namespace) = (&subject.shared, subject.namespace());
    let own = (!subject.is_admin()).then(|| shared.tenants.of(namespace).share(namespace));
    let common = shared.settings.pools.migrations.share(namespace).toward(destination.cluster.server());
    let turn = async {
        let own = match &own {
            Some(own) => Some(own.acquire().await),
            None => None,
        };
        (own, common.acquire().await)
    };
    reporter.waiting_for(|| "its turn, under limits.migrations".to_owned(), turn).await
}

fn check_size(namespaces: usize, most: usize) -> Result<(), Failure> {
    if namespaces > most {
        return Err(Failure::permanent(format!(
            "it has {namespaces} namespaces, and one run may have {most}; split it, or raise migration.max_namespaces"
        )));
    }
    Ok(())
}

/// The annotations by which Stork's tools know which run wrote an object.
fn signature(subject: &Subject) -> Vec<(&'static str, String)> {
    vec![
        (keys::MIGRATION_NAME, subject.reference.name.clone()),
        (keys::MIGRATION_NAMESPACE, subject.namespace().to_owned()),
        (keys::MIGRATION_TIME, Timestamp::now().strftime("%F-%H%M%S").to_string()),
    ]
}
