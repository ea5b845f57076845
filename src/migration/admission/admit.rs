//! Admitting one attempt at a Migration.

use std::rc::Rc;

use jiff::Timestamp;

use super::connect::connect;
use super::turn::Turn;
use super::{reclass, stashes, transformations};
use crate::api::{Kind, MigrationSpec, Object, Stage, keys};
use crate::cluster::Query;
use crate::migration::context::{Clusters, MigrationContext, RunContext, Site};
use crate::migration::rules::Rules;
use crate::migration::status::{Outcome, Reporter, RunEvent};
use crate::plan::{Planner, Registry, Skew, scope, select};
use crate::supervision::{Failure, Lock, Result};

pub struct Admission<'a> {
    pub run: Rc<RunContext>,
    /// The source's, as they were read.
    pub namespaces: Vec<Object>,
    pub turn: Turn,
    /// On its destination namespaces.
    lock: Option<Lock<'a, Site>>,
}

impl Admission<'_> {
    /// For a run that has no more to do with those namespaces, nor any work that a limit should count.
    pub fn leave_the_destination(&mut self) {
        self.lock = None;
        self.turn.give_up();
    }
}

/// `rules` are settled first, for what an earlier attempt left undone, and then found afresh.
pub async fn admit<'a>(
    migration: &'a Rc<MigrationContext>,
    reporter: &Reporter,
    mut spec: MigrationSpec,
    rules: &mut Rules,
) -> Result<Admission<'a>> {
    let shared = &migration.shared;
    // A cutover starts them itself, when the time has come.
    spec.start_applications &= !spec.cutover;
    rules.clean_up(&spec, reporter.status().await?.rule_cleanup().clone()).await?;

    scope::check(&spec)?;
    let (scope, namespaces) = shared.resolve_scope(&spec, migration.namespace()).await?;
    check_size(scope.namespaces.len(), shared.config().migration.max_namespaces)?;
    rules.find(&spec, &scope.namespaces).await?;
    let transformations = transformations::find(migration, reporter, &spec, &scope.namespaces).await?;
    let destination = match spec.reclass {
        Some(_) => reclass::own_cluster(migration).await?,
        None => connect(migration, reporter, &spec).await?,
    };

    reporter.tell(RunEvent::Connected(name_destination(migration, &spec, destination.cluster.server())));

    let sites = scope.namespaces.iter().map(|source| destination.site(spec.destination_namespace(source)));
    let lock = shared.sites.take(sites.filter(|_| !spec.dry_run).collect());
    let lock = reporter.waiting_for(|| "another run into the same namespace to end".to_owned(), lock).await;
    let turn = Turn::take(migration, reporter, &destination).await;
    reporter.tell(RunEvent::Entered(Stage::Initial));
    if let Some(asked) = &mut spec.reclass {
        reclass::choose_claims(migration, reporter, asked, &scope.namespaces).await?;
    }

    let registrations = Query::all(&Kind::REGISTRATION);
    let (source_cluster, registrations, served_by_source, served_by_destination, minor) = tokio::try_join!(
        shared.source.identity(),
        shared.source.list_if_served(&registrations),
        shared.source.discover(select::wants_group),
        destination.cluster.discover(select::wants_group),
        destination.cluster.minor_version(),
    )?;
    let mut registry = Registry::new(registrations);
    if !spec.stop_operators.is_empty() {
        let kinds = stashes::operated_kinds(&shared.source, &served_by_source, &scope.namespaces).await?;
        kinds.iter().for_each(|kind| registry.stash(kind));
    }
    let unknown_source = || Failure::permanent("the daemon may not read namespace kube-system; grant that");
    let planner = Planner {
        namespaces: scope.namespaces,
        source_cluster: source_cluster.ok_or_else(unknown_source)?,
        is_admin: migration.is_admin(),
        on_conflict: spec.on_conflict.unwrap_or(shared.config().migration.on_conflict),
        registry: registry.into(),
        skew: Skew::new(served_by_source.versions(), served_by_destination.versions(), minor),
        rancher_projects: destination.cluster_wide_pair().platform_options.rancher.project_mappings.clone(),
        transformations,
        cutover: spec.cutover.then(|| migration.uid.clone()),
        confinement: None,
        keeps_a_standby: migration.last_seen().label(keys::SCHEDULE).is_some(),
        signature: signature(migration),
        spec,
    };
    let clusters = Clusters {
        source: shared.source.clone(),
        remote: destination.into(),
        served_by_source: served_by_source.into(),
        served_by_destination: served_by_destination.into(),
        settings: shared.settings.clone(),
        applies: shared.settings.pools.applies.share(&migration.uid),
        is_mirrored: false,
    };
    for missing in &scope.missing {
        let reason = "it does not exist at the source, or is being deleted".to_owned();
        reporter.unplanned(Kind::NAMESPACE.named(missing), Outcome::Skipped(reason));
    }
    let (migration, reporter) = (migration.clone(), reporter.clone());
    let run = RunContext { migration, planner: planner.into(), clusters, reporter };
    Ok(Admission { run: run.into(), namespaces, turn, lock: Some(lock) })
}

fn name_destination(migration: &MigrationContext, spec: &MigrationSpec, server: &str) -> String {
    let server = server.trim_end_matches('/');
    match migration.last_seen().annotation(keys::DESTINATION_CONTEXT).filter(|_| migration.is_local()) {
        _ if spec.reclass.is_some() => "the same cluster".to_owned(),
        Some(context) => format!("context {context} ({server})"),
        None => format!("pair {} ({server})", spec.cluster_pair),
    }
}

fn check_size(namespaces: usize, most: usize) -> Result<()> {
    if namespaces > most {
        return Err(Failure::permanent(format!(
            "it has {namespaces} namespaces, and one run may have {most}; split it, or raise migration.max_namespaces"
        )));
    }
    Ok(())
}

/// The annotations by which Stork's tools know which run wrote an object.
fn signature(migration: &MigrationContext) -> Vec<(&'static str, String)> {
    vec![
        (keys::MIGRATION_NAME, migration.reference.name.clone()),
        (keys::MIGRATION_NAMESPACE, migration.namespace().to_owned()),
        (keys::MIGRATION_TIME, Timestamp::now().strftime("%F-%H%M%S").to_string()),
    ]
}
