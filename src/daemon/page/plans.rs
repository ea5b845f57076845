//! MigrationPlans: each one's waves on a timeline.

use maud::{Markup, html};

use super::widgets::badge;
use crate::api::{GroupState, Object, PlanStatus};
use crate::waves::{Bar, Timeline};

const WIDTH: f64 = 1000.0;
/// Of the whole width, so that a short wave still shows.
const NARROWEST: f64 = 0.01;

pub fn sections(plans: &[Object]) -> Markup {
    let mut plans: Vec<(_, PlanStatus)> =
        plans.iter().map(|it| (it, it.parse("status").unwrap_or_default())).collect();
    plans.sort_by_key(|(_, status)| (!status.needs_mending(), status.is_complete()));
    html! { @for (plan, status) in &plans { (section(plan, status)) } }
}

fn section(plan: &Object, status: &PlanStatus) -> Markup {
    let timeline = Timeline::new(status);
    html! {
        section.plan {
            h2 {
                "Plan " span.quiet { (plan.namespace().unwrap_or_default()) "/" } (plan.name()) " "
                (badge(&format!("{:?}", status.status)))
            }
            p { (timeline.outlook()) }
            @if !status.reason.is_empty() { p.prose.bad[status.needs_mending()] { (status.reason) } }
            table { tbody { @for bar in &timeline.bars { (rows(bar)) } } }
        }
    }
}

fn rows(Bar { wave, span, finished, state, timing }: &Bar) -> Markup {
    let width = (span.end - span.start).max(NARROWEST);
    let (x, width) = (span.start.min(1.0 - width) * WIDTH, width * WIDTH);
    let filled = width * *finished as f64 / wave.groups.len().max(1) as f64;
    let tone = |state| match state {
        GroupState::Done => "good",
        GroupState::Down | GroupState::Failed | GroupState::Stranded => "bad",
        GroupState::Copying | GroupState::Warm => "busy",
        GroupState::Pending | GroupState::Skipped => "quiet",
    };
    html! {
        tr {
            th scope="row" { (wave.name) }
            td { (badge(state)) }
            td { (finished) " / " (wave.groups.len()) }
            td.timeline {
                svg viewBox={ "0 0 " (WIDTH) " 10" } preserveAspectRatio="none" role="img" aria-label=(timing) {
                    rect.ahead x=(x) width=(width) height="10" {}
                    rect.behind x=(x) width=(filled) height="10" {}
                }
            }
            td { (timing) }
        }
        @if *state != "Done" {
            tr.detail {
                td.prose colspan="5" {
                    @for group in &wave.groups {
                        span class={ "badge " (tone(group.state)) } title=(group.reason) {
                            (group.name)
                            @if group.state != GroupState::Pending { ": " (format!("{:?}", group.state)) }
                        }
                        " "
                    }
                }
            }
        }
    }
}
