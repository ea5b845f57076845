//! Stopping the source, and making sure that it stays stopped.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join_all, select_all, try_join_all};
use futures::{StreamExt, TryFutureExt};

use super::{jobs, pausing, rebuilt};
use crate::activation::{Operated, Workloads};
use crate::api::{Check, Kind, Object, ObjectRef};
use crate::cluster::{Change, Dependents, Persist, Query};
use crate::migration::context::RunContext;
use crate::plan::application::Application;
use crate::plan::{Inventory, operators, pods, select};
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Failure, Result, spawn};

/// The kubelet gives a container two seconds, even when its pod has gone from the API at once.
const FORCED_STOP: Duration = Duration::from_secs(3);
/// A stop cannot be interrupted, so it must not take long to give up.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Source {
    run: RunContext,
    /// By namespace.
    applications: Rc<BTreeMap<String, Application>>,
    /// The fencing token of this stop.
    token: String,
    /// What operators are to make again on the destination. See [`rebuilt`].
    pub rebuilt: Vec<String>,
    /// The controllers that would start the application again if they were resumed.
    pub paused: Vec<ObjectRef>,
    /// The pods that are yet to go, as `namespace/name`.
    awaited: RefCell<BTreeSet<String>>,
    has_stopped: Cell<bool>,
    /// What to say of the operator that is being waited for.
    lateness: RefCell<Option<String>>,
    /// The claims that were safeguarded for the stop.
    claims: RefCell<Vec<Object>>,
}

impl Source {
    pub async fn new(run: &RunContext, inventory: &Inventory, namespaces: &[String]) -> Result<Self> {
        let cluster = run.clusters.source();
        let workloads = run.workloads(&cluster);
        let survey = async |namespace: &String| {
            let listing = workloads.for_cutover(namespace, &run.migration.uid).list_all().await?;
            let application = Application::new(inventory.within(namespace), &listing, &run.planner.registry);
            let moving: HashSet<_> =
                inventory.within(namespace).map(|item| item.source_uid.as_str()).collect();
            let (mapped, running) =
                (run.spec().destination_namespace(namespace), workloads.running(&listing, &application));
            let operated = workloads.operated(&running, &listing);
            let is_rebuilt = |(kind, one): &&&(Kind, Object)| {
                kind.group == "apps" && (!moving.contains(one.uid()) || operated.covers(one))
            };
            let workloads =
                running.iter().filter(is_rebuilt).map(|(kind, one)| rebuilt::workload(kind, mapped, one));
            let pods = listing.iter().filter(|(_, one)| application.has(one));
            let owners: BTreeSet<_> = pods.filter_map(|pod| rebuilt::owner_of(pod, mapped)).collect();
            let rebuilt = Vec::from_iter(workloads.chain(owners));
            Ok::<_, Failure>(((namespace.clone(), application), rebuilt))
        };
        let (applications, rebuilt): (_, Vec<_>) =
            try_join_all(namespaces.iter().map(survey)).await?.into_iter().unzip();
        let (applications, (awaited, has_stopped, lateness, claims)) =
            (Rc::new(applications), Default::default());
        let token = run.migration.new_token();
        Ok(Self {
            run: run.clone(),
            applications,
            token,
            rebuilt: rebuilt.concat(),
            paused: Vec::new(),
            awaited,
            has_stopped,
            lateness,
            claims,
        })
    }

    pub fn applications(&self) -> &BTreeMap<String, Application> {
        &self.applications
    }

    /// Suspends whatever begins Jobs, and says whether any Job is still running.
    pub async fn suspend_timers(&self) -> Result<bool> {
        self.unstoppably(suspend_timers).await
    }

