//! The queue actor. It keeps the cluster's usage and the order of the queue, and tells each wrapper what concerns it.
//!
//! It watches nodes and pods only once there is a wrapper, so a cluster with none pays nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::watch;

use super::cluster_usage::{ClusterUsage, Name, PodCounts};
use super::queue_order::{Candidate, Position, QueueOrder};
use super::{Shared, unwrap};
use crate::api::{Kind, Object, keys};
use crate::cluster::{Change, Query};

/// Changes that come within this are judged together.
const GATHER: Duration = Duration::from_millis(20);
/// While anybody waits, time alone can change a hold, a back-off or a priority.
const TICK: Duration = Duration::from_secs(1);

/// What the queue knows that concerns one wrapper.
#[derive(Clone, Default)]
pub struct View {
    /// Counts the wrapper's requests, so that it never acts on the answer to an earlier one.
    pub answers: u64,
    pub position: Position,
    /// `None` until every pod has been seen.
    pub pods: Option<PodCounts>,
    /// Each item's key, with each condition that has been seen to be True.
    pub conditions: BTreeSet<(String, String)>,
}

#[derive(Message)]
#[rtype("()")]
pub enum Request {
    Register {
        uid: String,
        name: Name,
        created: Timestamp,
        view: watch::Sender<View>,
    },
    Want {
        uid: String,
        want: Want,
        number: u64,
    },
    Leave {
        uid: String,
    },
    WatchItems(Kind),
    /// Every wrapper that exists has registered, so no reservation is unknown.
    AllRegistered,
}

pub enum Want {
    Nothing,
    ToRun(Candidate),
    ToKeepRunning(Candidate),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Wrappers,
    Nodes,
    Pods,
    Items,
}

struct Member {
    name: Name,
    created: Timestamp,
    view: watch::Sender<View>,
    requests: u64,
}

pub struct QueueActor {
    shared: Rc<Shared>,
    usage: ClusterUsage,
    order: QueueOrder,
    /// By UID.
    members: HashMap<String, Member>,
    /// Nobody is admitted until these include wrappers, nodes and pods.
    listed: HashSet<Source>,
    watched: HashSet<Kind>,
    item_kinds: HashSet<Kind>,
    /// Wrappers whose pods have changed since the last round.
    stale: HashSet<Name>,
    is_round_due: bool,
    is_anybody_waiting: bool,
}

impl Actor for QueueActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(TICK, |queue, context| {
            if queue.is_anybody_waiting {
                queue.schedule_round(context);
            }
        });
    }
}

impl QueueActor {
    pub fn new(shared: Rc<Shared>) -> Self {
        Self {
            shared,
            usage: ClusterUsage::default(),
            order: QueueOrder::default(),
            members: HashMap::new(),
            listed: HashSet::new(),
            watched: HashSet::new(),
            item_kinds: HashSet::new(),
            stale: HashSet::new(),
            is_round_due: false,
            is_anybody_waiting: false,
        }
    }

    fn start_watches(&mut self, context: &mut Context<Self>) {
        // An item's watch begins with a listing, which its wrapper must be registered to hear.
        let items = self.item_kinds.iter().filter(|_| self.listed.contains(&Source::Wrappers));
        let items = items.filter(|kind| !kind.is(&Kind::POD)).map(|kind| (kind.clone(), Source::Items));
        let is_needed = self.listed.contains(&Source::Wrappers) && !self.members.is_empty();
        let usage =
            [(Kind::NODE, Source::Nodes), (Kind::POD, Source::Pods)].into_iter().filter(|_| is_needed);
        for (kind, source) in usage.chain(items).filter(|(kind, _)| self.watched.insert(kind.clone())) {
            let query = Query::all(&kind).labelled(if source == Source::Items { keys::WRAPPER } else { "" });
            context.add_stream(self.shared.cluster.watch(&query).map(move |change| (source, change)));
        }
    }

