//! Where each group stands, and what the plan does next. It does no I/O.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::programme::{Member, Programme};
use super::run::{Gate, Progress, Run, Ticket};
use super::windows::{Chance, Openings};
use crate::api::GroupState;
use crate::supervision::{Failure, Result};

/// How long after a go no group is begun. A slow stop must not keep the copies waiting.
const QUIET: SignedDuration = SignedDuration::from_mins(1);

pub struct Review<'a> {
    pub programme: &'a Programme,
    /// One for each member of the programme.
    pub places: Vec<Place<'a>>,
    /// The first wave that has not ended.
    pub wave: Option<usize>,
    pub runs: &'a [Run],
    pub openings: Openings,
    /// What a stop is given beyond its expected downtime.
    pub margin: Duration,
    pub now: Timestamp,
    plan_uid: &'a str,
}

pub struct Place<'a> {
    pub member: &'a Member,
    pub run: Option<&'a Run>,
    pub state: GroupState,
    is_skipped: bool,
    /// An unfinished group before it has one of its destination namespaces, which only one run may write to.
    is_behind_another: bool,
}

pub enum Step<'a> {
    CallOff(&'a Run, &'static str),
    SetGate(&'a Run, Gate),
    Start(&'a Member, Ticket),
}

impl<'a> Review<'a> {
    /// Of an earlier plan's `runs`, those that have moved must still be in force.
    pub fn new(
        (programme, plan_uid): (&'a Programme, &'a str),
        runs: &'a [Run],
        least_margin: Duration,
        now: Timestamp,
    ) -> Result<Self> {
        let places = locate(programme, plan_uid, runs)?;
        let wave = current_wave(programme, &places);
        // An application's own stop and start show only once some have moved.
        let excess = |run: &Run| {
            let downtime = Duration::from_secs(run.downtime.filter(|_| run.gate.is_some())?.ceil() as u64);
            downtime.checked_sub(run.expected_downtime)
        };
        let margin = runs.iter().filter_map(excess).fold(least_margin, Duration::max);
        let openings = Openings::new(&programme.windows, now);
        Ok(Self { programme, places, wave, runs, openings, margin, now, plan_uid })
    }

    /// In an order in which they are safe to take, and to leave off at any point.
    pub fn steps(&self) -> Vec<Step<'a>> {
        let wanted: HashMap<_, _> =
            self.places.iter().filter_map(|place| Some((&place.run?.name, place))).collect();
        let mut steps = Vec::new();
        for run in self.runs.iter().filter(|run| run.is_open()) {
            let objection =
                wanted.get(&run.name).map_or(Some("its group has left the plan"), |place| place.objection());
            steps.extend(objection.and_then(|why| withdraw(run, why)));
        }
        steps.extend(self.gates());
        // A gate that opens now counts only in the next review.
        if steps.is_empty() && !self.is_halted() && !self.has_a_fresh_stop() {
            steps.extend(self.starts());
        }
        steps
    }

    pub fn is_halted(&self) -> bool {
        self.programme.is_paused || self.places.iter().any(|place| place.state.has_failed())
    }

    /// Whether its wave has come, and has been approved.
    pub fn is_due(&self, member: &Member) -> bool {
        self.wave == Some(member.wave) && !self.programme.waves[member.wave].awaits_approval
    }

    pub fn chance(&self, run: &Run) -> Option<Chance> {
        self.openings.chance(self.now, run.expected_downtime.saturating_add(self.margin))
    }

    /// When a window next changes what a waiting group may do.
    pub fn next_change(&self) -> Option<Timestamp> {
        let chances = self.gated().filter_map(|(_, run)| self.chance(run));
        chances
            .flat_map(|Chance { from, until }| [Some(from), until])
            .flatten()
            .filter(|time| *time > self.now)
            .min()
    }

    /// A group that begins starts pods on the very nodes that a group which is down is waiting for.
    fn has_a_fresh_stop(&self) -> bool {
        let is_fresh = |began| self.now.duration_since(began) < QUIET;
        self.runs.iter().any(|run| run.is_down() && run.began.is_some_and(is_fresh))
    }

    fn gated(&self) -> impl Iterator<Item = (&'a Member, &'a Run)> {
        let wanted = self.places.iter().filter(|place| place.objection().is_none());
        let runs = wanted.filter_map(|place| Some((place.member, place.run?)));
        runs.filter(|(_, run)| run.is_open() && run.gate.is_some() && !run.is_dropped)
    }

    /// A gate that is being shut may be passed first, so its room is given out only by a later review.
    fn gates(&self) -> Vec<Step<'a>> {
        let count = |holds: fn(&Run) -> bool| self.runs.iter().filter(|run| holds(run)).count();
        let room_beside = |holds| self.programme.max_down.saturating_sub(count(holds));
        let mut to_keep = room_beside(|run| run.progress == Progress::Committed);
        // One that is going back may be about to fail.
        let is_troubled = count(|run| run.is_down() && run.has_turned_back) > 0;
        let mut to_give = if is_troubled { 0 } else { room_beside(Run::is_down) };
        let take = |room: &mut usize| room.checked_sub(1).map(|left| *room = left).is_some();

        let (mut steps, is_halted) = (Vec::new(), self.is_halted());
        for (member, run) in self.gated() {
            let chance = self
                .chance(run)
                .filter(|chance| chance.from <= self.now && self.is_due(member) && !is_halted);
            let chance = chance.filter(|_| match run.progress {
                Progress::Committed => true,
                _ if run.is_down() => take(&mut to_keep),
                Progress::Warm => take(&mut to_give),
                _ => false,
            });
            let gate = chance.map_or(Gate::Shut, |Chance { until, .. }| Gate::Open { until });
            steps.extend((run.gate != Some(gate)).then_some(Step::SetGate(run, gate)));
        }
        steps
    }

    /// The first groups in line have the room, even where later ones began before them.
    fn starts(&self) -> impl Iterator<Item = Step<'a>> {
        let may_run = |place: &&Place| {
            let was_blocked = place.run.is_some_and(|run| run.progress == Progress::Blocked);
            // Nothing else of a cutover shows before its stop.
            let may_run_ahead =
                place.member.spec.cutover && !(was_blocked && self.wave != Some(place.member.wave));
            place.state.is_to_come()
                && !place.is_behind_another
                && (may_run_ahead || self.is_due(place.member))
        };
        let in_line = self.places.iter().filter(may_run).take(self.programme.max_warm);
        in_line.filter(|place| !place.run.is_some_and(Run::is_open)).map(|Place { member, run, .. }| {
            let ticket = Ticket {
                plan_uid: self.plan_uid.to_owned(),
                group: member.name.clone(),
                retries: run.map_or(0, |run| run.ticket.retries.saturating_add(1)),
                spec_digest: member.spec_digest.clone(),
                is_early: self.wave != Some(member.wave),
            };
            Step::Start(member, ticket)
        })
    }
}

