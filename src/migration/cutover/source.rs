//! Stopping the source, and making sure that it stays stopped.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join_all, select_all, try_join_all};
use futures::{StreamExt, TryFutureExt};

use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::{Change, Persist, Query};
use crate::migration::inventory::Inventory;
use crate::migration::run::Run;
use crate::plan::application::Application;
use crate::plan::pods;
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Failure, spawn};

/// The kubelet gives a container two seconds, even when its pod has gone from the API at once.
const FORCED_STOP: Duration = Duration::from_secs(3);
/// A stop cannot be interrupted, so it must not take long to give up.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Source {
    run: Rc<Run>,
    /// By namespace.
    applications: Rc<BTreeMap<String, Application>>,
    /// On the destination: the running workloads that operators own, and so make again.
    pub rebuilt: Vec<ObjectRef>,
    /// The pods that are yet to go, as `namespace/name`.
    awaited: RefCell<BTreeSet<String>>,
    /// Those that were safeguarded for the stop.
    claims: RefCell<Vec<Object>>,
}

impl Source {
    pub async fn new(
        run: &Rc<Run>,
        inventory: &Inventory,
        namespaces: &BTreeSet<String>,
    ) -> Result<Self, Failure> {
        let here = run.here();
        let board = run.switchboard(&here);
        let survey = async |namespace: &String| {
            let census = board.for_cutover(namespace, &run.subject.uid).census().await?;
            let application = Application::new(inventory.within(namespace), &census);
            let moving: HashSet<_> =
                inventory.within(namespace).map(|item| item.source_uid.as_str()).collect();
            let is_rebuilt =
                |(kind, object): &&&(Kind, Object)| kind.group == "apps" && !moving.contains(object.uid());
            let there = run.spec().destination_namespace(namespace);
            let rebuilt: Vec<_> = board
                .running(&census, &application)
                .iter()
                .filter(is_rebuilt)
                .map(|(kind, object)| kind.at(there, object.name()))
                .collect();
            Ok::<_, Failure>(((namespace.clone(), application), rebuilt))
        };
        let (applications, rebuilt): (_, Vec<_>) =
            try_join_all(namespaces.iter().map(survey)).await?.into_iter().unzip();
        Ok(Self {
            run: run.clone(),
            applications: Rc::new(applications),
            rebuilt: rebuilt.concat(),
            awaited: RefCell::default(),
            claims: RefCell::default(),
        })
    }

    /// Returns once none of the application's pods is left.
    pub async fn stop(&self) -> Result<(), Failure> {
        // Carries on if the run is cancelled, so that bringing the source back cannot overtake it.
        let parking =
            self.run.subject.creations.track_future(park(self.run.clone(), self.applications.clone()));
        let Parked { claims, some_vanish_early } = spawn(parking).await.map_err(Failure::transient)??;
        self.claims.replace(claims);
        die_if_asked("parked");
        try_join_all(self.applications.iter().map(|(namespace, one)| self.await_pods(namespace, one)))
            .await?;
        if some_vanish_early {
            tokio::time::sleep(FORCED_STOP).await;
        }
        Ok(())
    }

    /// Resolves if a pod of the application appears, or one of its claims is deleted.
    pub async fn revival(&self) -> Failure {
        let watch = async |(namespace, application): (&String, &Application)| {
            let mut changes = pin!(self.run.here().watch(&Query::within(&Kind::POD, namespace)));
            loop {
                match changes.next().await {
                    Some(Change::Present(pod)) if application.runs_in(&pod) => {
                        return revived(&Kind::POD, &pod);
                    }
                    Some(_) => {}
                    None => std::future::pending().await,
                }
            }
        };
        let watch = async |one: (&String, &Application)| {
            tokio::select! { failure = watch(one) => failure, failure = self.loss(one.0) => failure }
        };
        select_all(self.applications.iter().map(|one| Box::pin(watch(one)))).await.0
    }

