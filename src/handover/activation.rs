//! Starting a side outside a cutover: by a person's command, or by a failover that cannot wait for the source.

use super::refusal::Refusal;
use super::request::{Request, Side};
use super::step::Step;
use crate::api::{Active, Mark};

/// Its source is [fenced](Request::Fence) as soon as either daemon can reach that.
pub const FORCED_FAILOVER: &[Step] = &[Step::Ask(Side::Destination, Request::Seize), Step::StartDestination];

const ALONE: &[Step] = &[Step::Ask(Side::Destination, Request::Reclaim), Step::StartDestination];
const IN_PLACE_OF_THE_OTHER: &[Step] = &[
    Step::Ask(Side::Source, Request::Cede),
    Step::ConfirmStopped,
    Step::Ask(Side::Destination, Request::TakeOver),
    Step::StartDestination,
];

pub struct Activation<'a> {
    pub mark: &'a Mark,
    pub overrides: Overrides,
    /// It would start a copy whose source has no [recorded stop](has_a_recorded_stop).
    pub has_copies: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Overrides {
    /// Start on data that is torn or stale.
    pub force: bool,
    /// Start whether or not the other side runs.
    pub skip_source: bool,
}

/// What a look at the other side found.
pub enum Sight {
    Unseen,
    /// With the first thing that runs there.
    Running(String),
    /// With the first thing that has been stopped there for some third side.
    GoneOn(String),
    Stopped {
        mark: Box<Mark>,
        /// If it has handed over, it was to this side.
        is_for_this_side: bool,
        /// It is still there, and the credentials may mark it.
        can_cede: bool,
    },
}

impl Activation<'_> {
    /// Whether this side was the active one, and has stopped being that.
    pub fn is_a_return(&self) -> bool {
        matches!(self.mark.active, Active::Elsewhere | Active::Parked) && !self.mark.is_refreshed
    }

    pub fn needs_a_look(&self) -> bool {
        (self.has_copies || self.is_a_return()) && !self.overrides.skip_source
    }

    pub fn steps(&self, other: &Sight) -> Result<&'static [Step], Refusal> {
        let is_unforced_return = self.is_a_return() && !self.overrides.force;
        match other {
            _ if is_unforced_return && self.mark.active == Active::Elsewhere => {
                Err(Refusal::StaleSide(self.mark.describe_handover()))
            }
            _ if !self.needs_a_look() => Ok(ALONE),
            Sight::Running(workload) => Err(Refusal::Running(workload.clone())),
            Sight::GoneOn(workload) => {
                Err(Refusal::ThirdSide(format!("{workload} was handed over to another side")))
            }
            Sight::Unseen => Err(Refusal::Unseen),
            Sight::Stopped { mark, is_for_this_side, can_cede } => match (&mark.holder, mark.active) {
                (Some(holder), _) => Err(Refusal::Held(holder.clone())),
                (_, Active::Elsewhere) if !is_for_this_side => {
                    Err(Refusal::ThirdSide(mark.describe_handover()))
                }
                (_, Active::Here | Active::Parked) if is_unforced_return => Err(Refusal::MaybeStale),
                _ => Ok(if *can_cede { IN_PLACE_OF_THE_OTHER } else { ALONE }),
            },
        }
    }
}

/// Whether the mark shows that nothing else runs in the place of a copy, which the run `marked_by` has parked.
pub fn has_a_recorded_stop(mark: &Mark, marked_by: Option<&str>) -> bool {
    // Format version 1 kept no UID in a mark.
    let is_its_run = |run: &str| ["", run].contains(&mark.record.author.uid.as_str());
    mark.active == Active::Here
        && (mark.is_forced && !mark.record.is_partial || marked_by.is_some_and(is_its_run))
        || mark.active != Active::Elsewhere && marked_by.is_some_and(|run| mark.is_held_by(run))
}

/// Whether a workload that was stopped for the author with this UID may run somewhere that the mark does not tell
/// of. A mark keeps only the last decision, and a namespace may be handed over in parts. Deleting it overrules this.
pub fn has_left_apart(mark: &Mark, stopped_for: Option<&str>) -> bool {
    let is_told_of = |author: &str| mark.is_held_by(author) || mark.was_made(Active::Elsewhere, author);
    mark.active != Active::Undecided && stopped_for.is_some_and(|author| !is_told_of(author))
}
