//! Starting and parking the migrated applications of one namespace, with the user's own rights.

mod bridges;
mod claims;
mod held;
mod mark;
mod operated;
mod other_side;
mod pauses;
mod readiness;
mod safeguard;
mod source;
pub mod staged;
mod start;
mod stateful_sets;
mod switch;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;

pub use self::mark::{ask, read_mark, read_mark_if_allowed, refused, tell};
pub use self::operated::{Operated, read_grants};
pub use self::other_side::has_a_copy_of;
use crate::api::{Active, Kind, Object, ObjectRef, keys};
use crate::cluster::{Catalog, Cluster, Query};
use crate::plan::park::{Switches, WORKLOADS};
use crate::plan::{Registry, effects, fitness, hold, needs, select};
use crate::supervision::{Failure, Result};

/// How long a webhook's backend may take to start.
const BACKEND_PATIENCE: Duration = Duration::from_secs(120);

/// How long an operator may take to stop its pods, where no downtime limit says.
const OPERATOR_PATIENCE: Duration = Duration::from_secs(300);

const AT_ONCE: usize = 16;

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
    /// The kinds and names of what it is not to start, and of the claims that only those use.
    left: Rc<BTreeSet<[String; 2]>>,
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
        let is_wanted =
            |group: &str| WORKLOADS.iter().any(|kind| kind.group == group) || registry.knows_group(group);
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
        let (report, left) = (&|_| (), Rc::default());
        Self {
            cluster,
            namespace: "",
            registry,
            catalog,
            left,
            cutover: None,
            spares_webhooks: false,
            report,
        }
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

    /// The same, but it leaves parked those of `startable` that there is a reason for, and says so.
    fn leaving(
        &self,
        startable: &[(Kind, Object)],
        reason: impl Fn(&Object) -> Option<&'static str>,
    ) -> Self {
        let (claims, workloads): (Vec<_>, Vec<_>) =
            startable.iter().partition(|(kind, _)| kind.is(&Kind::CLAIM));
        let (mut left, mut starting) = (Vec::new(), Vec::new());
        for (kind, workload) in workloads {
            match reason(workload).filter(|_| self.is_waiting(kind, workload)) {
                Some(reason) => {
                    self.warn(format!("{} stays parked, since {reason}", workload.reference(kind)));
                    left.push(workload);
                }
                None => starting.push(workload),
            }
        }
        let is_used_by =
            |users: &[&Object], claim: &Object| users.iter().any(|one| fitness::may_use(one, claim));
        let idle = claims
            .iter()
            .map(|(_, claim)| claim)
            .filter(|one| is_used_by(&left, one) && !is_used_by(&starting, one));
        let left = idle.chain(left.iter().copied()).map(identify).chain(self.left.iter().cloned()).collect();
        Self { left: Rc::new(left), ..self.clone() }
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
            updates.chain(self.list_held().await?.into_iter().map(|(kind, _)| ("create", kind))).collect();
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
    pub async fn unattended(
        &self,
        work: impl AsyncFnOnce(&Workloads<'_>) -> Result<()>,
    ) -> Result<Vec<String>> {
        let (warnings, first_failure) = (RefCell::new(Vec::new()), RefCell::new(None));
        let note = |report| match report {
            Report::Changed(_) => {}
            Report::Warning(warning) => warnings.borrow_mut().push(warning),
            Report::Failed(object, failure) => {
                first_failure.borrow_mut().get_or_insert(failure.about(format!("{object} was not started")));
            }
        };
        work(&Workloads { report: &note, ..self.clone() }).await?;
        first_failure.take().map_or(Ok(warnings.take()), Err)
    }

    /// Whether any copy here has ever been started, by any means that leaves a trace.
    pub async fn has_run(&self) -> Result<bool> {
        let (mark, all) =
            tokio::try_join!(read_mark_if_allowed(self.cluster, self.namespace), self.list_with_claims())?;
        let has_run = |(kind, copy): &(Kind, Object)| {
            let was_turned = |switches: Switches| {
                switches.are_on(copy)
                    || copy.annotation(keys::SOURCE_CLUSTER).is_some() && switches.were_turned_by_hand(copy)
            };
            copy.annotation(keys::STARTED).is_some()
                || is_migrated(copy)
                    && copy.annotation(keys::ARRIVED_FINISHED).is_none()
                    && Switches::of(kind, copy, &self.registry).is_ok_and(was_turned)
        };
        Ok(mark.active != Active::Undecided
            || all.iter().filter(|(kind, one)| is_its_own(kind, one)).any(has_run))
    }

    fn warn(&self, warning: String) {
        (self.report)(Report::Warning(warning));
    }

    fn is_on(&self, kind: &Kind, workload: &Object) -> bool {
        Switches::of(kind, workload, &self.registry).is_ok_and(|switches| switches.are_on(workload))
    }

    /// Whether it is parked, and an activation would turn it on.
    pub fn can_start(&self, kind: &Kind, workload: &Object) -> bool {
        Switches::of(kind, workload, &self.registry).is_ok_and(|switches| {
            let mut started = workload.clone();
            switches.unpark(&mut started);
            is_its_own(kind, workload) && !switches.are_on(workload) && switches.are_on(&started)
        })
    }

    /// Parked, or held. What is held has no UID yet.
    fn is_waiting(&self, kind: &Kind, workload: &Object) -> bool {
        workload.uid().is_empty() || self.can_start(kind, workload)
    }

    fn leaves(&self, object: &Object) -> bool {
        !self.left.is_empty() && self.left.contains(&identify(object))
    }

    fn chooses(&self, object: &Object) -> bool {
        if object.annotation(keys::ARRIVED_FINISHED).is_some() {
            return false;
        }
        let is_wanted =
            || is_migrated(object) && object.annotation(keys::RETIRED).is_none() && !self.leaves(object);
        self.cutover.map_or_else(is_wanted, |run| object.annotation(keys::CUTOVER) == Some(run))
    }

    async fn workloads(&self) -> Result<Vec<(&Kind, Vec<Object>)>> {
        try_join_all(self.switchable_kinds().into_iter().map(async |kind| Ok((kind, self.list(kind).await?))))
            .await
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Copies that are parked only so that the world is not led to them, or have been.
    async fn mutable_copies(&self) -> Result<Vec<(&Kind, Vec<Object>)>> {
        let kinds =
            self.catalog.kinds().map(|served| served.preferred()).filter(|kind| effects::mutes(kind.id()));
        let list = async |kind| {
            let mut all = self.cluster.list_if_allowed(&Query::within(kind, self.namespace)).await?;
            all.retain(|one| self.chooses(one) && !effects::parking(kind.id(), one).is_empty());
            Ok::<_, Failure>((kind, all))
        };
        try_join_all(kinds.map(list)).await
    }

    /// Kinds that would restart others come first: operators' resources, then autoscalers.
    fn switchable_kinds(&self) -> Vec<&Kind> {
        let registered =
            self.catalog.kinds().filter(|served| served.namespaced).map(|served| served.preferred());
        let registered = registered.filter(|kind| {
            (self.registry.registration(kind).is_some() || effects::stops(kind.id()))
                && !WORKLOADS.iter().any(|workload| workload.is(kind))
        });
        let built_in =
            WORKLOADS.iter().filter_map(|kind| self.catalog.preferred(kind.id())).collect::<Vec<_>>();
        registered.chain(built_in).collect()
    }

    async fn list(&self, kind: &Kind) -> Result<Vec<Object>> {
        let query = Query::within(kind, self.namespace);
        match self
            .cluster
            .list_as_if_served(&query, |object| Some(object).filter(|object| is_its_own(kind, object)))
            .await
        {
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
}

/// A holder stands for what it holds.
fn identify(object: &Object) -> [String; 2] {
    let held = hold::peek(object);
    ["/kind", "/metadata/name"].map(|field| held.as_ref().unwrap_or(object).text(field).to_owned())
}

fn is_migrated(object: &Object) -> bool {
    object.annotation(keys::PARKED).is_some() || keys::is_true(object.annotation(keys::MIGRATED))
}

/// A replica follows its owner, whose annotations it may have copied. But suspending a CronJob does not stop
/// the Jobs that it has begun.
fn is_its_own(kind: &Kind, object: &Object) -> bool {
    if kind.is(&Kind::JOB) { !select::is_wrapped(object) } else { !select::is_replica(kind, object) }
}