impl Place<'_> {
    /// Why its run should not go on, if it is open.
    fn objection(&self) -> Option<&'static str> {
        if self.run?.ticket.spec_digest != self.member.spec_digest {
            Some("its group was edited")
        } else if self.is_skipped {
            Some("its group was skipped")
        } else {
            self.is_behind_another.then_some("an earlier group now has its destination")
        }
    }
}

/// For a plan that is to end. Cutovers that are under way finish.
pub fn wind_down<'a>(runs: &'a [Run], why: &'static str) -> Vec<Step<'a>> {
    runs.iter().filter(|run| run.is_open()).filter_map(|run| withdraw(run, why)).collect()
}

/// For a plan that cannot be understood.
pub fn shut_gates(runs: &[Run]) -> Vec<Step<'_>> {
    runs.iter().filter(|run| run.is_open()).filter_map(shut).collect()
}

fn withdraw<'a>(run: &'a Run, why: &'static str) -> Option<Step<'a>> {
    if run.progress == Progress::Committed || run.is_dropped {
        shut(run)
    } else {
        Some(Step::CallOff(run, why))
    }
}

fn shut(run: &Run) -> Option<Step<'_>> {
    matches!(run.gate, Some(Gate::Open { .. })).then_some(Step::SetGate(run, Gate::Shut))
}

/// A group that has passed its point of no return is known by what it moved, and any other by its name.
fn locate<'a>(programme: &'a Programme, plan_uid: &str, runs: &'a [Run]) -> Result<Vec<Place<'a>>> {
    let is_own = |run: &&Run| run.ticket.plan_uid == plan_uid;
    let mut own: Vec<_> = runs.iter().filter(is_own).collect();
    own.sort_by_key(|run| run.ticket.retries);
    let latest: HashMap<_, _> = own.into_iter().map(|run| (&run.ticket.group, run)).collect();
    let mut moved = HashMap::<_, Vec<_>>::new();
    for run in runs.iter().filter(|run| run.has_moved()) {
        moved.entry(&run.scope_digest).or_default().push(run);
    }

    let (orders, mut busy) = (&programme.orders, HashSet::new());
    let place = |member: &'a Member| {
        let mut alike = moved.get(&member.scope_digest).into_iter().flatten().copied();
        let mover = alike.find(|run| is_own(run) || run.pair == member.spec.cluster_pair);
        let (run, is_skipped) =
            (mover.or(latest.get(&member.name).copied()), orders.skipped.contains(&member.name));
        let state = match run.map_or(GroupState::Pending, Run::state) {
            GroupState::Done if mover.is_none() => return Err(member.finished_otherwise()),
            state @ (GroupState::Done | GroupState::Down) => state,
            _ if is_skipped => GroupState::Skipped,
            GroupState::Failed if run.is_some_and(|run| orders.retried.contains(&run.name)) => {
                GroupState::Pending
            }
            state => state,
        };
        let destinations = || member.destinations().map(|name| (&member.spec.cluster_pair, name));
        let is_behind_another = destinations().any(|one| busy.contains(&one));
        busy.extend(destinations().filter(|_| !state.is_finished()));
        Ok(Place { member, run, state, is_skipped, is_behind_another })
    };
    let places: Vec<_> = programme.members.iter().map(place).collect::<Result<_>>()?;

    let placed: HashSet<_> = places.iter().filter_map(|place| Some(&place.run?.name)).collect();
    let is_lost = |run: &&Run| {
        let is_stranded = run.progress == Progress::Stranded && !orders.skipped.contains(&run.ticket.group);
        (is_stranded || run.progress == Progress::Committed) && !placed.contains(&run.name)
    };
    runs.iter().filter(is_own).find(is_lost).map_or(Ok(places), |run| {
        Err(Failure::permanent(format!(
            "group {} is down, and has been taken out of the plan; put it back until it is done or skipped",
            run.ticket.group
        )))
    })
}

/// A wave's approval holds up those after it too, even if it has nothing of its own to move.
fn current_wave(programme: &Programme, places: &[Place]) -> Option<usize> {
    let next = places.iter().find(|place| !place.state.is_finished())?.member.wave;
    let last_done =
        places.iter().filter(|place| place.state == GroupState::Done).map(|place| place.member.wave);
    let untouched = last_done.filter(|wave| *wave < next).max().map_or(0, |wave| wave + 1)..next;
    untouched.into_iter().find(|wave| programme.waves[*wave].awaits_approval).or(Some(next))
}
