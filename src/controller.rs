//! The controller actor: watches one kind, and keeps a child at work for each object that needs one.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use actix::prelude::*;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::api::Object;
use crate::cluster::{Change, Cluster, Query};
use crate::supervision::{Failure, Retries, Supervisor, run_actor, spawn};

/// An object as it changes. The channel closes when the object leaves the watch.
pub type Updates = watch::Receiver<Object>;

pub trait Reconciler: 'static {
    fn needs_reconciling(&self, object: &Object) -> bool;

    /// Must return soon after the daemon starts stopping.
    fn reconcile(self: Rc<Self>, updates: Updates) -> impl Future<Output = ()> + 'static;

    /// Called once `reconcile` has been, for every object of a listing that needs it.
    fn all_seen(&self) {}
}

pub struct Controller<R> {
    pub cluster: Cluster,
    pub query: Query,
    pub reconciler: Rc<R>,
    pub stopping: CancellationToken,
}

struct ControllerActor<R> {
    controller: Rc<Controller<R>>,
    /// By UID, so that an object made again under the same name gets a new child.
    children: HashMap<String, Child>,
    at_work: TaskTracker,
    /// During a listing, the children whose objects it has not shown yet.
    unseen: HashSet<String>,
}

struct Child {
    updates: Option<watch::Sender<Object>>,
    /// Its object has changed since it began, perhaps just after its last look.
    has_changed: bool,
    task: AbortOnDropHandle<()>,
}

#[derive(Message)]
#[rtype("()")]
struct Finished(String);

impl<R: Reconciler> Controller<R> {
    /// Returns once the daemon is stopping and every child has put its work down.
    pub async fn run(self, policy: &Retries) {
        let (supervisor, controller) = (Supervisor::new("supervisor", &self.query, policy), Rc::new(self));
        let run = async || {
            let (children, at_work, unseen) = Default::default();
            run_actor(ControllerActor { controller: controller.clone(), children, at_work, unseen }).await;
            if controller.stopping.is_cancelled() {
                Ok(())
            } else {
                Err(Failure::transient("its watch ended"))
            }
        };
        supervisor.sustain(run).await;
    }
}

impl<R: Reconciler> Actor for ControllerActor<R> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.add_stream(self.controller.cluster.watch(&self.controller.query));
        let (stopping, at_work) = (self.controller.stopping.clone(), self.at_work.clone());
        let drained = async move {
            stopping.cancelled().await;
            at_work.close();
            at_work.wait().await;
        };
        context.spawn(drained.into_actor(self).map(|(), _, context| context.stop()));
    }
}

impl<R: Reconciler> ControllerActor<R> {
    fn present(&mut self, mut object: Object, context: &Context<Self>) {
        // Often most of an object, and no child reads it.
        object.remove("/metadata/managedFields");
        let uid = object.uid().to_owned();
        self.unseen.remove(&uid);
        if let Some(child) = self.children.get_mut(&uid).filter(|child| !child.task.is_finished()) {
            child.has_changed = true;
            child.updates.iter().for_each(|updates| drop(updates.send_replace(object.clone())));
        } else if self.controller.reconciler.needs_reconciling(&object)
            && !self.controller.stopping.is_cancelled()
        {
            let (updates, receiver) = watch::channel(object);
            let (reconciling, parent, finished) = (
                self.controller.reconciler.clone().reconcile(receiver),
                context.address(),
                Finished(uid.clone()),
            );
            let task = spawn(self.at_work.track_future(async move {
                reconciling.await;
                parent.do_send(finished);
            }));
            self.children.insert(
                uid,
                Child { updates: Some(updates), has_changed: false, task: AbortOnDropHandle::new(task) },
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

impl<R: Reconciler> StreamHandler<Change> for ControllerActor<R> {
    fn handle(&mut self, change: Change, context: &mut Context<Self>) {
        match change {
            Change::Present(object) => self.present(object, context),
            Change::Deleted(object) => self.gone(object.uid()),
            Change::Relisting => self.unseen = self.children.keys().cloned().collect(),
            Change::Relisted => {
                std::mem::take(&mut self.unseen).iter().for_each(|uid| self.gone(uid));
                self.controller.reconciler.all_seen();
            }
        }
    }
}

impl<R: Reconciler> Handler<Finished> for ControllerActor<R> {
    type Result = ();

    fn handle(&mut self, Finished(uid): Finished, context: &mut Context<Self>) {
        // A successor may have been started since the message was sent.
        if self.children.get(&uid).is_some_and(|child| child.task.is_finished())
            && let Some(Child { updates: Some(updates), has_changed: true, .. }) = self.children.remove(&uid)
        {
            let latest = updates.borrow().clone();
            self.present(latest, context);
        }
    }
}
