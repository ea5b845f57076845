//! The state machine of a cutover, for a fresh run and a resumed one alike.

use super::decision::Decision;
use super::refusal::Refusal;
use super::request::{Request, Side};
use super::step::Step;
use crate::api::{Active, Author, Mark};

/// One attempt. After any failure it is dropped, and another [recovers](Self::recover).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cutover {
    decision: Decision,
    /// Under that decision, and by this attempt.
    last: Option<Step>,
}

impl Cutover {
    /// For a run whose copy is warm.
    pub const FRESH: Self = Self { decision: Decision::Open, last: None };
    pub const SWITCHED: Self = Self { decision: Decision::Switched, last: None };

    /// For a run that may have stopped its source. Replacing a Migration drops its decision, and then
    /// the source's marks tell: they are handed over before anything is started.
    pub fn recover(decision: Decision, run: &Author, sources: &[Mark]) -> Result<Self, Refusal> {
        let may_be_its_own = |mark: &Mark| mark.epoch == 0 && mark.record.author.name == run.name;
        let decision = match decision {
            Decision::Open if sources.iter().any(|mark| mark.was_made(Active::Elsewhere, &run.uid)) => {
                Decision::Switched
            }
            Decision::Open if sources.iter().any(may_be_its_own) => return Err(Refusal::Undecidable),
            Decision::Open => Decision::Stopping,
            known => known,
        };
        Ok(Self { decision, last: None })
    }

    pub fn decision(&self) -> Decision {
        self.decision
    }

    /// `None` once it has ended, either way.
    pub fn next(&self) -> Option<Step> {
        use Decision::{Open, Returned, Returning, Stopping, Switched};
        use Side::{Destination, Source};
        use Step::{
            Ask, ConfirmStopped, ForwardCalls, HoldCalls, Record, RestartSource, StartDestination, StopSource,
        };

        Some(match (self.decision, self.last) {
            (Open, _) => Record(Stopping),

            // Of two runs in opposite directions, at least one finds the other's hold.
            (Stopping, Some(Record(_))) => Ask(Source, Request::Hold),
            (Stopping, Some(Ask(_, Request::Hold))) => Ask(Destination, Request::CopyTo),
            (Stopping, Some(Ask(_, Request::CopyTo))) => HoldCalls,
            (Stopping, Some(HoldCalls)) => StopSource,
            (Stopping, Some(StopSource)) => Ask(Source, Request::Switch),
            (Stopping, Some(Ask(_, Request::Switch))) => Record(Switched),
            (Stopping, _) => Record(Returning),

            // While it was interrupted, somebody may have given up on it.
            (Switched, None) => Ask(Destination, Request::Read),
            (Switched, Some(Ask(_, Request::Read))) => ConfirmStopped,
            (Switched, Some(Record(_) | ConfirmStopped)) => Ask(Source, Request::HandOver),
            (Switched, Some(Ask(_, Request::HandOver))) => Ask(Destination, Request::TakeOver),
            (Switched, Some(Ask(_, Request::TakeOver))) => StartDestination,
            // Only now do the destination's Services lead to no bridge back.
            (Switched, Some(StartDestination)) => ForwardCalls,

            (Returning, None | Some(Record(_))) => RestartSource,
            (Returning, Some(RestartSource)) => Ask(Source, Request::Release),
            (Returning, Some(_)) => Record(Returned),

            (Switched | Returned, _) => return None,
        })
    }

    pub fn note(&mut self, done: Step) {
        self.last = Some(done);
    }

    /// In place of [`Self::note`] for a [`Step::Record`], with what the Migration then says, if it still exists.
    pub fn learn(&mut self, proposed: Decision, stored: Option<Decision>) -> Result<(), Refusal> {
        *self = match stored {
            Some(stored) if stored == proposed => Self { decision: stored, last: Some(Step::Record(stored)) },
            _ if proposed.goes_forward() => return Err(Refusal::Withdrawn),
            Some(decision @ (Decision::Switched | Decision::Returned)) => Self { decision, last: None },
            // The marks keep it from restarting a source that it has handed over.
            _ => Self { decision: proposed, last: None },
        };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Record;

    #[test]
    fn a_name_alone_proves_no_switch() {
        let run = |uid: &str| Author { uid: uid.into(), name: "Migration shop/tonight".into() };
        let recover = |epoch, uid| {
            let record = Record { author: run(uid), ..Record::default() };
            let mark = Mark { epoch, active: Active::Elsewhere, record, ..Mark::default() };
            Cutover::recover(Decision::Open, &run("2"), &[mark]).map(|cutover| cutover.decision())
        };
        assert_eq!(recover(2, "2"), Ok(Decision::Switched));
        assert_eq!(recover(2, "1"), Ok(Decision::Stopping));
        assert_eq!(recover(0, ""), Err(Refusal::Undecidable));
    }
}
