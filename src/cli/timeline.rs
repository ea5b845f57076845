//! A plan's waves on a timeline, in text.

use crate::api::PlanStatus;
use crate::cli::output::plain;
use crate::waves::{Bar, Timeline};

const WIDTH: usize = 30;
const STRIP: usize = 12;

/// A line for each wave, and then where the plan stands.
pub fn lines(status: &PlanStatus) -> Vec<String> {
    let timeline = Timeline::new(status);
    let name_width = status.waves.iter().map(|wave| wave.name.len()).max().unwrap_or_default();
    let line = |bar: &Bar| {
        let Bar { wave, finished, state, timing, .. } = bar;
        let count = format!("{finished}/{}", wave.groups.len());
        plain(
            format!("{:<name_width$}  {count:>7}  |{}|  {state:<10}  {timing}", wave.name, draw(bar))
                .trim_end(),
        )
    };
    timeline.bars.iter().map(line).chain([plain(&timeline.outlook())]).collect()
}

/// All the waves in one short line, each as wide as its share of the time.
pub fn strip(timeline: &Timeline) -> String {
    let mark = |column: usize| {
        let moment = (column as f64 + 0.5) / STRIP as f64;
        timeline.bars.iter().find(|bar| bar.span.contains(&moment)).map_or(
            '·',
            |Bar { wave, span, finished, .. }| {
                let done = (span.end - span.start) * *finished as f64 / wave.groups.len() as f64;
                if moment <= span.start + done { '█' } else { '░' }
            },
        )
    };
    (0..STRIP).map(mark).collect()
}

fn draw(Bar { wave, span, finished, .. }: &Bar) -> String {
    let column = |part: f64| (part * WIDTH as f64).round() as usize;
    let start = column(span.start).min(WIDTH - 1);
    let length = column(span.end).clamp(start + 1, WIDTH) - start;
    let filled = (length * finished).checked_div(wave.groups.len()).unwrap_or(length);
    format!("{:<WIDTH$}", [" ".repeat(start), "█".repeat(filled), "░".repeat(length - filled)].concat())
}
