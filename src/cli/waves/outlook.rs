//! What `drover plan -f` has found of a plan, and how it is shown.

use indicatif::HumanBytes;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::api::{Counts, Forecast, age};
use crate::cli::findings::{show_causes, table};
use crate::cli::output::{Format, say, some_of};
use crate::plan::causes::Cause;
use crate::waves::{Member, Timetable};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report<'a> {
    pub counts: Counts,
    pub causes: Vec<Cause>,
    pub groups: Vec<Checked<'a>>,
    /// Those that an earlier run of the plan has moved, or skipped. They are not checked.
    pub finished_groups: Vec<&'a str>,
    pub waves: Vec<Expected<'a>>,
    /// The source's namespaces that are in no group.
    pub unlisted: Vec<String>,
}

#[derive(Serialize)]
pub struct Checked<'a> {
    pub name: &'a str,
    #[serde(skip)]
    pub member: &'a Member,
    #[serde(flatten)]
    pub forecast: Forecast,
}

#[derive(Serialize)]
pub struct Expected<'a> {
    pub name: &'a str,
    pub start: Option<String>,
    pub end: Option<String>,
}

impl Report<'_> {
    pub fn show(&self, timetable: &Timetable, now: Timestamp, format: Format) {
        let clock = |time: Timestamp| time.to_zoned(TimeZone::system()).strftime("%a %H:%M %Z").to_string();
        let length =
            |start, end: Timestamp| age::roughly(end.duration_since(start).try_into().unwrap_or_default());
        let row = |(at, (wave, span)): (usize, (&Expected, &Option<std::ops::Range<Timestamp>>))| {
            let groups: Vec<_> = self.groups.iter().filter(|group| group.member.wave == at).collect();
            let sum = |each: fn(&Checked) -> u64| groups.iter().map(|group| each(group)).sum::<u64>();
            let bytes = sum(|it| it.forecast.estimate.as_ref().map_or(0, |estimate| estimate.bytes));
            vec![
                wave.name.to_owned(),
                groups.len().to_string(),
                sum(|it| it.member.spec.namespaces.len() as u64).to_string(),
                if self.is_measured() { HumanBytes(bytes).to_string() } else { "?".to_owned() },
                sum(|it| u64::from(it.forecast.counts.blockers > 0)).to_string(),
                span.as_ref().map(|span| clock(span.start)).unwrap_or_default(),
                span.as_ref().map(|span| length(span.start, span.end)).unwrap_or_default(),
            ]
        };
        let rows = self.waves.iter().zip(&timetable.waves).enumerate().map(row);
        table(&["WAVE", "GROUPS", "NAMESPACES", "DATA", "BLOCKED", "STARTS", "TAKES"], rows.collect());
        show_causes(&self.causes, "GROUPS", format);

        let most = if format == Format::Wide { usize::MAX } else { 10 };
        if !self.finished_groups.is_empty() {
            say(format_args!("Finished earlier, and not checked: {}.", some_of(&self.finished_groups, most)));
        }
        if !self.unlisted.is_empty() {
            say(format_args!("In no group, and so staying: {}.", some_of(&self.unlisted, most)));
        }
        if let Some(end) =
            timetable.waves.iter().flatten().map(|span| span.end).max().filter(|_| timetable.misfit.is_none())
        {
            let copies = if self.is_measured() { "" } else { ", the first copies, which --probe measures," };
            say(format_args!(
                "Begun now, it would end in about {}, at {}. Add to that any approvals{copies} and the applications' own stops and starts.",
                length(now, end),
                clock(end)
            ));
        }
        let Counts { blockers, warnings, unchecked, .. } = self.counts;
        say(format_args!("Blockers: {blockers}. Warnings: {warnings}. Not checked: {unchecked}."));
    }

    fn is_measured(&self) -> bool {
        self.groups.iter().any(|group| group.forecast.estimate.is_some())
    }
}