    fn schedule_round(&mut self, context: &mut Context<Self>) {
        if !std::mem::replace(&mut self.is_round_due, true) {
            context.run_later(GATHER, |queue, _| queue.hold_round());
        }
    }

    fn hold_round(&mut self) {
        self.is_round_due = false;
        if ![Source::Wrappers, Source::Nodes, Source::Pods].iter().all(|source| self.listed.contains(source))
        {
            return;
        }
        self.is_anybody_waiting =
            self.order.advance(&self.usage, &self.shared.config().appwrappers, Timestamp::now());
        for (uid, position) in self.order.positions() {
            let Some(Member { view, requests, .. }) = self.members.get(uid) else { continue };
            if (view.borrow().answers, &view.borrow().position) != (*requests, position) {
                view.send_modify(|view| (view.answers, view.position) = (*requests, position.clone()));
            }
        }
        let stale = std::mem::take(&mut self.stale);
        for Member { name, created, view, .. } in
            self.members.values().filter(|member| stale.contains(&member.name))
        {
            let counts = Some(self.usage.counts(name, *created));
            view.send_if_modified(|view| std::mem::replace(&mut view.pods, counts.clone()) != counts);
        }
    }

    /// Tells the wrapper at once, since an item may be deleted the moment that it has finished.
    fn see_item(&self, item: &Object) {
        let Some(member) = unwrap::wrapper_of(item).and_then(|uid| self.members.get(&uid)) else { return };
        // An owner in another namespace is no owner.
        for condition in unwrap::true_conditions(item).filter(|_| item.namespace() == Some(&member.name.0)) {
            member
                .view
                .send_if_modified(|view| view.conditions.insert((unwrap::key(item), condition.to_owned())));
        }
    }
}

impl Handler<Request> for QueueActor {
    type Result = ();

    fn handle(&mut self, request: Request, context: &mut Context<Self>) {
        match request {
            Request::Register { uid, name, created, view } => {
                self.stale.insert(name.clone());
                self.members.insert(uid, Member { name, created, view, requests: 0 });
            }
            Request::Want { uid, want, number } => {
                self.members.get_mut(&uid).into_iter().for_each(|member| member.requests = number);
                match want {
                    Want::Nothing => self.order.leave(&uid),
                    Want::ToRun(candidate) => self.order.join(&uid, candidate),
                    Want::ToKeepRunning(candidate) => self.order.hold(&uid, candidate),
                }
            }
            Request::Leave { uid } => {
                self.order.leave(&uid);
                self.members.remove(&uid);
            }
            Request::WatchItems(kind) => drop(self.item_kinds.insert(kind)),
            Request::AllRegistered => drop(self.listed.insert(Source::Wrappers)),
        }
        self.start_watches(context);
        self.schedule_round(context);
    }
}

impl StreamHandler<(Source, Change)> for QueueActor {
    fn handle(&mut self, (source, change): (Source, Change), context: &mut Context<Self>) {
        match (source, change) {
            (Source::Nodes, Change::Present(node)) => self.usage.see_node(&node),
            (Source::Nodes, Change::Deleted(node)) => self.usage.lose_node(&node),
            (Source::Nodes, Change::Relisting) => {
                self.listed.remove(&source);
                self.usage.forget_nodes();
            }
            (Source::Pods, Change::Present(pod)) => {
                self.stale.extend(self.usage.see_pod(&pod));
                self.see_item(&pod);
            }
            (Source::Pods, Change::Deleted(pod)) => self.stale.extend(self.usage.lose_pod(&pod)),
            (Source::Pods, Change::Relisting) => {
                self.listed.remove(&source);
                self.usage.forget_pods();
                self.stale.extend(self.members.values().map(|member| member.name.clone()));
            }
            (_, Change::Present(item) | Change::Deleted(item)) => return self.see_item(&item),
            (_, Change::Relisting) => {}
            (_, Change::Relisted) => drop(self.listed.insert(source)),
        }
        self.schedule_round(context);
    }
}
