//! The actor tree of this process.

use std::collections::HashMap;

use maud::{Markup, html};

use crate::api::age;
use crate::supervision::{Activity, ActorView};

/// A run can have hundreds of apply actors.
const CHILDREN_SHOWN: usize = 20;

type Families<'a> = HashMap<Option<u64>, Vec<&'a ActorView>>;

pub fn section(actors: &[ActorView]) -> Markup {
    let mut families = Families::new();
    actors.iter().for_each(|actor| families.entry(actor.parent).or_default().push(actor));
    for children in families.values_mut() {
        children.sort_by_key(|actor| match actor.activity {
            Activity::BackingOff(_) => 0,
            Activity::Working => 1,
            Activity::AwaitingPermit => 2,
            Activity::Idle => 3,
        });
    }
    html! {
        section.actors {
            h2 { "Actors" }
            @if actors.len() <= 1 { p.quiet { "This daemon is standing by. Another holds the Leases, and has the actors." } }
            (children(&families, None))
        }
    }
}

fn children(families: &Families, parent: Option<u64>) -> Markup {
    let Some(all) = families.get(&parent) else { return html! {} };
    html! {
        ul {
            @for actor in all.iter().take(CHILDREN_SHOWN) {
                li {
                    b { (actor.role) } " " (actor.name) " "
                    @match &actor.activity {
                        Activity::Working => span.quiet { "up " (age::roughly(actor.since.elapsed())) },
                        Activity::AwaitingPermit => span.quiet { "waiting for a permit" },
                        Activity::Idle => span.quiet { "idle" },
                        Activity::BackingOff(cause) => span.bad { "backing off: " (cause) },
                    }
                    @if actor.restarts > 0 { span.quiet { ", restarts: " (actor.restarts) } }
                    (children(families, Some(actor.id)))
                }
            }
            @if all.len() > CHILDREN_SHOWN { li.quiet { "and " (all.len() - CHILDREN_SHOWN) " more" } }
        }
    }
}