    /// A watch may lag, and a workload that has been started again may have no pod yet.
    pub async fn confirm_stopped(&self) -> Result<(), Failure> {
        let here = self.run.here();
        let board = self.run.switchboard(&here);
        let confirm = async |(namespace, application): (&String, &Application)| {
            let board = board.for_cutover(namespace, &self.run.subject.uid);
            let claims = Query::within(&Kind::CLAIM, namespace);
            let (census, claims) = tokio::try_join!(board.census(), here.list(&claims).err_into())?;
            self.check_kept(namespace, &claims)?;
            let pods = census.iter().filter(|(kind, pod)| kind.is(&Kind::POD) && application.runs_in(pod));
            let first = board.running(&census, application).into_iter().chain(pods).next();
            first.map_or(Ok(()), |(kind, object)| Err(revived(kind, object)))
        };
        try_join_all(self.applications.iter().map(confirm)).await.map(drop)
    }

    pub fn overran(&self, limit: Duration) -> Failure {
        let doing = match self.awaited.borrow().first() {
            Some(pod) => format!("pod {pod} had not stopped; shorten its shutdown"),
            None => "the final pass had not ended; check the destination and the link to it, cut over when less is being written".to_owned(),
        };
        let limit = humantime::format_duration(limit);
        Failure::permanent(format!(
            "at the downtime limit of {limit}, {doing}, or raise cutoverOptions.downtimeLimit"
        ))
    }

    async fn loss(&self, namespace: &str) -> Failure {
        let (here, claims) = (self.run.here(), Query::within(&Kind::CLAIM, namespace));
        let mut changes = pin!(here.watch(&claims));
        while let Some(change) = changes.next().await {
            let is_ominous = !matches!(&change, Change::Present(claim) if !claim.is_terminating());
            if is_ominous
                && !matches!(change, Change::Relisting)
                && let Ok(claims) = here.list(&claims).await
                && let Err(failure) = self.check_kept(namespace, &claims)
            {
                return failure;
            }
        }
        std::future::pending().await
    }

    fn check_kept(&self, namespace: &str, claims: &[Object]) -> Result<(), Failure> {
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

    async fn await_pods(&self, namespace: &str, application: &Application) -> Result<(), Failure> {
        let (prefix, mut is_listed) = (format!("{namespace}/"), false);
        let mut changes = pin!(self.run.here().watch(&Query::within(&Kind::POD, namespace)));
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
async fn park(run: Rc<Run>, applications: Rc<BTreeMap<String, Application>>) -> Result<Parked, Failure> {
    let here = run.here().impatient(PATIENCE);
    let board = run.switchboard(&here);
    let prepare = async |namespace: &str, application: &Application| {
        let board = board.for_cutover(namespace, &run.subject.uid);
        let census = board.census().await?;
        let claims = board.safeguard(&board.running(&census, application), Persist::Yes).await?;
        Ok::<_, Failure>((census, claims))
    };
    let prepared = join_all(applications.iter().map(|(namespace, one)| prepare(namespace, one))).await;
    let (censuses, claims): (Vec<_>, Vec<_>) = prepared.into_iter().collect::<Result<_, _>>()?;
    let park = async |((namespace, application), census): ((&String, &Application), Vec<(Kind, Object)>)| {
        let board = board.for_cutover(namespace, &run.subject.uid);
        board.stop(&board.running(&census, application)).await?;
        Ok(census.iter().any(|(_, pod)| pods::vanishes_before_it_stops(pod) && application.runs_in(pod)))
    };
    let outcomes = join_all(applications.iter().zip(censuses).map(park)).await;
    let some_vanish_early =
        outcomes.into_iter().try_fold(false, |any, one: Result<bool, Failure>| one.map(|one| any | one))?;
    Ok(Parked { claims: claims.concat(), some_vanish_early })
}

fn revived(kind: &Kind, object: &Object) -> Failure {
    Failure::permanent(format!(
        "{} was started at the source in mid-cutover; pause whatever starts it, and run again",
        object.reference(kind)
    ))
}
