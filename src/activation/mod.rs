//! Starting and parking the migrated applications of one namespace, with the user's own rights.

mod claims;
mod held;
mod safeguard;
mod side;
mod source;
pub mod staged;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, stream};

pub use self::side::{mark_refreshed, mark_side, read_side, read_side_if_allowed};
use crate::api::{Kind, Object, ObjectRef, keys};
use crate::cluster::{Catalog, Cluster, Dependents, Persist, Query};
use crate::plan::park::{Switches, WORKLOADS, dotted};
use crate::plan::{Registry, application, needs, select};
use crate::supervision::{Failure, Result};

/// How long a webhook's backend may take to start.
const BACKEND_PATIENCE: Duration = Duration::from_secs(120);

const AT_ONCE: usize = 16;
const JOB: (&str, &str) = ("batch", "Job");

pub enum Report {
    Changed(ObjectRef),
    Warning(String),
    Failed(ObjectRef, Failure),
}

#[derive(Clone)]
pub struct Workloads<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    registry: Rc<Registry>,
    catalog: Rc<Catalog>,
    /// Confines it to what one cutover has marked.
    cutover: Option<&'a str>,
    /// Webhooks are cluster-scoped, so a daemon must not touch them for a tenant.
    spares_webhooks: bool,
    report: &'a dyn Fn(Report),
}

/// What has become of the application whose claims are to be released.
#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    StillParked,
    Started,
}

pub struct StartOptions<'a> {
    /// Where to check that no pod still mounts a reattached claim.
    pub source: Option<&'a Cluster>,
    pub force: bool,
}

impl<'a> Workloads<'a> {
    pub async fn new(cluster: &'a Cluster, namespace: &'a str, report: &'a dyn Fn(Report)) -> Result<Self> {
        let registry = Registry::new(cluster.list_if_allowed(&Query::all(&Kind::REGISTRATION)).await?);
        let is_wanted = |group: &str| {
            WORKLOADS.iter().any(|kind| kind.group == group) || registry.groups().any(|known| known == group)
        };
        let catalog = cluster.discover(is_wanted).await?;
        for (group, cause) in &catalog.gaps {
            report(Report::Warning(format!(
                "API group {group} did not answer, so its objects were left: {cause}"
            )));
        }
        Ok(Self { namespace, report, ..Self::knowing(cluster, registry.into(), catalog.into()) })
    }

    /// With no namespace yet, and reporting to nobody.
    pub async fn discover(cluster: &'a Cluster) -> Result<Self> {
        Self::new(cluster, "", &|_| ()).await
    }

    /// For a caller that knows the cluster already. It has no namespace, and reports to nobody.
    pub fn knowing(cluster: &'a Cluster, registry: Rc<Registry>, catalog: Rc<Catalog>) -> Self {
        let report = &|_| ();
        Self { cluster, namespace: "", registry, catalog, cutover: None, spares_webhooks: false, report }
    }

    pub fn sparing_webhooks(self, spares_webhooks: bool) -> Self {
        Self { spares_webhooks, ..self }
    }

    pub fn reporting_to(self, report: &'a dyn Fn(Report)) -> Self {
        Self { report, ..self }
    }

    pub fn within(&self, namespace: &'a str) -> Self {
        Self { namespace, ..self.clone() }
    }

    /// Confined to the objects of a namespace that this run has marked.
    pub fn for_cutover(&self, namespace: &'a str, run: &'a str) -> Self {
        Self { namespace, cutover: Some(run), ..self.clone() }
    }

    /// An error means that nothing was started. One object's failure is only reported.
    pub async fn activate(&self, options: &StartOptions<'_>) -> Result<()> {
        let overrules = self.check_side(options).await?;
        let (workloads, lost, ()) =
            tokio::try_join!(self.workloads(), self.reserve_orphaned_volumes(), self.take_claims(options))?;
        if overrules {
            self.step_up().await?;
        }
        self.create_held().await?;
        for (kind, all) in workloads.iter().rev() {
            let chosen = stream::iter(all.iter().filter(|workload| self.chooses(workload)));
            chosen.for_each_concurrent(AT_ONCE, |workload| self.start(kind, workload)).await;
        }
        self.create_again(&lost).await?;
        for (kind, webhook) in self.webhooks().await? {
            match self.await_backends(&webhook).await {
                Ok(()) => self.start(&kind, &webhook).await,
                Err(failure) => (self.report)(Report::Failed(webhook.reference(&kind), failure)),
            }
        }
        self.release_claims(Afterwards::Started).await
    }