    /// Returns once none of the application's pods is left.
    pub async fn stop(&self) -> Result<()> {
        let Parked { claims, operated, some_vanish_early } = self.unstoppably(park).await?;
        self.claims.replace(claims);
        die_if_asked("parked");
        if operated.iter().any(|one| !one.is_empty()) || !self.run.spec().stop_operators.is_empty() {
            self.await_operators(&operated).await?;
            self.unstoppably(|run, applications, token| park_the_rest(run, applications, operated, token))
                .await?;
        }
        try_join_all(self.applications.iter().map(|(namespace, one)| self.await_pods(namespace, one)))
            .await?;
        if some_vanish_early {
            tokio::time::sleep(FORCED_STOP).await;
        }
        self.has_stopped.set(true);
        Ok(())
    }

    /// The downtime limit ends this wait.
    async fn await_operators(&self, operated: &[Operated]) -> Result<()> {
        let cluster = self.run.clusters.source();
        let (workloads, patience) = (self.run.workloads(&cluster), self.run.downtime_limit());
        for (namespace, operated) in self.applications.keys().zip(operated) {
            let note = |lateness| drop(self.lateness.replace(Some(lateness)));
            workloads.within(namespace).await_stop(operated, patience * 2, note).await?;
        }
        self.lateness.take();
        Ok(())
    }

    /// Resolves if a pod of the application appears, or one of its claims is deleted.
    pub async fn revival(&self) -> Failure {
        let watch = async |(namespace, application): (&String, &Application)| {
            let mut changes = pin!(self.run.clusters.source().watch(&Query::within(&Kind::POD, namespace)));
            while let Some(change) = changes.next().await {
                if let Change::Present(pod) = change
                    && application.runs_in(&pod)
                {
                    return revived(&Kind::POD, &pod);
                }
            }
            std::future::pending().await
        };
        let watch = async |one: (&String, &Application)| {
            tokio::select! { failure = watch(one) => failure, failure = self.loss(one.0) => failure }
        };
        select_all(self.applications.iter().map(|one| Box::pin(watch(one)))).await.0
    }

    /// A watch may lag, and a workload that has been started again may have no pod yet.
    pub async fn confirm_stopped(&self) -> Result<()> {
        let cluster = self.run.clusters.source();
        let workloads = self.run.workloads(&cluster);
        let confirm = async |(namespace, application): (&String, &Application)| {
            let workloads = workloads.for_cutover(namespace, &self.run.migration.uid);
            let claims = Query::within(&Kind::CLAIM, namespace);
            let (listing, claims) = tokio::try_join!(workloads.list_all(), cluster.list(&claims).err_into())?;
            self.check_kept(namespace, &claims)?;
            if let Some((kind, object)) = workloads.first_writer(&listing, application) {
                return Err(revived(kind, object));
            }
            if self.run.spec().cutover {
                self.check_no_newcomer(&workloads, &listing, application)
            } else {
                Ok(())
            }
        };
        let applications = try_join_all(self.applications.iter().map(confirm));
        tokio::try_join!(applications, pausing::confirm(&cluster, &self.paused)).map(drop)
    }

    pub fn overran(&self, limit: Duration) -> Failure {
        let pod = self
            .awaited
            .borrow()
            .first()
            .map(|pod| format!("pod {pod} had not stopped; shorten its shutdown"));
        let doing = match self.lateness.take().or(pod) {
            Some(lateness) => lateness,
            None if !self.has_stopped.get() => "the application had not stopped; check the source's API server".to_owned(),
            None => "the final pass had not ended; check the destination and the link to it, cut over when less is being written".to_owned(),
        };
        let limit = humantime::format_duration(limit);
        Failure::permanent(format!(
            "at the downtime limit of {limit}, {doing}, or raise cutoverOptions.downtimeLimit"
        ))
    }

    /// Carries on if the run is cancelled, so that bringing the source back cannot overtake it.
    async fn unstoppably<T: 'static, F: Future<Output = Result<T>> + 'static>(
        &self,
        work: impl FnOnce(RunContext, Rc<BTreeMap<String, Application>>, String) -> F,
    ) -> Result<T> {
        let work = work(self.run.clone(), self.applications.clone(), self.token.clone());
        spawn(self.run.migration.creations.track_future(work)).await.map_err(Failure::transient)?
    }

