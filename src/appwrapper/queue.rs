//! The queue actor. It keeps the census and the line, and tells each wrapper what concerns it.
//!
//! It watches nodes and pods only once there is a wrapper, so a cluster with none pays nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use futures::StreamExt;
use jiff::Timestamp;
use tokio::sync::watch;

use super::census::{Census, Name, PodCounts};
use super::line::{Line, Standing, Ticket};
use super::wrapper::Wrappers;
use super::{Shared, unwrap};
use crate::api::{Kind, Object, keys};
use crate::cluster::{Change, Query};
use crate::roster::Roster;
use crate::supervision::{Blueprint, Failure, Worker};

/// Changes that come within this are judged together.
const GATHER: Duration = Duration::from_millis(20);
/// While anybody waits, time alone can change a hold, a back-off or a priority.
const TICK: Duration = Duration::from_secs(1);

pub struct Blank(pub Rc<Shared>);

/// What the queue knows that concerns one wrapper.
#[derive(Clone, Default)]
pub struct View {
    /// Counts the wrapper's requests, so that it never acts on the answer to an earlier one.
    pub answers: u64,
    pub standing: Standing,
    /// `None` until every pod has been seen.
    pub pods: Option<PodCounts>,
    /// Each item's key, with each condition that has been seen to be True.
    pub conditions: BTreeSet<(String, String)>,
}

#[derive(Message)]
#[rtype("()")]
pub enum Request {
    Sit {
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
    /// Every wrapper that exists has sat down, so no reservation is unknown.
    AllSeated,
}

pub enum Want {
    Nothing,
    ToRun(Ticket),
    ToKeepRunning(Ticket),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Source {
    Wrappers,
    Nodes,
    Pods,
    Items,
}

struct Chair {
    name: Name,
    created: Timestamp,
    view: watch::Sender<View>,
    requests: u64,
}

pub struct QueueActor {
    shared: Rc<Shared>,
    census: Census,
    line: Line,
    /// By UID.
    chairs: HashMap<String, Chair>,
    /// Nobody is admitted until these include wrappers, nodes and pods.
    listed: HashSet<Source>,
    watched: HashSet<Kind>,
    item_kinds: HashSet<Kind>,
    /// Wrappers whose pods have changed since the last round.
    stale: HashSet<Name>,
    is_round_due: bool,
    is_anybody_waiting: bool,
}

impl Blueprint for Blank {
    type Worker = QueueActor;

    async fn build(&mut self) -> QueueActor {
        QueueActor {
            shared: self.0.clone(),
            census: Census::default(),
            line: Line::default(),
            chairs: HashMap::new(),
            listed: HashSet::new(),
            watched: HashSet::new(),
            item_kinds: HashSet::new(),
            stale: HashSet::new(),
            is_round_due: false,
            is_anybody_waiting: false,
        }
    }
}

impl Actor for QueueActor {
    type Context = Context<Self>;
}

impl Worker for QueueActor {
    const ROLE: &'static str = "queue";
    type Output = ();