    /// The workloads that it would start.
    pub async fn chosen(&self) -> Result<Vec<ObjectRef>> {
        let all = self.workloads().await?;
        let all = all.iter().flat_map(|(kind, all)| all.iter().map(move |one| (kind, one)));
        Ok(all.filter(|(_, one)| self.chooses(one)).map(|(kind, one)| one.reference(kind)).collect())
    }

    /// Fails unless it may start everything, and says whether there is anything.
    pub async fn check_rights(&self) -> Result<bool> {
        let updates = self.chosen().await?.into_iter().map(|workload| ("update", workload.kind));
        let needs: BTreeSet<_> =
            updates.chain(self.held_kinds().await?.into_iter().map(|kind| ("create", kind))).collect();
        for (verb, kind) in &needs {
            if !self.cluster.may(verb, &kind.group, &kind.plural, Some(self.namespace)).await? {
                return Err(Failure::permanent(format!(
                    "the daemon may not {verb} {}; add that to its ClusterRole",
                    kind.resource()
                )));
            }
        }
        Ok(!needs.is_empty())
    }

    /// For a caller with no person to report to. Fails if any object does, and gives the warnings.
    pub async fn activate_all(&self, options: &StartOptions<'_>) -> Result<Vec<String>> {
        let (warnings, first_failure) = (RefCell::new(Vec::new()), RefCell::new(None));
        let note = |report| match report {
            Report::Changed(_) => {}
            Report::Warning(warning) => warnings.borrow_mut().push(warning),
            Report::Failed(object, failure) => {
                first_failure.borrow_mut().get_or_insert(failure.about(format!("{object} was not started")));
            }
        };
        Workloads { report: &note, ..self.clone() }.activate(options).await?;
        first_failure.take().map_or(Ok(warnings.take()), Err)
    }

    /// Returns once the claims are at rest. With `all`, also parks what no migration put there.
    pub async fn deactivate(&self, all: bool) -> Result<()> {
        let (mut stopping, mut uids) = (Vec::new(), HashSet::new());
        for (kind, workloads) in self.workloads().await? {
            for workload in workloads {
                let is_a_parked_ones = workload.owners().iter().any(|owner| uids.contains(&owner.uid));
                if all || is_migrated(&workload) || is_a_parked_ones && kind.id() == JOB {
                    uids.insert(workload.uid().to_owned());
                    stopping.push((kind.clone(), workload));
                }
            }
        }
        let is_running = |(kind, workload): &&(Kind, Object)| self.is_on(kind, workload);
        self.safeguard(&stopping.iter().filter(is_running).collect::<Vec<_>>(), Persist::Yes).await?;
        self.step_down().await?;
        for (kind, webhook) in self.webhooks().await? {
            self.park(&kind, &webhook).await;
        }
        for (kind, workload) in &stopping {
            self.park(kind, workload).await;
            self.delete_named_pods(kind, workload).await?;
        }
        self.hold_bare_pods(all).await?;
        self.await_idle_claims(all).await?;
        self.release_claims(Afterwards::StillParked).await
    }

    /// Returns once all that it would start is ready, or gives the first that is not.
    pub async fn await_ready(&self, patience: Duration) -> Result<Option<ObjectRef>> {
        let pod = Kind::POD;
        let unready = async |kind: &Kind| {
            let is_late = |object: &Object| self.chooses(object) && !application::is_ready(kind, object);
            let query = Query::within(kind, self.namespace);
            match self.cluster.wait_until_all(&query, patience, |all| !all.iter().any(is_late)).await {
                Err(error) if (error.is_forbidden() || error.is_not_found()) && kind.group.contains('.') => {
                    Ok(None)
                }
                all => Ok::<_, Failure>(all?.into_iter().find(is_late).map(|late| late.reference(kind))),
            }
        };
        let found = try_join_all(self.switchable_kinds().into_iter().chain([&pod]).map(unready)).await?;
        Ok(found.into_iter().flatten().next())
    }

    fn warn(&self, warning: String) {
        (self.report)(Report::Warning(warning));
    }

    fn is_on(&self, kind: &Kind, workload: &Object) -> bool {
        Switches::of(kind, workload, &self.registry).is_ok_and(|switches| switches.are_on(workload))
    }

    fn chooses(&self, object: &Object) -> bool {
        self.cutover.map_or_else(|| is_migrated(object), |run| object.annotation(keys::CUTOVER) == Some(run))
    }

    async fn workloads(&self) -> Result<Vec<(&Kind, Vec<Object>)>> {
        try_join_all(self.switchable_kinds().into_iter().map(async |kind| Ok((kind, self.list(kind).await?))))
            .await
    }

