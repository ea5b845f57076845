//! A schedule's rehearsals: when the next is due, and what its status says of them.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::template::Template;
use crate::api::{
    Kind, MigrationStatus, Object, Origin, Rehearsal, Rehearsals, ScheduleStatus, State, is_final, keys,
    names, span,
};
use crate::cluster::Query;
use crate::plan::scope::{self, SpecError};

/// They are no runs of the schedule's, and so hold none of those up.
pub fn rehearsals_of(schedule: &Object) -> Query {
    let selector = format!("{}={}", keys::REHEARSAL_OF, schedule.uid());
    Query::within(&Kind::MIGRATION, schedule.namespace().unwrap_or_default()).labelled(selector)
}

pub fn interval(wanted: &Rehearsals) -> Result<Duration, SpecError> {
    scope::check_options::<Rehearsals>("rehearsals", &wanted.unknown)?;
    scope::check_rehearsal("rehearsals.spec", &wanted.spec)?;
    let expected = "a duration, such as 24h";
    span(&wanted.every).ok_or(SpecError::Invalid {
        field: "rehearsals.every",
        value: wanted.every.clone(),
        expected,
    })
}

/// `all` is oldest first.
pub fn record(status: &mut ScheduleStatus, all: &[Object]) {
    let start = |one: &Object| Time(one.created());
    status.last_rehearsal = status.last_rehearsal.clone().max(all.last().map(start));
    status.last_good_rehearsal =
        status.last_good_rehearsal.clone().max(all.iter().rfind(|one| is_good(one)).map(start));
}

/// Zero if one is due now. `None` while one runs, or there is nothing to rehearse.
pub fn time_to_next(status: &ScheduleStatus, all: &[Object], every: Duration) -> Option<Duration> {
    status.last_whole_state.as_ref().filter(|_| all.iter().all(is_final))?;
    let since = |last: &Time| Duration::try_from(Timestamp::now().duration_since(last.0)).unwrap_or_default();
    Some(status.last_rehearsal.as_ref().map_or(Duration::ZERO, |last| every.saturating_sub(since(last))))
}

/// Those before the last to have ended, but for the last good one.
pub fn forgettable(all: &[Object]) -> impl Iterator<Item = &Object> {
    let (last, good) = (all.iter().rposition(is_final).unwrap_or(0), all.iter().rposition(is_good));
    all[..last].iter().enumerate().filter(move |(at, _)| Some(*at) != good).map(|(_, one)| one)
}

pub fn last_failure(all: &[Object]) -> Option<String> {
    let last = all.iter().rfind(|one| is_final(one)).filter(|last| !is_good(last))?;
    let MigrationStatus { status, reason, .. } = last.parse("status").ok()?;
    Some(format!("its rehearsal {} ended {status}: {reason}", last.name()))
}

/// Gives its name and its spec.
pub fn next(schedule: &Object, template: &Template, options: &Rehearsal) -> (String, Object) {
    let mut spec = template.fields.clone();
    let concerns_it = [
        "adminClusterPair",
        "clusterPair",
        "excludeSelectors",
        "namespaceMapping",
        "namespaceSelectors",
        "namespaces",
        "selectors",
    ];
    spec.retain_keys("", |field| concerns_it.contains(&field));
    let mut options = Object::from(json!(Rehearsal { from: Some(Origin::Standby), ..options.clone() }));
    let given = options.clone();
    options.retain_keys("", |field| !given.at("")[field].is_null());
    spec.set("/rehearsal", options);
    (
        format!(
            "{}-rehearsal-{}",
            names::shortened(schedule.name(), 220),
            Timestamp::now().strftime("%F-%H%M%S")
        ),
        spec,
    )
}

fn is_good(rehearsal: &Object) -> bool {
    rehearsal.parse("status/status").is_ok_and(|state: State| state == State::Successful)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_good_one_and_the_last_are_kept() {
        let rehearsal = |(name, state): (usize, &str)| {
            let stage = if state == "InProgress" { "Volumes" } else { "Final" };
            Object::from(
                json!({"metadata": {"name": name.to_string()}, "status": {"status": state, "stage": stage}}),
            )
        };
        let states = ["Successful", "Successful", "Failed", "PartialSuccess", "InProgress"];
        let all: Vec<_> = states.into_iter().enumerate().map(rehearsal).collect();
        assert_eq!(forgettable(&all).map(Object::name).collect::<String>(), "02");
        assert!(last_failure(&all).unwrap().contains("3 ended PartialSuccess"));
    }
}