    /// What has been deployed since the stop began would run on both sides, or go on writing a claim that has moved.
    fn check_no_newcomer(
        &self,
        workloads: &Workloads<'_>,
        listing: &[(Kind, Object)],
        application: &Application,
    ) -> Result<()> {
        let spec = self.run.spec();
        let would_move = |(kind, object): &&(Kind, Object)| {
            let is_selected = select::wants_kind(kind, spec)
                && select::verdict(kind, object, spec) == select::Verdict::Move;
            object.namespace().is_some() && workloads.runs(kind, object) && is_selected
        };
        let writers = workloads.outside_writers(listing, application).map(|(kind, object, _)| (kind, object));
        let writers = writers.filter(|_| !spec.waive_checks.contains(&Check::Writers));
        let first =
            listing.iter().filter(would_move).map(|(kind, object)| (kind, object)).chain(writers).next();
        first.map_or(Ok(()), |(kind, object)| Err(revived(kind, object)))
    }

    async fn loss(&self, namespace: &str) -> Failure {
        let (cluster, claims) = (self.run.clusters.source(), Query::within(&Kind::CLAIM, namespace));
        let mut changes = pin!(cluster.watch(&claims));
        while let Some(change) = changes.next().await {
            let is_ominous = !matches!(&change, Change::Present(claim) if !claim.is_terminating());
            if is_ominous
                && !matches!(change, Change::Relisting)
                && let Ok(claims) = cluster.list(&claims).await
                && let Err(failure) = self.check_kept(namespace, &claims)
            {
                return failure;
            }
        }
        std::future::pending().await
    }

    fn check_kept(&self, namespace: &str, claims: &[Object]) -> Result<()> {
        let kept: HashSet<_> =
            claims.iter().filter(|claim| !claim.is_terminating()).map(Object::uid).collect();
        let is_lost = |claim: &&Object| {
            claim.namespace() == Some(namespace) && !claim.is_terminating() && !kept.contains(claim.uid())
        };
        self.claims.borrow().iter().find(is_lost).map_or(Ok(()), |claim| {
            Err(Failure::permanent(format!(
                "{} was deleted once its application had stopped, and its volume is kept for the next claim of \
                 that name; keep its operator from that, or register another way to stop it",
                claim.reference(&Kind::CLAIM)
            )))
        })
    }

    async fn await_pods(&self, namespace: &str, application: &Application) -> Result<()> {
        let (prefix, mut is_listed) = (format!("{namespace}/"), false);
        let mut changes = pin!(self.run.clusters.source().watch(&Query::within(&Kind::POD, namespace)));
        while let Some(change) = changes.next().await {
            let mut awaited = self.awaited.borrow_mut();
            match change {
                Change::Present(pod) if application.runs_in(&pod) => {
                    awaited.insert(format!("{prefix}{}", pod.name()));
                }
                Change::Present(pod) | Change::Deleted(pod) => {
                    awaited.remove(&format!("{prefix}{}", pod.name()));
                }
                Change::Relisting => {
                    awaited.retain(|pod| !pod.starts_with(&prefix));
                    is_listed = false;
                }
                Change::Relisted => is_listed = true,
            }
            if is_listed && !awaited.iter().any(|pod| pod.starts_with(&prefix)) {
                return Ok(());
            }
        }
        Err(Failure::transient("the watch of the source's pods ended"))
    }
}

struct Parked {
    claims: Vec<Object>,
    /// For each namespace.
    operated: Vec<Operated>,
    /// Some of the pods will go from the API before they have stopped.
    some_vanish_early: bool,
}

async fn suspend_timers(
    run: RunContext,
    applications: Rc<BTreeMap<String, Application>>,
    token: String,
) -> Result<bool> {
    let cluster = run.clusters.source().impatient(PATIENCE);
    let workloads = run.workloads(&cluster);
    let suspend = async |(namespace, application): (&String, &Application)| {
        let workloads = workloads.for_cutover(namespace, &run.migration.uid);
        let mut listing = workloads.list_all().await?;
        let mut timers = workloads.running(&listing, application);
        // An operator would only resume its own.
        timers
            .retain(|(kind, one)| matches!(&*kind.name, "CronJob" | "ScaledJob") && one.owners().is_empty());
        if !timers.is_empty() {
            workloads.stop(&timers, &token).await?;
            listing = workloads.list_all().await?;
        }
        Ok::<_, Failure>(jobs::first_running(&run, &listing, application).is_some())
    };
    join_all(applications.iter().map(suspend)).await.into_iter().try_fold(false, |any, one| Ok(any | one?))
}