    /// Kinds that would restart others come first: operators' resources, then autoscalers.
    fn switchable_kinds(&self) -> Vec<&Kind> {
        let registered =
            self.catalog.kinds().filter(|served| served.namespaced).map(|served| served.preferred());
        let registered = registered.filter(|kind| {
            self.registry.registration(kind).is_some() && !WORKLOADS.iter().any(|workload| workload.is(kind))
        });
        let built_in =
            WORKLOADS.iter().filter_map(|kind| self.catalog.preferred(kind.id())).collect::<Vec<_>>();
        registered.chain(built_in).collect()
    }

    async fn list(&self, kind: &Kind) -> Result<Vec<Object>> {
        // Suspending a CronJob does not stop the Jobs that it has begun.
        let is_its_own = |object: &Object| {
            if kind.id() == JOB { !select::is_wrapped(object) } else { !select::is_replica(kind, object) }
        };
        let query = Query::within(kind, self.namespace);
        match self.cluster.list_as_if_served(&query, |object| Some(object).filter(is_its_own)).await {
            // No default role covers custom kinds, so most users have none of most of them.
            Err(error) if error.is_forbidden() && kind.group.contains('.') => {
                self.warn(format!("you may not list {}, so any there are were left", kind.resource()));
                Ok(Vec::new())
            }
            found => Ok(found?),
        }
    }

    async fn webhooks(&self) -> Result<Vec<(Kind, Object)>> {
        Ok(self.served_webhooks().await?.into_iter().filter(|(_, webhook)| self.chooses(webhook)).collect())
    }

    async fn served_webhooks(&self) -> Result<Vec<(Kind, Object)>> {
        let is_served_by_it = |webhook: &Object| {
            needs::webhook_backends(webhook).iter().any(|(namespace, _)| *namespace == self.namespace)
        };
        let mut found = Vec::new();
        for kind in Kind::WEBHOOKS.into_iter().filter(|_| !self.spares_webhooks) {
            let all = self.cluster.list_if_allowed(&Query::all(&kind)).await?;
            found.extend(all.into_iter().filter(is_served_by_it).map(|webhook| (kind.clone(), webhook)));
        }
        Ok(found)
    }

    async fn await_backends(&self, webhook: &Object) -> Result<()> {
        for (namespace, service) in needs::webhook_backends(webhook) {
            self.cluster.await_backend(namespace, service, BACKEND_PATIENCE).await?;
        }
        Ok(())
    }

    async fn start(&self, kind: &Kind, workload: &Object) {
        let started = self.switch(kind, workload, |switches, object| {
            switches.unpark(object);
            if switches.are_on(object) {
                object.annotate(keys::STARTED, "true");
            }
        });
        if started.await && kind.id() == ("batch", "CronJob") {
            let name = workload.name();
            self.warn(format!("CronJob {name} may at once fire a run that it missed while parked"));
        }
    }

    async fn park(&self, kind: &Kind, workload: &Object) {
        self.switch(kind, workload, |switches, object| {
            if switches.are_on(object) && !select::is_finished(kind, object) {
                switches.park(object);
                object.annotate(keys::STARTED, "true");
            }
        })
        .await;
    }

    /// Returns whether that turned the workload on or off.
    async fn switch(&self, kind: &Kind, workload: &Object, edit: impl Fn(&Switches, &mut Object)) -> bool {
        let (reference, mut is_turned) = (workload.reference(kind), false);
        let edit = |object: &mut Object| {
            let switches = Switches::of(kind, object, &self.registry).map_err(Failure::permanent)?;
            let was_on = switches.are_on(object);
            edit(&switches, object);
            is_turned = was_on != switches.are_on(object);
            Ok(())
        };
        match self.cluster.modify(&reference, edit).await {
            Ok(_) if is_turned => (self.report)(Report::Changed(reference)),
            Ok(_) => {}
            Err(failure) => {
                (self.report)(Report::Failed(reference, failure));
                return false;
            }
        }
        is_turned
    }

    /// Some operators only stop managing their pods when they are paused.
    async fn delete_named_pods(&self, kind: &Kind, resource: &Object) -> Result<()> {
        let Ok(Some(registered)) = self.registry.find(kind) else { return Ok(()) };
        let names = resource.items(&dotted(&registered.pods_path)).iter().filter_map(|name| name.as_str());
        for name in names.filter(|name| !name.is_empty()) {
            if let Some(pod) = self.cluster.get(&Kind::POD.at(self.namespace, name)).await? {
                self.cluster.delete(&Kind::POD, &pod, Dependents::Delete).await?;
            }
        }
        Ok(())
    }
}

fn is_migrated(object: &Object) -> bool {
    object.annotation(keys::PARKED).is_some() || keys::is_true(object.annotation(keys::MIGRATED))
}
