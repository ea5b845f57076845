//! All that may be asked of a mark, when it is refused, and what it changes.

use super::refusal::Refusal;
use crate::api::{Active, Mark, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    // These only read.
    Read,
    CopyFrom,
    CopyTo,
    /// By a run that is about to pass its point of no return.
    Switch,
    Start,
    /// By a run that is rolling back.
    Restart,

    /// For the sole right to copy to this side.
    Reserve,
    /// For the sole right to stop this side.
    Hold,
    /// Of both rights.
    Release,
    /// By the holder, once it has switched.
    HandOver,
    /// By an activation, of the stopped side that it replaces.
    Cede,
    /// Of the side that is to be started, once the other has been handed over or ceded.
    TakeOver,
    /// By a person who starts this side with no other to replace. Its holder loses it.
    Reclaim,
    /// By a failover that cannot wait for the source.
    Seize,
    /// Of that source, before it is parked, and afterwards.
    Fence,
    FinishFence,
    Park,
    Refresh,
}

/// In an activation, the destination is the side that is to be started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Source,
    Destination,
}

/// Of the mark that is asked and of the other side's, as the asker last saw them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epochs {
    pub own: u64,
    pub other: u64,
}

impl Request {
    /// What the mark becomes. `asker` is what a decision would be recorded as.
    pub fn answer(self, mark: &Mark, asker: &Record, seen: Epochs) -> Result<Mark, Refusal> {
        self.check(mark, asker, seen).map(|()| self.grant(mark.clone(), asker, seen))
    }

    pub fn check(self, mark: &Mark, asker: &Record, seen: Epochs) -> Result<(), Refusal> {
        let uid = &asker.author.uid;
        let refuse_if = |is_refused: bool, refusal: Refusal| if is_refused { Err(refusal) } else { Ok(()) };
        let is_free = || match mark.holder.as_ref().filter(|holder| holder.uid != *uid) {
            Some(holder) => Err(Refusal::Held(holder.clone())),
            None => Ok(()),
        };
        let is_as_seen = |is_so: bool| match mark.was_made(Active::Parked, uid) {
            true => Err(Refusal::Parked),
            false => refuse_if(!is_so, Refusal::Overtaken),
        };
        // A run that began under format version 1 took no hold.
        let is_from_before_holds = mark.epoch == 0 && mark.holder.is_none();
        match self {
            _ if self.is_granted(mark, uid) => Ok(()),
            Self::CopyFrom | Self::Hold => {
                let is_stale =
                    mark.active == Active::Elsewhere && !mark.is_about_another_part(&asker.selectors);
                refuse_if(is_stale, Refusal::StaleSource(mark.describe_handover())).and_then(|()| is_free())
            }
            Self::CopyTo | Self::Reserve => {
                let has_taken_over = mark.active == Active::Here && mark.is_forced;
                refuse_if(has_taken_over, Refusal::FailedOver(mark.record.time.clone()))
                    .and_then(|()| is_free())?;
                let rival = mark.writer.clone().filter(|writer| writer.uid != *uid);
                rival.map_or(Ok(()), |writer| Err(Refusal::Reserved(writer)))
            }
            Self::Switch => refuse_if(!mark.is_held_by(uid), Refusal::HoldLost),
            Self::HandOver => {
                let was_reclaimed =
                    mark.active == Active::Here && mark.record.author.name == asker.author.name;
                refuse_if(
                    !(mark.is_held_by(uid) || is_from_before_holds && !was_reclaimed),
                    Refusal::HoldLost,
                )
            }
            Self::Restart if mark.is_held_by(uid) || is_from_before_holds => Ok(()),
            Self::Restart => {
                refuse_if(mark.active == Active::Elsewhere, Refusal::Overtaken).and_then(|()| is_free())
            }
            Self::Cede | Self::Start => is_as_seen(mark.epoch == seen.own).and_then(|()| is_free()),
            Self::TakeOver => {
                is_as_seen(mark.epoch == seen.own && mark.epoch < seen.other).and_then(|()| is_free())
            }
            Self::Reclaim => is_as_seen(mark.epoch == seen.own),
            Self::Fence => refuse_if(mark.failover == *uid, Refusal::Fenced),
            // One that is taken up again must not undo a failback.
            Self::Seize => is_as_seen(mark.failover != *uid),
            Self::Read | Self::Release | Self::FinishFence | Self::Park | Self::Refresh => Ok(()),
        }
    }

