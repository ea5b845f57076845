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
pub type Updates<T = Object> = watch::Receiver<T>;

/// The form in which an object is held for its child.
pub trait Held: From<Object> + Into<Object> + Clone + 'static {}

impl<T: From<Object> + Into<Object> + Clone + 'static> Held for T {}

pub trait Reconciler<T: Held = Object>: 'static {
    fn needs_reconciling(&self, object: &Object) -> bool;

    /// Must return soon after the daemon starts stopping.
    fn reconcile(self: Rc<Self>, updates: Updates<T>) -> impl Future<Output = ()> + 'static;

    /// Called once `reconcile` has been, for every object of a listing that needs it.
    fn all_seen(&self) {}
}

pub struct Controller<R> {
    pub cluster: Cluster,
    pub query: Query,
    pub reconciler: Rc<R>,
    pub stopping: CancellationToken,
}

struct ControllerActor<R, T> {
    controller: Rc<Controller<R>>,
    /// By UID, so that an object made again under the same name gets a new child.
    children: HashMap<String, Child<T>>,
    at_work: TaskTracker,
    /// During a listing, the children whose objects it has not shown yet.
    unseen: HashSet<String>,
}

struct Child<T> {
    updates: Option<watch::Sender<T>>,
    /// Its object has changed since it began, perhaps just after its last look.
    has_changed: bool,
    task: AbortOnDropHandle<()>,
}

#[derive(Message)]
#[rtype("()")]
struct Finished(String);

impl<R> Controller<R> {
    /// Returns once the daemon is stopping and every child has put its work down.
    pub async fn run<T: Held>(self, policy: &Retries)
    where
        R: Reconciler<T>,
    {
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

impl<R: Reconciler<T>, T: Held> Actor for ControllerActor<R, T> {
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

impl<R: Reconciler<T>, T: Held> ControllerActor<R, T> {
    fn present(&mut self, mut object: Object, context: &Context<Self>) {
        // Often most of an object, and no child reads it.
        object.remove("/metadata/managedFields");
        let uid = object.uid().to_owned();
        self.unseen.remove(&uid);
        if let Some(child) = self.children.get_mut(&uid).filter(|child| !child.task.is_finished()) {
            child.has_changed = true;
            if let Some(updates) = &child.updates {
                updates.send_replace(object.into());
            }
        } else if self.controller.reconciler.needs_reconciling(&object)
            && !self.controller.stopping.is_cancelled()
        {
            let (updates, receiver) = watch::channel(object.into());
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

impl<R: Reconciler<T>, T: Held> StreamHandler<Change> for ControllerActor<R, T> {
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

impl<R: Reconciler<T>, T: Held> Handler<Finished> for ControllerActor<R, T> {
    type Result = ();

    fn handle(&mut self, Finished(uid): Finished, context: &mut Context<Self>) {
        // A successor may have been started since the message was sent.
        if self.children.get(&uid).is_some_and(|child| child.task.is_finished())
            && let Some(Child { updates: Some(updates), has_changed: true, .. }) = self.children.remove(&uid)
        {
            let latest = updates.borrow().clone().into();
            self.present(latest, context);
        }
    }
}
