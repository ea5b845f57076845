//! A plan's status as people see it, in a terminal and on the page alike.

use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use crate::api::{GroupState, GroupStatus, PlanStatus, WaveStatus, age};

const MOST_NAMED: usize = 6;

pub struct Timeline<'a> {
    pub bars: Vec<Bar<'a>>,
    status: &'a PlanStatus,
    now: Timestamp,
}

pub struct Bar<'a> {
    pub wave: &'a WaveStatus,
    /// Its part of the whole plan's time, from 0 to 1.
    pub span: Range<f64>,
    /// How many of its groups are done or skipped.
    pub finished: usize,
    /// `Done`, `Failed`, `InProgress`, `Approval` or `Pending`.
    pub state: &'static str,
    /// Such as `took 4m` or `in 2h, for 12m`.
    pub timing: String,
}

impl<'a> Timeline<'a> {
    pub fn new(status: &'a PlanStatus) -> Self {
        // By the clock, the time left would run out while a plan waits for a person.
        let now = status.estimated_at.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        let times = |wave: &WaveStatus| Some(wave.start.as_ref()?.0..wave.end.as_ref()?.0);
        let all = || status.waves.iter().filter_map(times);
        let first = all().map(|span| span.start).min().unwrap_or(now);
        let whole = between(first, all().map(|span| span.end).max().unwrap_or(now)).as_secs_f64().max(1.0);
        let part = |time| between(first, time).as_secs_f64() / whole;
        let bar = |wave: &'a WaveStatus| {
            let finished = wave.groups.iter().filter(|group| group.state.is_finished()).count();
            let state = match () {
                () if wave.awaits_approval && wave.name == status.wave && status.summary.failed == 0 => {
                    "Approval"
                }
                () if finished == wave.groups.len() => "Done",
                () if wave.groups.iter().any(|group| group.state.has_failed()) => "Failed",
                () if wave.awaits_approval => "Approval",
                () if wave.name == status.wave => "InProgress",
                () => "Pending",
            };
            let roughly = |start, end| age::roughly(between(start, end));
            let timing = times(wave).map(|Range { start, end }| match state {
                "Done" => format!("took {}", roughly(start, end)),
                _ if status.needs_mending() => String::new(),
                _ if start <= now => format!("{} left", roughly(now, end)),
                _ => format!("in {}, for {}", roughly(now, start), roughly(start, end)),
            });
            let span = times(wave).map_or(0.0..0.0, |span| part(span.start)..part(span.end));
            Bar { wave, span, finished, state, timing: timing.unwrap_or_default() }
        };
        Self { bars: status.waves.iter().map(bar).collect(), status, now }
    }

    /// Such as `3 of 8 groups done. Down now: shop. Next: blog, wiki.`
    pub fn summary(&self) -> String {
        let named = |label: &str, holds: fn(GroupState) -> bool| {
            let names: Vec<_> =
                self.status.groups().filter(|it| holds(it.state)).map(|it: &GroupStatus| &*it.name).collect();
            match names.split_at(names.len().min(MOST_NAMED)) {
                ([], _) => String::new(),
                (shown, []) => format!(" {label}: {}.", shown.join(", ")),
                (shown, rest) => format!(" {label}: {} and {} more.", shown.join(", "), rest.len()),
            }
        };
        let lists = [
            named("Down now", GroupState::is_down),
            named("Failed", GroupState::has_failed),
            named("Skipped", |state| state == GroupState::Skipped),
            named("Next", GroupState::is_to_come),
        ];
        format!(
            "{} of {} groups done.{}",
            self.status.summary.done,
            self.status.summary.groups,
            lists.concat()
        )
    }

    /// The summary, and the time left.
    pub fn outlook(&self) -> String {
        let left = self.time_left().map(|left| format!(" About {} left.", age::roughly(left)));
        self.summary() + &left.unwrap_or_default()
    }

    /// If it were to go on now. `None` once it has ended, while it needs mending, and if some group fits no window.
    pub fn time_left(&self) -> Option<Duration> {
        let last = self.bars.iter().rfind(|bar| bar.state != "Done" && !self.status.needs_mending())?;
        Some(between(self.now, last.wave.end.as_ref()?.0))
    }
}

fn between(start: Timestamp, end: Timestamp) -> Duration {
    end.duration_since(start).try_into().unwrap_or_default()
}
