//! The survey as one page, which fetches nothing and runs no script.

use std::collections::BTreeMap;

use indicatif::HumanBytes;
use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{graph, tables};
use crate::api::FindingSeverity;
use crate::cli::output::some_of;
use crate::survey::{Namespace, Readiness, Survey};

const STYLE: &str = concat!(include_str!("../../daemon/page/page.css"), include_str!("page.css"));
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";
const MOST_NAMES: usize = 20;

pub fn render(survey: &Survey, server: &str, destination: Option<&str>) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Survey of " (server) }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    h1 { "Survey" }
                    span.quiet {
                        "of " (server)
                        @if let Some(context) = destination { ", for a move to " (context) }
                        ", at " (Timestamp::now().strftime("%F %H:%M UTC"))
                    }
                }
                (totals(survey))
                @if !survey.unread.is_empty() { (unread(survey)) }
                section { h2 { "What depends on what" } (graph::render(survey)) }
                @if !survey.findings.is_empty() { (findings(survey)) }
                (namespaces(survey))
                @if !survey.dependencies.is_empty() { (evidence(survey)) }
            }
        }
    }
}

fn totals(survey: &Survey) -> Markup {
    html! {
        ul.tiles {
            li { b { (survey.moving().count()) } "namespaces to move" }
            li { b { (survey.groups().count()) } "groups" }
            li { b { (survey.waves.len()) } "waves" }
            li { b { (survey.total(|it| it.workloads)) } "workloads" }
            li { b { (survey.total(|it| it.objects)) } "objects" }
            li { b { (HumanBytes(survey.total(|it| it.bytes))) } "of claims" }
        }
    }
}

fn unread(survey: &Survey) -> Markup {
    let rows = html! {
        @for gap in &survey.unread {
            tr { th { (gap.what) } td.prose { (some_of(gap.places(), MOST_NAMES)) } td.prose { (gap.reason) } }
        }
    };
    section("Not read, and so missing from this page", &["Kind", "In", "Reason"], rows)
}

fn findings(survey: &Survey) -> Markup {
    let rows = html! {
        @for cause in &survey.findings {
            tr {
                td { span.badge.bad[cause.severity == FindingSeverity::Blocker] { (format!("{:?}", cause.severity)) } }
                td.prose { (some_of(&cause.places, MOST_NAMES)) }
                td.prose {
                    p { code { (some_of(&cause.objects, 1)) } ": " (cause.cause) }
                    p.quiet { "Remedy: " (cause.remedy) }
                }
            }
        }
    };
    section("Findings", &["Severity", "Namespaces", "Cause"], rows)
}

/// In the order in which they move, and then those that do not.
fn namespaces(survey: &Survey) -> Markup {
    let by_name: BTreeMap<_, _> = survey.namespaces.iter().map(|it| (&it.name, it)).collect();
    let cells = |namespace: &Namespace| {
        let [name, figures @ ..] = tables::figures(namespace);
        html! { th id=(name) { (name) } @for figure in figures { td { (figure) } } }
    };
    let moving = html! {
        @for (wave, group) in survey.groups() {
            @for namespace in group.namespaces.iter().filter_map(|name| by_name.get(name)) {
                tr {
                    td { (wave.name) }
                    td { (group.name) }
                    (cells(namespace))
                    td.prose { (some_of(namespace.managed_by.iter().map(ToString::to_string), MOST_NAMES)) }
                    td {
                        @if let Some(it) = namespace.readiness {
                            span.badge.good[it == Readiness::Ready].bad[it == Readiness::Blocked] { (format!("{it:?}")) }
                        }
                    }
                }
            }
        }
    };
    let apart = html! {
        @for namespace in &survey.namespaces {
            @if let Some(reason) = &namespace.set_apart { tr { (cells(namespace)) td.prose { (reason) } } }
        }
    };
    let header = ["Wave", "Group", "Namespace", "Workloads", "Objects", "Claims", "Size", "Managed by", ""];
    html! {
        (section("The order", &header, moving))
        @if !apart.0.is_empty() { (section("Set apart", &[&header[2..7], &["Reason"]].concat(), apart)) }
    }
}

fn evidence(survey: &Survey) -> Markup {
    let rows = html! {
        @for links in survey.pairs() {
            tr id=(graph::anchor(&links[0])) {
                th { (links[0].from) }
                td { (links[0].to) }
                td.prose { @for link in links { p { (link) } } }
            }
        }
    };
    section("The evidence", &["Namespace", "Depends on", "Evidence"], rows)
}

fn section(title: &str, header: &[&str], rows: Markup) -> Markup {
    html! {
        section {
            h2 { (title) }
            table { thead { tr { @for name in header { th { (name) } } } } tbody { (rows) } }
        }
    }
}
