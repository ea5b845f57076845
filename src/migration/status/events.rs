//! What happens in a run, as it is told to the migration actor.

use std::collections::BTreeSet;

use actix::Message;

use crate::api::{
    Awaited, ClassEntry, Consistency, CutoverPhase, Difference, Draw, Estimate, Evidence, Finding, Handoff,
    LeftBehind, NetworkPath, ObjectRef, Origin, PlannedBridge, PlannedChange, ReclassStatus, RuleCleanup,
    Stage, State,
};

#[derive(Message)]
#[rtype("()")]
pub enum RunEvent {
    Waiting(String),
    /// What holds up a run that is under way, until it is `None`.
    Delayed(Option<String>),
    /// With the name of the destination.
    Connected(String),
    Entered(Stage),
    /// This many more objects are meant to move, unless they turn out to be skipped.
    Planned(usize),
    Object(ObjectRef, Outcome),
    /// Ahead of its turn. Its entry is then not to call it unchanged.
    Written(ObjectRef),
    /// Of this claim of the source.
    Volume(ObjectRef, VolumeEvent),
    VolumesDone,
    /// The objects are about to be applied again.
    Recount,
    Preflight(PreflightEvent),
    Cutover(CutoverEvent),
    Audit(AuditEvent),
    Rehearsal(RehearsalEvent),
    OverwriteNeeded(Vec<String>),
    Reclass(ReclassStatus),
    ResourcesDone,
    MoverNamespaces(Vec<String>),
    /// One more of those.
    MoverNamespace(String),
    /// What the rules have left to undo.
    RuleCleanup(RuleCleanup),
    /// The whole lists are in these ConfigMaps.
    Reported(Vec<String>),
    /// With the failure that cut the run short, if one did.
    Ended(Option<String>),
}

pub enum VolumeEvent {
    /// Comes first, with the name of its PersistentVolume.
    Queued(String),
    Entered(State, String),
    /// Only the reason has changed.
    Delayed(String),
    /// `newly_sent` is since the last of these. A pass that has little to send gives no rate.
    Progress {
        total: u64,
        done: u64,
        newly_sent: u64,
        rate: Option<u64>,
        path: NetworkPath,
    },
    Ended {
        state: State,
        consistency: Consistency,
        reason: String,
        notes: Vec<String>,
    },
    Class(ClassEntry),
    Compared(Evidence),
}

pub enum AuditEvent {
    Begun,
    Differences(Vec<Difference>),
    Objects(Evidence),
}

pub enum RehearsalEvent {
    /// In these namespaces of the destination.
    Begun(Origin, Vec<String>),
    Isolated,
    Ready(std::time::Duration),
    /// In this pod.
    Checked(String),
    Removed,
}

pub enum PreflightEvent {
    Finding(Finding),
    Change(PlannedChange),
    LeftBehind(Vec<LeftBehind>),
    Bridges(Vec<PlannedBridge>),
    Draw(Draw),
    Operated(BTreeSet<String>),
    Awaited(Awaited),
    Estimate(Estimate),
}

pub enum CutoverEvent {
    Entered(CutoverPhase),
    /// With the downtime to expect, if it has a new figure for that.
    WarmPassEnded {
        expected: Option<std::time::Duration>,
    },
    /// The run is about to take hold of these source namespaces.
    Holding(Vec<String>),
    /// These have been paused for them.
    Paused(Vec<Handoff>),
    /// They are about to be stopped. See [`CutoverStatus`](crate::api::CutoverStatus).
    Stopping {
        rebuilt: Vec<String>,
    },
    SourceStarted {
        after_a_brief_stop: bool,
    },
    DestinationReady,
}

#[derive(Clone)]
pub enum Outcome {
    Migrated { unchanged: bool, note: Option<String>, transformed_by: String },
    Failed(String),
    Skipped(String),
    Purged,
}

impl Outcome {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Migrated { unchanged: true, .. } => "unchanged",
            Self::Migrated { .. } => "written",
            Self::Failed(_) => "failed",
            Self::Skipped(_) => "skipped",
            Self::Purged => "purged",
        }
    }
}
