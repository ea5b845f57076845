//! When a policy fires. Time is always an argument.

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, ToSpan};

use crate::api::{Policy, Recurrence, clock};

/// A slot that could not be taken for this long is let go.
const GRACE: SignedDuration = SignedDuration::from_hours(1);
const LONGEST_INTERVAL_MINUTES: i64 = 366 * 24 * 60;
const MOST_RETAINED: i64 = 100;

/// Its parts are in the order of their priority.
pub struct Calendar {
    pub parts: Vec<Part>,
    zone: TimeZone,
}

pub struct Part {
    /// As `status.items` has it.
    pub name: &'static str,
    pub retain: usize,
    rhythm: Rhythm,
}

enum Rhythm {
    Interval(SignedDuration),
    Daily(Time),
    Weekly(Weekday, Time),
    Monthly(i8, Time),
}

impl Calendar {
    pub fn new(policy: &Policy, default_zone: TimeZone) -> Result<Self, String> {
        let zone = match policy.time_zone.as_str() {
            "" => default_zone,
            name => clock::zone(name).map_err(|problem| format!("policy.timeZone: {problem}"))?,
        };
        let Policy { interval, daily, weekly, monthly, .. } = policy;
        type Parser = fn(&Recurrence) -> Result<Rhythm, String>;
        let kinds: [(_, _, _, Parser); 4] = [
            ("Interval", interval, 10, |given| period(given).map(Rhythm::Interval)),
            ("Daily", daily, 30, |given| time(&given.time).map(Rhythm::Daily)),
            ("Weekly", weekly, 7, |given| Ok(Rhythm::Weekly(day(&given.day)?, time(&given.time)?))),
            ("Monthly", monthly, 12, |given| Ok(Rhythm::Monthly(date(given.date)?, time(&given.time)?))),
        ];
        let mut parts = Vec::new();
        for (name, given, usual, parse) in kinds {
            let Some(given) = given else { continue };
            let rhythm =
                parse(given).map_err(|problem| format!("policy.{}.{problem}", name.to_lowercase()))?;
            let retain = if given.retain > 0 { given.retain.min(MOST_RETAINED) as usize } else { usual };
            parts.push(Part { name, retain, rhythm });
        }
        if parts.is_empty() {
            return Err("it has no policy.interval, daily, weekly or monthly".to_owned());
        }
        Ok(Self { parts, zone })
    }

    /// The part that fires next, and when, which is `now` if it is due. `last` gives a part's last start.
    pub fn next(
        &self,
        now: Timestamp,
        last: impl Fn(&str) -> Option<Timestamp>,
    ) -> Option<(&Part, Timestamp)> {
        let next = |part: &Part| match (&part.rhythm, last(part.name)) {
            (Rhythm::Interval(_), None) => Some(now),
            // A start in the future is a clock's mistake, which must not stop the schedule for good.
            (Rhythm::Interval(interval), Some(last)) if last > now + GRACE + *interval => Some(now),
            (Rhythm::Interval(interval), Some(last)) => last.checked_add(*interval).ok(),
            (rhythm, last) => self.slots(rhythm, now).find(|slot| *slot + GRACE > now && Some(*slot) > last),
        };
        self.parts.iter().filter_map(|part| Some((part, next(part)?.max(now)))).min_by_key(|(_, time)| *time)
    }

    /// From yesterday's on. A time that the clocks skip comes an hour later, and one that they repeat comes once.
    fn slots(&self, rhythm: &Rhythm, now: Timestamp) -> impl Iterator<Item = Timestamp> {
        let today = self.zone.to_datetime(now).date();
        let days = today.yesterday().unwrap_or(today).series(1.day()).take(70);
        days.filter_map(|day| self.zone.to_timestamp(day.to_datetime(rhythm.time_on(day)?)).ok())
    }
}

impl Rhythm {
    fn time_on(&self, day: Date) -> Option<Time> {
        let follows_a_month_without =
            |date| day.day() == 1 && day.yesterday().is_ok_and(|last| last.day() < date);
        match *self {
            Self::Daily(time) => Some(time),
            Self::Weekly(weekday, time) if day.weekday() == weekday => Some(time),
            Self::Monthly(date, time) if day.day() == date || follows_a_month_without(date) => Some(time),
            _ => None,
        }
    }
}

fn period(given: &Recurrence) -> Result<SignedDuration, String> {
    match (given.interval_seconds, given.interval_minutes) {
        (0, count) => minutes(count),
        (count @ 10..=3600, 0) => Ok(SignedDuration::from_secs(count)),
        (count, 0) => Err(format!("intervalSeconds: {count} is not from 10 to 3600")),
        _ => Err("intervalSeconds: it cannot stand beside intervalMinutes".to_owned()),
    }
}

fn minutes(count: i64) -> Result<SignedDuration, String> {
    let is_valid = (1..=LONGEST_INTERVAL_MINUTES).contains(&count);
    is_valid
        .then(|| SignedDuration::from_mins(count))
        .ok_or_else(|| format!("intervalMinutes: {count} is not from 1 to {LONGEST_INTERVAL_MINUTES}"))
}

