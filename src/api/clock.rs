//! Times of day, days and time zones, as people type them.

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZone;

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

pub fn time(text: &str) -> Result<Time, String> {
    let bare = text.replace([' ', '.'], "").to_uppercase();
    let formats = ["%I:%M%p", "%I%p", "%H:%M", "%H:%M:%S"];
    let parsed = formats.iter().find_map(|format| Time::strptime(format, &bare).ok());
    parsed.ok_or_else(|| format!("{text:?} is not a time, such as 1:02PM or 13:02"))
}

pub fn day(text: &str) -> Result<Weekday, String> {
    let typed = text.trim().trim_end_matches('.').to_lowercase();
    let index = DAYS.iter().position(|day| typed.len() >= 3 && day.starts_with(&typed));
    let weekday = index.and_then(|index| Weekday::from_monday_zero_offset(index as i8).ok());
    weekday.ok_or_else(|| format!("{text:?} is not a day, such as Monday or mon"))
}

pub fn zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).map_err(|_| format!("{name:?} is not a time zone, such as Europe/Paris"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_days_are_read_as_people_type_them() {
        for typed in ["1:02PM", "1:02 pm", "01:02 p.m.", "13:02", " 13:02:00"] {
            assert_eq!(time(typed), Ok(jiff::civil::time(13, 2, 0, 0)), "{typed}");
        }
        assert_eq!(["12:00am", "12 PM", "0:05"].map(|typed| time(typed).unwrap().hour()), [0, 12, 0]);
        for typed in ["Thursday", "thu", "Thur", "THURS."] {
            assert_eq!(day(typed), Ok(Weekday::Thursday));
        }
    }
}
