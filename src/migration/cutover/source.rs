//! Stopping the source, and making sure that it stays stopped.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join_all, select_all, try_join_all};
use futures::{StreamExt, TryFutureExt};

use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::{Change, Persist, Query};
use crate::migration::context::RunContext;
use crate::plan::application::Application;
use crate::plan::{Inventory, pods};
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
    /// On the destination: the running workloads that operators own, and so make again.
    pub rebuilt: Vec<ObjectRef>,
    /// The pods that are yet to go, as `namespace/name`.
    awaited: RefCell<BTreeSet<String>>,
    has_stopped: Cell<bool>,
    /// The claims that were safeguarded for the stop.
    claims: RefCell<Vec<Object>>,
}

impl Source {
    pub async fn new(run: &RunContext, inventory: &Inventory, namespaces: &BTreeSet<String>) -> Result<Self> {
        let cluster = run.clusters.source();
        let workloads = run.workloads(&cluster);
        let survey = async |namespace: &String| {
            let listing = workloads.for_cutover(namespace, &run.migration.uid).list_all().await?;
            let application = Application::new(inventory.within(namespace), &listing);
            let moving: HashSet<_> =
                inventory.within(namespace).map(|item| item.source_uid.as_str()).collect();
            let is_rebuilt =
                |(kind, object): &&&(Kind, Object)| kind.group == "apps" && !moving.contains(object.uid());
            let mapped = run.spec().destination_namespace(namespace);
            let running = workloads.running(&listing, &application);
            let rebuilt = Vec::from_iter(
                running.iter().filter(is_rebuilt).map(|(kind, one)| kind.at(mapped, one.name())),
            );
            Ok::<_, Failure>(((namespace.clone(), application), rebuilt))
        };
        let (applications, rebuilt): (_, Vec<_>) =
            try_join_all(namespaces.iter().map(survey)).await?.into_iter().unzip();
        let (applications, (awaited, has_stopped, claims)) = (Rc::new(applications), Default::default());
        Ok(Self { run: run.clone(), applications, rebuilt: rebuilt.concat(), awaited, has_stopped, claims })
    }

    /// Returns once none of the application's pods is left.
    pub async fn stop(&self) -> Result<()> {
        // Carries on if the run is cancelled, so that bringing the source back cannot overtake it.
        let parking =
            self.run.migration.creations.track_future(park(self.run.clone(), self.applications.clone()));
        let Parked { claims, some_vanish_early } = spawn(parking).await.map_err(Failure::transient)??;
        self.claims.replace(claims);
        die_if_asked("parked");
        try_join_all(self.applications.iter().map(|(namespace, one)| self.await_pods(namespace, one)))
            .await?;
        if some_vanish_early {
            tokio::time::sleep(FORCED_STOP).await;
        }
        self.has_stopped.set(true);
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
            let pods = listing.iter().filter(|(kind, pod)| kind.is(&Kind::POD) && application.runs_in(pod));
            let first = workloads.running(&listing, application).into_iter().chain(pods).next();
            first.map_or(Ok(()), |(kind, object)| Err(revived(kind, object)))
        };
        try_join_all(self.applications.iter().map(confirm)).await.map(drop)
    }

    pub fn overran(&self, limit: Duration) -> Failure {
        let doing = match self.awaited.borrow().first() {
            Some(pod) => format!("pod {pod} had not stopped; shorten its shutdown"),
            None if !self.has_stopped.get() => "the application had not stopped; check the source's API server".to_owned(),
            None => "the final pass had not ended; check the destination and the link to it, cut over when less is being written".to_owned(),
        };
        let limit = humantime::format_duration(limit);
        Failure::permanent(format!(
            "at the downtime limit of {limit}, {doing}, or raise cutoverOptions.downtimeLimit"
        ))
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
                "{} was deleted once its application had stopped, and has been made again on its own volume; keep its \
                 operator from that, or register another way to stop it",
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
    /// Some of the pods will go from the API before they have stopped.
    some_vanish_early: bool,
}

/// Parks nothing until every claim is safe.
async fn park(run: RunContext, applications: Rc<BTreeMap<String, Application>>) -> Result<Parked> {
    let cluster = run.clusters.source().impatient(PATIENCE);
    let workloads = run.workloads(&cluster);
    let prepare = async |namespace: &str, application: &Application| {
        let workloads = workloads.for_cutover(namespace, &run.migration.uid);
        let listing = workloads.list_all().await?;
        let claims = workloads.safeguard(&workloads.running(&listing, application), Persist::Yes).await?;
        Ok::<_, Failure>((listing, claims))
    };
    let prepared = join_all(applications.iter().map(|(namespace, one)| prepare(namespace, one))).await;
    let (listing, claims): (Vec<_>, Vec<_>) = prepared.into_iter().collect::<Result<_, _>>()?;
    let park = async |((namespace, application), listing): ((&String, &Application), Vec<(Kind, Object)>)| {
        let workloads = workloads.for_cutover(namespace, &run.migration.uid);
        workloads.stop(&workloads.running(&listing, application)).await?;
        Ok(listing.iter().any(|(_, pod)| pods::vanishes_before_it_stops(pod) && application.runs_in(pod)))
    };
    let outcomes = join_all(applications.iter().zip(listing).map(park)).await;
    let some_vanish_early =
        outcomes.into_iter().try_fold(false, |any, one: Result<bool>| one.map(|one| any | one))?;
    Ok(Parked { claims: claims.concat(), some_vanish_early })
}

fn revived(kind: &Kind, object: &Object) -> Failure {
    Failure::permanent(format!(
        "{} was started at the source in mid-cutover; pause whatever starts it, and run again",
        object.reference(kind)
    ))
}
