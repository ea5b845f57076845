//! Turns a review into a plan's status, which stays small.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::review::{Place, Review};
use super::run::{Progress, Run};
use super::timetable::{Task, Timetable};
use crate::api::{
    Condition, GroupState, GroupStatus, ObjectRef, PlanState, PlanStatus, PlanSummary, WaveStatus,
};
use crate::migration::brief;

const MOST_REASONS: usize = 8;
const MOST_NAMED: usize = 5;

pub fn of(review: &Review, plan: &ObjectRef, earlier: &PlanStatus) -> PlanStatus {
    let timetable = Timetable::new(review.programme, &tasks(review), review.now);
    let wave = |(at, wave): (usize, &super::programme::Wave)| {
        let places: Vec<_> = review.places.iter().filter(|place| place.member.wave == at).collect();
        let has_begun = |place: &&&Place| !matches!(place.state, GroupState::Pending | GroupState::Warm);
        let runs = || places.iter().filter(has_begun).filter_map(|place| place.run);
        let (mut start, mut end) =
            (runs().filter_map(|run| run.began).min(), runs().filter_map(|run| run.ended).max());
        if places.iter().all(|place| place.state.is_finished()) {
            // Its Migrations may have been deleted since.
            let known = earlier.waves.iter().find(|known| known.name == wave.name && has_ended(known));
            let [first, last] =
                [known.and_then(|it| it.start.as_ref()), known.and_then(|it| it.end.as_ref())];
            (start, end) = (first.map(|time| time.0).or(start), last.map(|time| time.0).or(end));
        } else {
            let expected = timetable.waves[at].clone();
            (start, end) = (start.or(expected.clone().map(|span| span.start)), expected.map(|span| span.end));
        }
        let groups = places.iter().map(|place| entry(&place.member.name, place.state, place.run)).collect();
        let [start, end] = [start, end].map(|time| time.map(whole_seconds));
        WaveStatus { name: wave.name.clone(), start, end, awaits_approval: wave.awaits_approval, groups }
    };
    let (status, reason) = verdict(review, plan, &timetable);
    let current = review.wave.map(|at| review.programme.waves[at].name.clone()).unwrap_or_default();
    let estimated_at = review.wave.map(|_| whole_seconds(review.now));
    let waves = review.programme.waves.iter().enumerate().map(wave).collect();
    finish(
        PlanStatus { status, reason, wave: current, estimated_at, waves, ..PlanStatus::default() },
        earlier,
        review.now,
    )
}

/// For a plan that goes no further. Its groups are those that it had, and their runs may still end.
pub fn at_a_stand(
    state: PlanState,
    reason: String,
    runs: &[Run],
    earlier: &PlanStatus,
    now: Timestamp,
) -> PlanStatus {
    let mut status = PlanStatus { status: state, reason, ..earlier.clone() };
    let under_way = |group: &&mut GroupStatus| {
        matches!(group.state, GroupState::Copying | GroupState::Warm | GroupState::Down)
    };
    for group in status.waves.iter_mut().flat_map(|wave| &mut wave.groups).filter(under_way) {
        if let Some(run) = runs.iter().find(|run| run.name == group.migration) {
            *group = entry(&group.name, run.state(), Some(run));
        }
    }
    finish(status, earlier, now)
}

fn has_ended(wave: &WaveStatus) -> bool {
    wave.groups.iter().all(|group| group.state.is_finished())
}

fn whole_seconds(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

fn entry(name: &str, state: GroupState, run: Option<&Run>) -> GroupStatus {
    let bare = GroupStatus { name: name.to_owned(), state, ..GroupStatus::default() };
    let Some(run) = run else { return bare };
    let reason = match run.progress {
        Progress::Blocked => format!("it is tried again when its wave comes, since {}", run.reason),
        Progress::Failed if run.is_dropped || state == GroupState::Pending => String::new(),
        _ => run.reason.clone(),
    };
    GroupStatus {
        migration: run.name.clone(),
        retries: run.ticket.retries,
        scope: if run.has_moved() { run.scope_digest.clone() } else { String::new() },
        downtime_seconds: run.downtime.map(|seconds| (seconds * 10.0).round() / 10.0),
        reason: brief(reason),
        ..bare
    }
}

/// What is left of each group, going by those that have moved.
fn tasks<'a>(review: &Review<'a>) -> Vec<Task<'a>> {
    let since =
        |began: Timestamp, end: Timestamp| Duration::try_from(end.duration_since(began)).unwrap_or_default();
    let done = review.runs.iter().filter(|run| run.progress == Progress::Done && run.gate.is_some());
    let mut turns: Vec<_> = done.filter_map(|run| Some(since(run.began?, run.ended?))).collect();
    turns.sort();
    let usual_turn = turns.get(turns.len() / 2).copied();
    let task = |&Place { member, run, state, .. }: &Place<'a>| {
        let run = run.filter(|run| run.is_open()).cloned().unwrap_or_default();
        let mut task = Task::new(member, run.copy_left, run.expected_downtime, review.margin);
        task.turn = usual_turn.map_or(task.turn, |usual| usual.max(run.expected_downtime));
        match state {
            GroupState::Warm => Task { copy: Duration::ZERO, ..task },
            GroupState::Down => {
                let turn = task.turn.saturating_sub(since(run.began.unwrap_or(review.now), review.now));
                Task { member, copy: Duration::ZERO, turn, stop: None }
            }
            _ => task,
        }
    };
    let mut left: Vec<_> = review.places.iter().filter(|place| !place.state.is_finished()).collect();
    left.sort_by_key(|place| (place.member.wave, place.state != GroupState::Down));
    left.into_iter().map(task).collect()
}

