//! When the groups that are left can be expected to move.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use super::programme::{Member, Programme};
use super::windows::Openings;

/// What a group is taken to need besides its copy and its downtime, until the plan has measured some.
const CHECKS: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Task<'a> {
    pub member: &'a Member,
    /// Until it is warm, once it has room.
    pub copy: Duration,
    /// From the word to go until it has ended.
    pub turn: Duration,
    /// What its window must have left. `None` for one that needs no window, or has gone already.
    pub stop: Option<Duration>,
}

pub struct Timetable {
    /// By wave. `None` for one with nothing left to do, and from the first group that fits no window.
    pub waves: Vec<Option<Range<Timestamp>>>,
    /// That group.
    pub misfit: Option<String>,
}

impl<'a> Task<'a> {
    pub fn new(member: &'a Member, copy: Duration, downtime: Duration, margin: Duration) -> Self {
        let stop = member.spec.stops_the_source().then(|| downtime.saturating_add(margin));
        Self { member, copy: copy.saturating_add(CHECKS), turn: downtime.saturating_add(CHECKS), stop }
    }
}

impl Timetable {
    /// `tasks` are in the plan's order. Approvals and pauses are taken to cost no time.
    pub fn new(programme: &Programme, tasks: &[Task], now: Timestamp) -> Self {
        let after = |time: Timestamp, length| time.checked_add(length).unwrap_or(Timestamp::MAX);
        let (openings, mut waves) =
            (Openings::new(&programme.windows, now), vec![None; programme.waves.len()]);
        let mut lanes = BinaryHeap::from(vec![Reverse(now); programme.max_down.min(tasks.len())]);
        let (mut starts, mut last_end) = (Vec::new(), now);
        for wave in tasks.chunk_by(|one, next| one.member.wave == next.member.wave) {
            let due = last_end;
            for Task { member, copy, turn, stop } in wave {
                let has_room =
                    starts.len().checked_sub(programme.max_warm).map_or(now, |earlier| starts[earlier]);
                let warm = after(if member.spec.cutover { has_room } else { has_room.max(due) }, *copy);
                let lane = member.spec.stops_the_source().then(|| lanes.pop()).flatten();
                let mut start = lane.map_or(now, |Reverse(free)| free).max(due).max(warm);
                if let Some(length) = stop {
                    let Some(chance) = openings.chance(start, *length) else {
                        waves[member.wave] = None;
                        return Self { waves, misfit: Some(member.name.clone()) };
                    };
                    start = chance.from;
                }
                let end = after(start, *turn);
                lanes.extend(lane.map(|_| Reverse(end)));
                starts.push(start);
                last_end = last_end.max(end);
                let first =
                    waves[member.wave].as_ref().map_or(start, |span: &Range<_>| start.min(span.start));
                waves[member.wave] = Some(first..last_end);
            }
        }
        Self { waves, misfit: None }
    }
}
