//! One wrapper's handle on the queue actor. Dropping it gives up its place and its share.

use std::cell::Cell;

use actix::Addr;
use tokio::sync::watch;

use super::cluster_usage::Name;
use super::queue::{QueueActor, Request, View, Want};
use super::queue_order::Position;
use crate::api::{Kind, Object};

pub struct QueueHandle {
    queue: Addr<QueueActor>,
    uid: String,
    requests: Cell<u64>,
    view: watch::Receiver<View>,
}

pub fn name_of(wrapper: &Object) -> Name {
    (wrapper.namespace().unwrap_or_default().to_owned(), wrapper.name().to_owned())
}

impl QueueHandle {
    pub fn register(queue: &Addr<QueueActor>, wrapper: &Object) -> Self {
        let ((sender, view), uid) = (watch::channel(View::default()), wrapper.uid().to_owned());
        let (name, created) = (name_of(wrapper), wrapper.created());
        queue.do_send(Request::Register { uid: uid.clone(), name, created, view: sender });
        Self { queue: queue.clone(), uid, requests: Cell::new(0), view }
    }

    pub fn want(&self, want: Want) {
        self.requests.update(|count| count + 1);
        self.queue.do_send(Request::Want { uid: self.uid.clone(), want, number: self.requests.get() });
    }

    pub fn watch_items(&self, kind: &Kind) {
        self.queue.do_send(Request::WatchItems(kind.clone()));
    }

    /// What the queue says now, and a future that resolves when that changes.
    pub fn look(&self) -> (View, impl Future<Output = ()> + use<>) {
        let mut changes = self.view.clone();
        let mut view = changes.borrow_and_update().clone();
        if view.answers != self.requests.get() {
            view.position = Position::Unknown;
        }
        (view, async move {
            if changes.changed().await.is_err() {
                // The queue is restarting, and takes its children with it.
                std::future::pending().await
            }
        })
    }
}

impl Drop for QueueHandle {
    fn drop(&mut self) {
        self.queue.do_send(Request::Leave { uid: self.uid.clone() });
    }
}