fn verdict(review: &Review, plan: &ObjectRef, timetable: &Timetable) -> (PlanState, String) {
    let steer = |order: &str| format!("`drover steer {} -n {} {order}`", plan.name, plan.namespace());
    let with = |state| review.places.iter().filter(move |place| place.state == state);
    if let Some(Place { member, run, state, .. }) =
        with(GroupState::Stranded).chain(with(GroupState::Failed)).next()
    {
        let skip = steer(&format!("--skip {}", member.name));
        let remedy = match state {
            GroupState::Stranded => format!("Once its application runs, go on with {skip}"),
            _ => format!("Mend that and run {}, or leave it out with {skip}", steer("--retry")),
        };
        let cause = brief(run.map(|run| run.reason.clone()).unwrap_or_default());
        return (PlanState::Paused, format!("group {} failed: {cause}. {remedy}", member.name));
    }
    let Some(wave) = review.wave.map(|at| &review.programme.waves[at]) else {
        let skipped: Vec<_> = with(GroupState::Skipped).map(|place| place.member.name.as_str()).collect();
        let more = if skipped.len() > MOST_NAMED { " and more" } else { "" };
        return match review.runs.iter().find(|run| run.is_open()) {
            Some(run) => (PlanState::InProgress, format!("waiting for Migration {} to end", run.name)),
            None if skipped.is_empty() => (PlanState::Successful, String::new()),
            None => {
                let named = skipped[..skipped.len().min(MOST_NAMED)].join(", ");
                (PlanState::PartialSuccess, format!("these groups were skipped: {named}{more}"))
            }
        };
    };
    if review.programme.is_paused {
        return (PlanState::Paused, format!("spec.paused is set, until {}", steer("--resume")));
    }
    let reason = if wave.awaits_approval {
        format!("wave {} waits for {}", wave.name, steer(&format!("--approve {}", wave.name)))
    } else if let Some(group) = &timetable.misfit {
        format!("the stop of group {group} fits no window; widen spec.windows, or skip it")
    } else {
        delay(review).unwrap_or_default()
    };
    (PlanState::InProgress, reason)
}

/// Why nothing is down, if that is not for a copy.
fn delay(review: &Review) -> Option<String> {
    let due = review.places.iter().filter(|place| review.is_due(place.member) && !place.state.is_finished());
    let mut runs = due.filter_map(|place| Some((place, place.run.filter(|run| run.is_open())?)));
    let reason = runs.find_map(|(Place { member, state, .. }, run)| match state {
        GroupState::Warm => {
            let opening = review.chance(run)?.from;
            (opening > review.now).then(|| format!("waiting for the window that opens at {opening:.0}"))
        }
        _ => {
            (!run.reason.is_empty()).then(|| format!("group {}: {}", member.name, brief(run.reason.clone())))
        }
    });
    reason.filter(|_| !review.runs.iter().any(Run::is_down))
}

/// Counts, conditions, and the cut that keeps it small.
fn finish(mut status: PlanStatus, earlier: &PlanStatus, now: Timestamp) -> PlanStatus {
    let count =
        |holds: fn(GroupState) -> bool| status.groups().filter(|group| holds(group.state)).count() as u32;
    status.summary = PlanSummary {
        groups: count(|_| true),
        done: count(|state| state == GroupState::Done),
        down: count(GroupState::is_down),
        failed: count(GroupState::has_failed),
        skipped: count(|state| state == GroupState::Skipped),
    };
    let groups = status.waves.iter_mut().flat_map(|wave| &mut wave.groups);
    let mut with_reasons: Vec<_> = groups.filter(|group| !group.reason.is_empty()).collect();
    with_reasons.sort_by_key(|group| !group.state.has_failed());
    with_reasons.into_iter().skip(MOST_REASONS).for_each(|group| group.reason.clear());

    let holding = [("Complete", status.is_complete()), ("Failed", status.needs_mending())];
    let condition = |(name, _): (&str, bool)| {
        let known = earlier.conditions.iter().find(|known| known.r#type == name);
        Condition {
            r#type: name.to_owned(),
            status: "True".to_owned(),
            reason: format!("{:?}", status.status),
            message: status.reason.clone(),
            last_transition_time: known
                .map_or(Some(whole_seconds(now)), |known| known.last_transition_time.clone()),
        }
    };
    status.conditions = holding.into_iter().filter(|(_, holds)| *holds).map(condition).collect();
    status
}