fn date(date: i64) -> Result<i8, String> {
    (1..=31).contains(&date).then_some(date as i8).ok_or_else(|| format!("date: {date} is not from 1 to 31"))
}

fn time(text: &str) -> Result<Time, String> {
    clock::time(text).map_err(|problem| format!("time: {problem}"))
}

fn day(text: &str) -> Result<Weekday, String> {
    clock::day(text).map_err(|problem| format!("day: {problem}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn calendar(policy: Value) -> Result<Calendar, String> {
        Calendar::new(&serde_json::from_value(policy).unwrap(), TimeZone::UTC)
    }

    fn at(time: &str) -> Timestamp {
        format!("{time}:00Z").parse().unwrap()
    }

    /// The first firings from `start`, if each is taken at once.
    fn firings<const N: usize>(policy: Value, start: &str) -> [String; N] {
        let (calendar, mut now, mut last) = (calendar(policy).unwrap(), at(start), None);
        std::array::from_fn(|_| {
            now = calendar.next(now, |_| last).unwrap().1;
            last = Some(now);
            now.strftime("%m-%d %H:%M").to_string()
        })
    }

    #[test]
    fn an_interval_fires_at_once_and_counts_from_each_start() {
        let policy = json!({"interval": {"intervalMinutes": 45}});
        assert_eq!(
            firings(policy.clone(), "2027-01-01T23:30"),
            ["01-01 23:30", "01-02 00:15", "01-02 01:00"]
        );
        let now = at("2027-01-01T00:00");
        for last in ["2026-01-01T00:00", "2030-01-01T00:00"] {
            assert_eq!(calendar(policy.clone()).unwrap().next(now, |_| Some(at(last))).unwrap().1, now);
        }
    }

    #[test]
    fn a_short_month_rolls_over() {
        let monthly = |date| json!({"monthly": {"date": date, "time": "3am"}});
        let days = |times: [String; 4]| times.map(|time| time[..5].to_owned());
        assert_eq!(days(firings(monthly(31), "2027-01-02T00:00")), ["01-31", "03-01", "03-31", "05-01"]);
        assert_eq!(days(firings(monthly(29), "2028-01-02T00:00")), ["01-29", "02-29", "03-29", "04-29"]);
        assert_eq!(days(firings(monthly(1), "2027-01-02T00:00")), ["02-01", "03-01", "04-01", "05-01"]);
    }

    #[test]
    fn daylight_saving_neither_skips_a_day_nor_doubles_one() {
        let daily = |time| json!({"daily": {"time": time}, "timeZone": "America/New_York"});
        assert_eq!(
            firings(daily("2:30AM"), "2027-03-13T00:00"),
            ["03-13 07:30", "03-14 07:30", "03-15 06:30"]
        );
        assert_eq!(
            firings(daily("1:30AM"), "2027-11-06T00:00"),
            ["11-06 05:30", "11-07 05:30", "11-08 06:30"]
        );
    }

    #[test]
    fn a_slot_is_taken_late_for_an_hour_and_then_missed() {
        let weekly = || json!({"weekly": {"day": "fri", "time": "23:30"}});
        assert_eq!(firings(weekly(), "2027-01-02T00:29"), ["01-02 00:29", "01-08 23:30"]);
        assert_eq!(firings(weekly(), "2027-01-02T00:30"), ["01-08 23:30"]);
    }

    #[test]
    fn of_parts_that_are_due_the_most_frequent_goes_first() {
        let both =
            calendar(json!({"daily": {"time": "12:00am"}, "interval": {"intervalMinutes": 5}})).unwrap();
        let now = at("2027-01-01T00:10");
        assert_eq!(both.next(now, |_| None).unwrap().0.name, "Interval");
        assert_eq!(both.next(now, |part| (part == "Interval").then_some(now)).unwrap().0.name, "Daily");
    }

    #[test]
    fn a_bad_policy_names_its_field() {
        let cases = [
            (json!({}), "no policy.interval"),
            (json!({"interval": {"intervalMinutes": i64::MAX}}), "policy.interval.intervalMinutes"),
            (json!({"interval": {"intervalSeconds": 9}}), "policy.interval.intervalSeconds"),
            (json!({"interval": {"intervalSeconds": 10, "intervalMinutes": 1}}), "beside intervalMinutes"),
            (json!({"daily": {"time": "13:02PM"}}), "policy.daily.time"),
            (json!({"daily": {"time": "25:00"}}), "policy.daily.time"),
            (json!({"weekly": {"day": "t", "time": "1am"}}), "policy.weekly.day"),
            (json!({"monthly": {"date": 32, "time": "1am"}}), "policy.monthly.date"),
            (json!({"daily": {"time": "1am"}, "timeZone": "Mars/Olympus"}), "policy.timeZone"),
        ];
        for (policy, words) in cases {
            assert!(calendar(policy).is_err_and(|problem| problem.contains(words)), "{words}");
        }
    }
}
