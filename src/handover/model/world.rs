//! Three clusters, each with one workload and one claim in every namespace.

use crate::api::{Author, Mark, Record};
use crate::handover::{Cutover, Decision, Request, Step};

/// The application begins on A. The others have parked copies of it.
pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    /// By cluster and namespace.
    pub sites: [Vec<Site>; 3],
    pub runs: Vec<Run>,
    pub tasks: Vec<Task>,
    pub late_write: Option<LateWrite>,
    pub faults: u8,
    pub hands: u8,
    pub removed: Option<Guard>,
    pub is_bridged: bool,
    pub has_had_a_second_writer: bool,
    pub has_lost_a_write: bool,
    /// A status or a command's error says what a person must decide, or a person has stopped it themselves.
    pub is_a_persons: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    pub mark: Mark,
    pub is_mark_damaged: bool,
    pub runs: bool,
    pub has_run: bool,
    /// By hand, or with a flag that accepts two writers.
    pub was_started_blindly: bool,
    /// The cluster that it was last copied from.
    pub origin: Option<usize>,
    /// The UID of the run that stopped it, or is to start it.
    pub marked_by: Option<u8>,
    pub token: Option<[u8; 2]>,
    /// A bit for each cluster's write that its claim holds, now and after the last pass from or to it.
    pub writes: u8,
    pub writes_as_copied: u8,
    pub calls: Calls,
}

/// Where a site's Service leads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Calls {
    #[default]
    ToItsOwnPods,
    /// To its own pods still, but this run has an entrance for it.
    ReadiedBy(u8),
    HeldBy(u8),
    SentTo(usize),
}

/// A Migration.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    pub decision: Decision,
    pub stops: u8,
    pub is_deleted: bool,
    pub has_ended: bool,
}

/// A process at work, and all that it has in memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Task {
    /// A cutover's is its index among the runs.
    pub uid: u8,
    pub script: Script,
    /// The source's cluster and the destination's.
    pub clusters: [usize; 2],
    /// The requests that the current step still has to make, last first.
    pub pending: Vec<Operation>,
    /// By namespace.
    pub epochs: [[u64; 2]; 2],
    pub listed_tokens: [Option<[u8; 2]>; 2],
    /// Somebody may have started the other side blindly since it last looked.
    pub is_blindsided: bool,
    /// It has failed for good, and only puts things right.
    pub is_ending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Script {
    Cutover(Cutover),
    /// With how many have been begun.
    Activation(&'static [Step], usize),
    ForcedFailover(usize),
    Fence(usize),
}

/// One request to one cluster. Most name a side and a namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Record(Decision),
    Ask(usize, usize, Request),
    List(usize, usize),
    Park(usize),
    Copy(usize),
    Confirm(usize),
    KeepParked(usize),
    Start(usize),
    Restart(usize),
    Build(usize),
    Hold(usize),
    Forward(usize),
    CallHome(usize),
    CallBack(usize),
}

/// A request that a frozen leader had sent. It is a compare-and-swap, so it lands only on what it had read.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LateWrite {
    Site { cluster: usize, namespace: usize, before: Box<Site>, after: Box<Site> },
    Decision { run: usize, before: Decision, after: Decision },
}

/// What a scenario can do without, to show that the check would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Guard {
    Refusal(Request),
    Step(Step),
    FencingToken,
    RunUid,
    FailClosed,
    Overwrite,
    Homecoming,
    /// Only calls that are still held are forwarded.
    StillHeld,
    /// An activation's, at the other side.
    Look,
}

impl World {
    pub fn new(namespaces: usize, cutovers: &[[usize; 2]], removed: Option<Guard>) -> Self {
        let site =
            |cluster| Site { runs: cluster == A, origin: (cluster != A).then_some(A), ..Site::default() };
        let run = Run { decision: Decision::Open, stops: 0, is_deleted: false, has_ended: false };
        let task =
            |(uid, clusters): (u8, &[usize; 2])| Task::new(uid, Script::Cutover(Cutover::FRESH), *clusters);
        Self {
            sites: [A, B, C].map(|cluster| vec![site(cluster); namespaces]),
            runs: vec![run; cutovers.len()],
            tasks: (0..).zip(cutovers).map(task).collect(),
            removed,
            ..Self::default()
        }
    }

    pub fn has(&self, guard: Guard) -> bool {
        self.removed != Some(guard)
    }

    /// `None` if it cannot be read.
    pub fn mark(&self, cluster: usize, namespace: usize) -> Option<Mark> {
        let Site { mark, is_mark_damaged, .. } = &self.sites[cluster][namespace];
        if *is_mark_damaged { (!self.has(Guard::FailClosed)).then(Mark::default) } else { Some(mark.clone()) }
    }

    pub fn uid(&self, uid: u8) -> String {
        if self.has(Guard::RunUid) { uid.to_string() } else { "the name".to_owned() }
    }

    /// An activation's `other_namespace` stands for the identity of the side that it starts.
    pub fn record(&self, task: &Task) -> Record {
        let author = Author { uid: self.uid(task.uid), name: String::new() };
        Record { author, other_namespace: task.clusters[1].to_string(), ..Record::default() }
    }

    /// The cluster at which a call comes to rest. `None` if it goes round.
    fn follow(&self, cluster: usize, namespace: usize) -> Option<usize> {
        let next = |from: &usize| {
            if let Calls::SentTo(to) = self.sites[*from][namespace].calls { Some(to) } else { None }
        };
        let path: Vec<_> = std::iter::successors(Some(cluster), next).take(self.sites.len() + 1).collect();
        path.last().copied().filter(|_| path.len() <= self.sites.len())
    }

    /// No call goes round, and none is led from a side that writes, or to one that runs beside another.
    pub fn leads_calls_to_the_writer(&self) -> bool {
        let is_a_writer = |site: &Site| site.runs && !site.was_started_blindly;
        self.places().all(|(cluster, namespace)| {
            let is_sent = matches!(self.sites[cluster][namespace].calls, Calls::SentTo(_));
            self.follow(cluster, namespace).is_some()
                && !(is_sent && is_a_writer(&self.sites[cluster][namespace]))
        })
    }

    /// Whether each bridge leads to a side that runs.
    pub fn answers_calls(&self) -> bool {
        let is_kept_away = |site: &Site| matches!(site.calls, Calls::HeldBy(_) | Calls::SentTo(_));
        self.places().filter(|(cluster, one)| is_kept_away(&self.sites[*cluster][*one])).all(
            |(cluster, one)| {
                self.follow(cluster, one)
                    .map(|end| &self.sites[end][one])
                    .is_some_and(|end| end.runs && !is_kept_away(end))
            },
        )
    }

    fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.sites.len()).flat_map(|cluster| (0..self.sites[A].len()).map(move |one| (cluster, one)))
    }

    pub fn is_settled(&self) -> bool {
        (0..self.sites[A].len()).all(|namespace| {
            let running = || self.sites.iter().map(|sites| &sites[namespace]).filter(|site| site.runs);
            running().count() == 1 || self.is_a_persons
        })
    }
}

impl Task {
    pub fn new(uid: u8, script: Script, clusters: [usize; 2]) -> Self {
        let (pending, epochs, listed_tokens, is_blindsided, is_ending) = Default::default();
        Self { uid, script, clusters, pending, epochs, listed_tokens, is_blindsided, is_ending }
    }
}