/// Parks nothing until every claim is safe.
async fn park(
    run: RunContext,
    applications: Rc<BTreeMap<String, Application>>,
    token: String,
) -> Result<Parked> {
    let cluster = run.clusters.source().impatient(PATIENCE);
    let workloads = run.workloads(&cluster);
    let prepare = async |namespace: &str, application: &Application| {
        let workloads = workloads.for_cutover(namespace, &run.migration.uid);
        let listing = workloads.list_all().await?;
        if let Some(job) = jobs::first_running(&run, &listing, application) {
            return Err(Failure::transient(format!(
                "{} began just before the stop",
                job.reference(&Kind::JOB)
            )));
        }
        let claims = workloads.safeguard(&workloads.running(&listing, application), Persist::Yes).await?;
        Ok::<_, Failure>((listing, claims))
    };
    let prepared = join_all(applications.iter().map(|(namespace, one)| prepare(namespace, one))).await;
    let (listing, claims): (Vec<_>, Vec<_>) = prepared.into_iter().collect::<Result<_, _>>()?;
    let park = async |((namespace, application), listing): ((&String, &Application), Vec<(Kind, Object)>)| {
        let workloads = workloads.for_cutover(namespace, &run.migration.uid);
        let mut stoppable = workloads.stoppable(&listing, application);
        let operated = workloads.in_turn(&stoppable, &listing).await?;
        stoppable.retain(|(_, one)| !operated.defers(one));
        workloads.stop(&stoppable, &token).await?;
        let vanish_early =
            |(_, pod): &(Kind, Object)| pods::vanishes_before_it_stops(pod) && application.runs_in(pod);
        Ok((operated, listing.iter().any(vanish_early)))
    };
    let outcomes = join_all(applications.iter().zip(listing).map(park)).await;
    let (operated, early): (_, Vec<_>) = outcomes.into_iter().collect::<Result<_>>()?;
    Ok(Parked { claims: claims.concat(), operated, some_vanish_early: early.contains(&true) })
}

/// What the operators have left running.
async fn park_the_rest(
    run: RunContext,
    applications: Rc<BTreeMap<String, Application>>,
    operated: Vec<Operated>,
    token: String,
) -> Result<()> {
    let cluster = run.clusters.source().impatient(PATIENCE);
    let workloads = run.workloads(&cluster);
    let park = async |((namespace, application), operated): ((&String, &Application), &Operated)| {
        let workloads = workloads.for_cutover(namespace, &run.migration.uid);
        workloads.delete_leftovers(operated).await?;
        let listing = workloads.list_all().await?;
        let mut rest = workloads.stoppable(&listing, application);
        rest.retain(|(_, one)| operated.defers(one));
        workloads.stop(&rest, &token).await?;
        // Nothing else would stop the pods that a stopped operator has made itself.
        let is_abandoned = |pod: &&(Kind, Object)| {
            !run.spec().stop_operators.is_empty()
                && operators::is_made_directly(pod)
                && application.runs_in(&pod.1)
        };
        let abandoned = listing
            .iter()
            .filter(is_abandoned)
            .map(|(kind, pod)| cluster.delete(kind, pod, Dependents::Keep));
        Ok(try_join_all(abandoned).await.map(drop)?)
    };
    join_all(applications.iter().zip(&operated).map(park)).await.into_iter().collect()
}

fn revived(kind: &Kind, object: &Object) -> Failure {
    Failure::permanent(format!(
        "{} was started at the source in mid-cutover; pause whatever starts it, and run again",
        object.reference(kind)
    ))
}
