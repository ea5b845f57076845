//! Whether groups that each fit the destination would all fit it together.

use std::collections::{BTreeMap, HashMap};

use serde_json::json;

use crate::api::{Draw, Finding, FindingSeverity};
use crate::capacity::Resources;

use super::programme::Member;

/// For each thing that runs out, the first group that finds too little of it. `groups` are in the plan's order.
pub fn overdrafts<'a>(
    groups: impl IntoIterator<Item = (&'a Member, &'a [Draw])>,
) -> Vec<(&'a Member, Finding)> {
    let mut pools = HashMap::<_, Vec<_>>::new();
    for (member, draws) in groups {
        for draw in draws {
            pools.entry((&member.spec.cluster_pair, &draw.on)).or_default().push((member, draw));
        }
    }
    let overdraft = |drawers: Vec<(&'a Member, &Draw)>| {
        let (left, mut taken) = (amounts(&drawers.first()?.1.left), Resources::default());
        let first_short = drawers.iter().position(|(_, draw)| {
            taken.add(&amounts(&draw.need));
            !taken.less(&left).is_empty()
        });
        let ((member, draw), count) = (drawers[first_short?], drawers.len());
        let excess = drawers.iter().map(|(_, draw)| amounts(&draw.need)).sum::<Resources>().less(&left);
        let problem = format!(
            "the {count} groups that need it would exceed it by {excess}, from this one on; make room, or move less"
        );
        let severity =
            FindingSeverity::blocker_if(draw.is_binding && !member.spec.waive_checks.contains(&draw.check));
        // A group's own run has said so if it is too much alone.
        (count > 1).then(|| (member, Finding::new(severity, draw.check, &draw.on, problem)))
    };
    let mut found: Vec<_> = pools.into_values().filter_map(overdraft).collect();
    found.sort_by(|(_, one), (_, other)| one.object.cmp(&other.object));
    found
}

fn amounts(quantities: &BTreeMap<String, String>) -> Resources {
    Resources::parse(&json!(quantities)).unwrap_or_default()
}