    /// The wrapper actors are its children, so if it restarts they all sit down again.
    fn work(&mut self, context: &mut Context<Self>) -> ResponseActFuture<Self, Result<(), Failure>> {
        context.run_interval(TICK, |queue, context| {
            if queue.is_anybody_waiting {
                queue.schedule_round(context);
            }
        });
        let Shared { cluster, settings, stopping, .. } = &*self.shared;
        let roster = Roster {
            cluster: cluster.clone(),
            query: Query::all(&Kind::APP_WRAPPER).labelled(&settings.now().appwrappers.selector),
            duty: Rc::new(Wrappers { shared: self.shared.clone(), queue: context.address() }),
            stopping: stopping.clone(),
        };
        Box::pin(fut::wrap_future(roster.serve(settings.retries.clone())).map(|(), _, _| Ok(())))
    }
}

impl QueueActor {
    fn start_watches(&mut self, context: &mut Context<Self>) {
        // An item's watch begins with a listing, which its wrapper must be seated to hear.
        let items = self.item_kinds.iter().filter(|_| self.listed.contains(&Source::Wrappers));
        let items = items.filter(|kind| !kind.is(&Kind::POD)).map(|kind| (kind.clone(), Source::Items));
        let is_needed = self.listed.contains(&Source::Wrappers) && !self.chairs.is_empty();
        let census =
            [(Kind::NODE, Source::Nodes), (Kind::POD, Source::Pods)].into_iter().filter(|_| is_needed);
        for (kind, source) in census.chain(items).filter(|(kind, _)| self.watched.insert(kind.clone())) {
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
            self.line.advance(&self.census, &self.shared.config().appwrappers, Timestamp::now());
        for (uid, standing) in self.line.standings() {
            let Some(Chair { view, requests, .. }) = self.chairs.get(uid) else { continue };
            if (view.borrow().answers, &view.borrow().standing) != (*requests, standing) {
                view.send_modify(|view| (view.answers, view.standing) = (*requests, standing.clone()));
            }
        }
        let stale = std::mem::take(&mut self.stale);
        for Chair { name, created, view, .. } in
            self.chairs.values().filter(|chair| stale.contains(&chair.name))
        {
            let counts = Some(self.census.counts(name, *created));
            view.send_if_modified(|view| std::mem::replace(&mut view.pods, counts.clone()) != counts);
        }
    }

    /// Told at once, since an item may be deleted the moment that it has finished.
    fn see_item(&self, item: &Object) {
        let Some(chair) = unwrap::wrapper_of(item).and_then(|uid| self.chairs.get(&uid)) else { return };
        // An owner in another namespace is no owner.
        for condition in unwrap::true_conditions(item).filter(|_| item.namespace() == Some(&chair.name.0)) {
            chair
                .view
                .send_if_modified(|view| view.conditions.insert((unwrap::key(item), condition.to_owned())));
        }
    }
}

impl Handler<Request> for QueueActor {
    type Result = ();

    fn handle(&mut self, request: Request, context: &mut Context<Self>) {
        match request {
            Request::Sit { uid, name, created, view } => {
                self.stale.insert(name.clone());
                self.chairs.insert(uid, Chair { name, created, view, requests: 0 });
            }
            Request::Want { uid, want, number } => {
                self.chairs.get_mut(&uid).into_iter().for_each(|chair| chair.requests = number);
                match want {
                    Want::Nothing => self.line.leave(&uid),
                    Want::ToRun(ticket) => self.line.join(&uid, ticket),
                    Want::ToKeepRunning(ticket) => self.line.hold(&uid, ticket),
                }
            }
            Request::Leave { uid } => {
                self.line.leave(&uid);
                self.chairs.remove(&uid);
            }
            Request::WatchItems(kind) => drop(self.item_kinds.insert(kind)),
            Request::AllSeated => drop(self.listed.insert(Source::Wrappers)),
        }
        self.start_watches(context);
        self.schedule_round(context);
    }
}

impl StreamHandler<(Source, Change)> for QueueActor {
    fn handle(&mut self, (source, change): (Source, Change), context: &mut Context<Self>) {
        match (source, change) {
            (Source::Nodes, Change::Present(node)) => self.census.see_node(&node),
            (Source::Nodes, Change::Deleted(node)) => self.census.lose_node(&node),
            (Source::Nodes, Change::Relisting) => {
                self.listed.remove(&source);
                self.census.forget_nodes();
            }
            (Source::Pods, Change::Present(pod)) => {
                self.stale.extend(self.census.see_pod(&pod));
                self.see_item(&pod);
            }
            (Source::Pods, Change::Deleted(pod)) => self.stale.extend(self.census.lose_pod(&pod)),
            (Source::Pods, Change::Relisting) => {
                self.listed.remove(&source);
                self.census.forget_pods();
                self.stale.extend(self.chairs.values().map(|chair| chair.name.clone()));
            }
            (_, Change::Present(item) | Change::Deleted(item)) => return self.see_item(&item),
            (_, Change::Relisting) => {}
            (_, Change::Relisted) => drop(self.listed.insert(source)),
        }
        self.schedule_round(context);
    }
}
