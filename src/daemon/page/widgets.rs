//! What the page's sections are made of.

use maud::{Markup, html};

use crate::api::Object;

/// Of each table. More would not be read.
const ROWS: usize = 250;

pub fn table<T>(title: &str, columns: &[&str], rows: &[T], row: impl Fn(&T) -> Markup) -> Markup {
    html! {
        section {
            h2 { (title) }
            @if rows.is_empty() {
                p.quiet { "None." }
            } @else {
                table {
                    thead { tr { @for column in columns { th scope="col" { (column) } } } }
                    tbody { @for one in rows.iter().take(ROWS) { (row(one)) } }
                }
                @if rows.len() > ROWS { p.quiet { "And " (rows.len() - ROWS) " more, which " code { "drover get" } " lists." } }
            }
        }
    }
}

pub fn name(object: &Object) -> Markup {
    html! { th scope="row" { span.quiet { (object.namespace().unwrap_or_default()) "/" } (object.name()) } }
}

pub fn badge(state: &str) -> Markup {
    let tone = match state {
        "Failed" | "PartialSuccess" | "Error" | "Down" | "Degraded" | "Bypassed" | "Paused" => "bad",
        "Successful" | "Scheduled" | "Standby" | "Ready" | "Done" => "good",
        "InProgress" | "Running" | "Activated" => "busy",
        _ => "quiet",
    };
    html! { span class={ "badge " (tone) } { @if state.is_empty() { "New" } @else { (state) } } }
}
