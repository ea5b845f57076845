//! The supervisor of one kind of resource: it watches the kind, and keeps a child at work for
//! each object that needs one.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use actix::prelude::*;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::api::Object;
use crate::cluster::{Change, Cluster, Query};
use crate::supervision::{Blueprint, Failure, Retries, Worker, spawn, sustain};

/// An object as it changes. The channel closes when the object leaves the watch.
pub type Updates = watch::Receiver<Object>;

pub trait Duty: 'static {
    fn needs_tending(&self, object: &Object) -> bool;

    /// Must return soon after the daemon starts stopping.
    fn tend(self: Rc<Self>, updates: Updates) -> impl Future<Output = ()> + 'static;

    /// Called once `tend` has been, for every object of a listing that needs it.
    fn all_seen(&self) {}
}

pub struct Roster<D> {
    pub cluster: Cluster,
    pub query: Query,
    pub duty: Rc<D>,
    pub stopping: CancellationToken,
}

pub struct RosterActor<D> {
    roster: Roster<D>,
    /// By UID, so that an object made again under the same name gets a new child.
    children: HashMap<String, Child>,
    at_work: TaskTracker,
    /// During a listing, the children whose objects it has not shown yet.
    unseen: HashSet<String>,
}

struct Child {
    updates: Option<watch::Sender<Object>>,
    /// Its object has changed since it began, perhaps just after its last look.
    has_news: bool,
    task: AbortOnDropHandle<()>,
}

#[derive(Message)]
#[rtype("()")]
struct Retired(String);

impl<D: Duty> Roster<D> {
    /// Returns once the daemon is stopping and every child has put its work down.
    pub async fn serve(self, policy: Retries) {
        sustain(self.query.to_string(), self, &policy).await;
    }
}

impl<D: Duty> Blueprint for Roster<D> {
    type Worker = RosterActor<D>;

    async fn build(&mut self) -> RosterActor<D> {
        let roster = Self {
            cluster: self.cluster.clone(),
            query: self.query.clone(),
            duty: self.duty.clone(),
            stopping: self.stopping.clone(),
        };
        RosterActor { roster, children: HashMap::new(), at_work: TaskTracker::new(), unseen: HashSet::new() }
    }
}

impl<D: Duty> Actor for RosterActor<D> {
    type Context = Context<Self>;
}

impl<D: Duty> Worker for RosterActor<D> {
    const ROLE: &'static str = "supervisor";
    type Output = ();

    fn work(&mut self, context: &mut Context<Self>) -> ResponseActFuture<Self, Result<(), Failure>> {
        context.add_stream(self.roster.cluster.watch(&self.roster.query));
        let (stopping, at_work) = (self.roster.stopping.clone(), self.at_work.clone());
        Box::pin(fut::wrap_future(async move {
            stopping.cancelled().await;
            at_work.close();
            at_work.wait().await;
            Ok(())
        }))
    }
}

impl<D: Duty> RosterActor<D> {
    fn present(&mut self, mut object: Object, context: &Context<Self>) {
        // Often most of an object, and no child reads it.
        object.remove("/metadata/managedFields");
        let uid = object.uid().to_owned();
        self.unseen.remove(&uid);
        if let Some(child) = self.children.get_mut(&uid).filter(|child| !child.task.is_finished()) {
            child.has_news = true;
            child.updates.iter().for_each(|updates| drop(updates.send_replace(object.clone())));
        } else if self.roster.duty.needs_tending(&object) && !self.roster.stopping.is_cancelled() {
            let (updates, receiver) = watch::channel(object);
            let (tending, parent, retired) =
                (self.roster.duty.clone().tend(receiver), context.address(), Retired(uid.clone()));
            let task = spawn(self.at_work.track_future(async move {
                tending.await;
                parent.do_send(retired);
            }));
            self.children.insert(
                uid,
                Child { updates: Some(updates), has_news: false, task: AbortOnDropHandle::new(task) },
            );
        }
    }

    /// The child stays until it has cleaned up.
    fn gone(&mut self, uid: &str) {
        if let Some(child) = self.children.get_mut(uid) {
            child.updates = None;
        }
    }
}

impl<D: Duty> StreamHandler<Change> for RosterActor<D> {
    fn handle(&mut self, change: Change, context: &mut Context<Self>) {
        match change {
            Change::Present(object) => self.present(object, context),
            Change::Deleted(object) => self.gone(object.uid()),
            Change::Relisting => self.unseen = self.children.keys().cloned().collect(),
            Change::Relisted => {
                std::mem::take(&mut self.unseen).iter().for_each(|uid| self.gone(uid));
                self.roster.duty.all_seen();
            }
        }
    }
}

impl<D: Duty> Handler<Retired> for RosterActor<D> {
    type Result = ();

    fn handle(&mut self, Retired(uid): Retired, context: &mut Context<Self>) {
        // A successor may have been started since the message was sent.
        if self.children.get(&uid).is_some_and(|child| child.task.is_finished())
            && let Some(Child { updates: Some(updates), has_news: true, .. }) = self.children.remove(&uid)
        {
            let latest = updates.borrow().clone();
            self.present(latest, context);
        }
    }
}