    pub(super) fn grant(self, mut mark: Mark, asker: &Record, seen: Epochs) -> Mark {
        let uid = &asker.author.uid;
        let decide = |mark: &mut Mark, active: Active, epoch: u64| {
            let failover = std::mem::take(&mut mark.failover);
            *mark = Mark { epoch, active, record: asker.clone(), failover, ..Mark::default() };
        };
        let next = mark.epoch.max(seen.other) + 1;
        match (self, mark.active) {
            _ if self.is_granted(&mark, uid) => {}
            (Self::Hold, _) => (mark.epoch, mark.holder) = (mark.epoch.max(1), Some(asker.author.clone())),
            (Self::Reserve, _) => mark.writer = Some(asker.author.clone()),
            (Self::Release, _) => {
                mark.holder.take_if(|holder| holder.uid == *uid);
                mark.writer.take_if(|writer| writer.uid == *uid);
            }
            (Self::HandOver | Self::Cede | Self::Fence, _) => decide(&mut mark, Active::Elsewhere, next),
            (Self::TakeOver, _) => decide(&mut mark, Active::Here, seen.other),
            (Self::Reclaim, Active::Elsewhere | Active::Parked) => {
                // Its source may be yet to be fenced.
                let is_forced = mark.is_forced && !mark.is_refreshed;
                decide(&mut mark, Active::Here, next);
                mark.is_forced = is_forced;
            }
            (Self::Reclaim, _) => mark.holder = None,
            (Self::Seize, _) => {
                decide(&mut mark, Active::Here, next);
                (mark.is_forced, mark.failover) = (true, uid.clone());
            }
            (Self::FinishFence, _) => mark.failover.clone_from(uid),
            (Self::Park, Active::Here) => (mark.epoch, mark.active) = (next, Active::Parked),
            (Self::Refresh, Active::Elsewhere | Active::Parked) => mark.is_refreshed = true,
            _ => {}
        }
        mark
    }

    /// Whether credentials that may not read or write the mark can go on without it. They cannot have made one.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::CopyTo | Self::Refresh)
    }

    /// Whether this asker's decision stands already, as after a reply that was lost.
    fn is_granted(self, mark: &Mark, uid: &str) -> bool {
        match self {
            Self::HandOver | Self::Cede => mark.was_made(Active::Elsewhere, uid),
            Self::Fence => {
                mark.was_made(Active::Elsewhere, uid) && mark.holder.is_none() && mark.failover != uid
            }
            Self::TakeOver | Self::Reclaim | Self::Seize => mark.was_made(Active::Here, uid),
            _ => false,
        }
    }
}

impl Epochs {
    /// For a request to one side, from the epochs of the source and the destination.
    pub fn facing(side: Side, [source, destination]: [u64; 2]) -> Self {
        match side {
            Side::Source => Self { own: source, other: destination },
            Side::Destination => Self { own: destination, other: source },
        }
    }
}

/// A mark and a workload cannot be changed in one write. So each stop or start leaves a new fencing token on
/// the workload, and whoever switches it next must find the token that it had before the mark was asked.
pub fn may_switch<T: PartialEq>(listed_token: T, live_token: T) -> Result<(), Refusal> {
    if listed_token == live_token { Ok(()) } else { Err(Refusal::Overtaken) }
}

/// A side that has never changed hands is left exactly as it was. On any other, a late stop could mistake a
/// workload with no token for the one that it listed.
pub fn rollback_leaves_a_token(mark: &Mark) -> bool {
    mark.active != Active::Undecided
}
