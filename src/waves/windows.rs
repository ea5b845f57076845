//! When a source may be stopped. Time is always an argument.

use std::ops::Range;
use std::time::Duration;

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use crate::api::{self, clock};

/// How far ahead openings are worked out.
const DAYS: usize = 60;

#[derive(Clone)]
pub struct Window {
    days: Vec<Weekday>,
    start: Time,
    end: Time,
    zone: TimeZone,
}

/// In order, with those that touch joined. `None` is for always.
pub struct Openings(Option<Vec<Range<Timestamp>>>);

/// The times between which a stop may begin, and still end within its window.
#[derive(Debug, PartialEq)]
pub struct Chance {
    pub from: Timestamp,
    pub until: Option<Timestamp>,
}

impl Window {
    /// The error begins with the name of a field.
    pub fn parse(given: &api::Window) -> Result<Self, String> {
        let about = |field: &'static str| move |problem: String| format!("{field}: {problem}");
        let days: Result<_, _> = given.days.iter().map(|day| clock::day(day)).collect();
        Ok(Self {
            days: days.map_err(about("days"))?,
            start: clock::time(&given.start).map_err(about("start"))?,
            end: clock::time(given.end.replace("24:00", "00:00").as_str()).map_err(about("end"))?,
            zone: clock::zone(&given.time_zone).map_err(about("timeZone"))?,
        })
    }

    fn opening_on(&self, day: Date) -> Option<Range<Timestamp>> {
        let last_day = if self.end > self.start { day } else { day.tomorrow().ok()? };
        let at = |day: Date, time| self.zone.to_timestamp(day.to_datetime(time)).ok();
        let opening = at(day, self.start)?..at(last_day, self.end)?;
        (self.days.is_empty() || self.days.contains(&day.weekday())).then_some(opening)
    }
}

impl Openings {
    pub fn new(windows: &[Window], now: Timestamp) -> Self {
        let mut all = Vec::new();
        for window in windows {
            let today = window.zone.to_datetime(now).date();
            let days = today.yesterday().unwrap_or(today).series(1.day()).take(DAYS);
            all.extend(days.filter_map(|day| window.opening_on(day)));
        }
        all.sort_by_key(|opening| opening.start);
        all.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        Self((!windows.is_empty()).then_some(all))
    }

    /// The first, from `earliest` on, for a stop of this length.
    pub fn chance(&self, earliest: Timestamp, length: Duration) -> Option<Chance> {
        let Some(all) = &self.0 else { return Some(Chance { from: earliest, until: None }) };
        all.iter().find_map(|opening| {
            let (from, until) = (opening.start.max(earliest), opening.end.checked_sub(length).ok()?);
            (from < until).then_some(Chance { from, until: Some(until) })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(window: &Value) -> Result<Window, String> {
        Window::parse(&serde_json::from_value(window.clone()).unwrap())
    }

    fn chance(windows: &[Value], now: &str, minutes: u64) -> Option<[String; 2]> {
        let (windows, now) =
            (Vec::from_iter(windows.iter().map(|one| parse(one).unwrap())), now.parse().unwrap());
        let Chance { from, until } =
            Openings::new(&windows, now).chance(now, Duration::from_mins(minutes))?;
        Some([from, until?].map(|time| time.strftime("%d %H:%M").to_string()))
    }

    fn utc(start: &str, end: &str) -> Value {
        json!({"start": start, "end": end, "timeZone": "UTC"})
    }

    #[test]
    fn a_stop_that_would_overrun_waits_for_the_next_window() {
        let night = [utc("10PM", "04:00")];
        assert_eq!(chance(&night, "2027-01-02T03:49Z", 10).unwrap(), ["02 03:49", "02 03:50"]);
        assert_eq!(chance(&night, "2027-01-02T03:51Z", 10).unwrap(), ["02 22:00", "03 03:50"]);
        assert_eq!(chance(&night, "2027-01-02T12:00Z", 361), None);
    }

    #[test]
    fn windows_that_touch_are_one() {
        let both = [utc("00:00", "01:00"), utc("23:00", "24:00")];
        assert_eq!(chance(&both, "2027-01-02T12:00Z", 90).unwrap(), ["02 23:00", "02 23:30"]);
    }

    #[test]
    fn a_window_belongs_to_the_day_that_it_opens_on_and_follows_its_zones_clocks() {
        let saturday =
            [json!({"days": ["sat"], "start": "22:00", "end": "04:00", "timeZone": "Europe/Paris"})];
        assert_eq!(chance(&saturday, "2027-01-03T01:00Z", 0).unwrap(), ["03 01:00", "03 03:00"]);
        // The clocks go forward in that night.
        assert_eq!(chance(&saturday, "2027-03-22T00:00Z", 0).unwrap(), ["27 21:00", "28 02:00"]);
    }

    #[test]
    fn no_zone_is_assumed() {
        let problem = parse(&json!({"start": "1am", "end": "2am"})).err().unwrap();
        assert!(problem.starts_with("timeZone: "), "{problem}");
    }
}
