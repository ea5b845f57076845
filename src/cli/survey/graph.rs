//! The dependencies as a drawing: each namespace to the left of those that it needs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};

use crate::survey::{Link, LinkKind, Readiness, Survey, circles};

const WIDTH: usize = 170;
const HEIGHT: usize = 40;
const COLUMN: usize = WIDTH + 100;
const ROW: usize = HEIGHT + 14;
/// Room for an arrow between two of one column.
const BEND: usize = 45;
const MOST_LETTERS: usize = 20;

/// The top left corner of a namespace's box.
#[derive(Clone, Copy)]
struct Corner {
    x: usize,
    y: usize,
}

pub fn anchor(link: &Link) -> String {
    format!("{}.{}", link.from, link.to)
}

pub fn render(survey: &Survey) -> Markup {
    let mut needs = BTreeMap::<_, Vec<_>>::new();
    for links in survey.pairs() {
        needs.entry(links[0].from.as_str()).or_default().push(links);
        needs.entry(links[0].to.as_str()).or_default();
    }
    let corners = lay_out(&needs);
    let width = corners.values().map(|corner| corner.x + WIDTH + BEND).max();
    let height = corners.values().map(|corner| corner.y + ROW).max();
    let Some((width, height)) = width.zip(height) else {
        return html! { p.quiet { "No dependency was found." } };
    };

    let mut turns = BTreeMap::new();
    for (wave, group) in survey.groups() {
        let company =
            if group.namespaces.len() > 1 { format!(", group {}", group.name) } else { String::new() };
        turns.extend(group.namespaces.iter().map(|name| (name.as_str(), format!("{}{company}", wave.name))));
    }
    let is_blocked = survey.namespaces.iter().filter(|it| it.readiness == Some(Readiness::Blocked));
    let blocked: BTreeSet<_> = is_blocked.map(|it| it.name.as_str()).collect();
    html! {
        p.quiet {
            "An arrow leads to what a namespace needs, and a click on it to the evidence. A solid one is a call. "
            "A namespace with no arrow is not drawn."
        }
        div.graph {
            svg width=(width) height=(height) role="img" aria-label="The dependency graph" {
                marker id="_head" viewBox="0 0 10 10" refX="10" refY="5" markerWidth="9" markerHeight="9"
                    markerUnits="userSpaceOnUse" orient="auto" { path d="M0 0L10 5L0 10z" {} }
                // From the right, so that an arrow lies over a box that it passes, and cannot seem to start there.
                @for (name, &Corner { x, y }) in by_column(&corners) {
                    g.stays[!turns.contains_key(name)].blocked[blocked.contains(name)] {
                        @for links in &needs[name] { (arrow(links, &corners)) }
                        a.namespace href={ "#" (name) } {
                            title { (name) }
                            rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="6" {}
                            text x=(x + 10) y=(y + 17) { (shortened(name, MOST_LETTERS)) }
                            text x=(x + 10) y=(y + 32) {
                                (shortened(turns.get(name).map_or("stays", String::as_str), MOST_LETTERS + 6))
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Namespaces that need each other share a column.
fn lay_out<'a>(needs: &BTreeMap<&'a str, Vec<&'a [Link]>>) -> BTreeMap<&'a str, Corner> {
    let needed_by = |name: &str| needs[name].iter().map(|links| links[0].to.as_str());
    let arrows = needs.keys().flat_map(|from| needed_by(from).map(move |to| (*from, to)));
    // Counted from the right.
    let (mut depths, mut columns) = (BTreeMap::<_, usize>::new(), BTreeMap::<usize, Vec<_>>::new());
    for circle in circles(needs.keys().copied(), arrows) {
        let beyond = circle.iter().flat_map(|name| needed_by(name)).filter_map(|to| depths.get(to));
        let depth = beyond.max().map_or(0, |deepest| deepest + 1);
        depths.extend(circle.iter().map(|name| (*name, depth)));
        columns.entry(depth).or_default().push(circle);
    }
    let (mut corners, count) = (BTreeMap::<_, Corner>::new(), columns.len());
    for (depth, mut column) in columns {
        // Beside what they need, so that few arrows cross.
        column.sort_by_cached_key(|circle| {
            let beyond = circle.iter().flat_map(|name| needed_by(name)).filter_map(|to| corners.get(to));
            let heights: Vec<_> = beyond.map(|corner| corner.y).collect();
            (heights.iter().sum::<usize>().checked_div(heights.len()), circle[0])
        });
        // Every other column is set lower, so that an arrow across it is seen between its boxes.
        let (x, top) = (2 + (count - 1 - depth) * COLUMN, 2 + depth % 2 * ROW / 2);
        let rows = column.into_iter().flatten().enumerate();
        corners.extend(rows.map(|(row, name)| (name, Corner { x, y: top + row * ROW })));
    }
    corners
}

fn by_column<'a>(corners: &'a BTreeMap<&'a str, Corner>) -> Vec<(&'a str, &'a Corner)> {
    let mut all: Vec<_> = corners.iter().map(|(name, corner)| (*name, corner)).collect();
    all.sort_by_key(|(_, corner)| Reverse(corner.x));
    all
}

fn arrow(links: &[Link], corners: &BTreeMap<&str, Corner>) -> Markup {
    let [from, to] = [&links[0].from, &links[0].to].map(|name| corners[name.as_str()]);
    let (start, [y1, y2]) = (from.x + WIDTH, [from, to].map(|corner| corner.y + HEIGHT / 2));
    let curve = if from.x == to.x {
        format!("M{start} {y1}C{0} {y1} {0} {y2} {start} {y2}", start + BEND)
    } else {
        format!("M{start} {y1}C{0} {y1} {0} {y2} {1} {y2}", start.midpoint(to.x), to.x)
    };
    let is_a_call = links.iter().any(|link| matches!(link.kind, LinkKind::Call | LinkKind::Alias));
    html! {
        a href={ "#" (anchor(&links[0])) } {
            title { (links[0]) }
            path.indirect[!is_a_call] d=(curve) marker-end="url(#_head)" {}
        }
    }
}

fn shortened(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}
