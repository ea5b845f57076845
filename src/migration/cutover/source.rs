//! Stopping the source, and making sure that it stays stopped.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::StreamExt;
use futures::future::{join_all, select_all, try_join_all};

use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::{Change, Query};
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
}

impl Source {
    pub async fn new(run: &Rc<Run>, inventory: &Inventory) -> Result<Self, Failure> {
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
            try_join_all(run.planner.namespaces.iter().map(survey)).await?.into_iter().unzip();
        Ok(Self {
            run: run.clone(),
            applications: Rc::new(applications),
            rebuilt: rebuilt.concat(),
            awaited: RefCell::default(),
        })
    }

    /// Returns once none of the application's pods is left.
    pub async fn stop(&self) -> Result<(), Failure> {
        // Carries on if the run is cancelled, so that bringing the source back cannot overtake it.
        let parking =
            self.run.subject.creations.track_future(park(self.run.clone(), self.applications.clone()));
        let some_vanish_early = spawn(parking).await.map_err(Failure::transient)??;
        die_if_asked("parked");
        try_join_all(self.applications.iter().map(|(namespace, one)| self.await_pods(namespace, one)))
            .await?;
        if some_vanish_early {
            tokio::time::sleep(FORCED_STOP).await;
        }
        Ok(())
    }

    /// Resolves if a pod of the application appears.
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
        select_all(self.applications.iter().map(|one| Box::pin(watch(one)))).await.0
    }

    /// A watch may lag, and a workload that has been started again may have no pod yet.
    pub async fn confirm_stopped(&self) -> Result<(), Failure> {
        let here = self.run.here();
        let board = self.run.switchboard(&here);
        let confirm = async |(namespace, application): (&String, &Application)| {
            let board = board.for_cutover(namespace, &self.run.subject.uid);
            let census = board.census().await?;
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

/// Says whether any of their pods will go from the API before it has stopped.
async fn park(run: Rc<Run>, applications: Rc<BTreeMap<String, Application>>) -> Result<bool, Failure> {
    let here = run.here().impatient(PATIENCE);
    let board = run.switchboard(&here);
    let park = async |(namespace, application): (&String, &Application)| {
        let board = board.for_cutover(namespace, &run.subject.uid);
        let census = board.census().await?;
        board.stop(&board.running(&census, application)).await?;
        Ok(census.iter().any(|(_, pod)| pods::vanishes_before_it_stops(pod) && application.runs_in(pod)))
    };
    let outcomes = join_all(applications.iter().map(park)).await;
    outcomes.into_iter().try_fold(false, |any, one: Result<bool, Failure>| Ok(any | one?))
}

fn revived(kind: &Kind, object: &Object) -> Failure {
    Failure::permanent(format!(
        "{} was started at the source in mid-cutover; pause whatever starts it, and run again",
        object.reference(kind)
    ))
}
