//! Kinds that act on the world as soon as they exist, as `config/effects.yaml` has them.

use std::sync::LazyLock;

use serde::Deserialize;

use super::signs;
use crate::api::{Object, Sign, Suspend, keys};

static EFFECTS: LazyLock<Vec<Effect>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../config/effects.yaml")).expect("the known effects are YAML")
});

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Effect {
    kinds: Vec<String>,
    when: Vec<Sign>,
    skip: Option<String>,
    lasts: bool,
    hold: bool,
    park: Vec<Suspend>,
    pub set: Vec<Suspend>,
    pub remark: Option<String>,
}

/// Those that apply to one object.
pub fn of<'a>(kind: (&'a str, &'a str), object: &'a Object) -> impl Iterator<Item = &'static Effect> + 'a {
    of_kind(kind).filter(|effect| signs::all_hold(&effect.when, object))
}

pub fn reason_to_skip(kind: (&str, &str), object: &Object) -> Option<&'static str> {
    of(kind, object)
        .find_map(|effect| effect.skip.as_deref())
        .filter(|_| object.annotation(keys::INCLUDE_RESOURCE).is_none())
}

/// Whether it is skipped as work that ends by itself, and so is left to do that at the source.
pub fn is_one_run(kind: (&str, &str), object: &Object) -> bool {
    of(kind, object).any(|effect| effect.skip.is_some() && !effect.lasts)
}

pub fn parking(kind: (&str, &str), object: &Object) -> Vec<&'static Suspend> {
    of(kind, object).flat_map(|effect| &effect.park).collect()
}

pub fn holds(kind: (&str, &str)) -> bool {
    of_kind(kind).any(|effect| effect.hold)
}

/// Whether a stop switches objects of this kind off.
pub fn stops(kind: (&str, &str)) -> bool {
    of_kind(kind).flat_map(|effect| &effect.park).any(|suspend| !suspend.guard)
}

/// Whether only their copies are parked, and the source's go on.
pub fn mutes(kind: (&str, &str)) -> bool {
    of_kind(kind).any(|effect| !effect.park.is_empty()) && !stops(kind)
}

/// Whether it is parked or held for what it does, and not for any pods that it has.
pub fn covers(kind: (&str, &str)) -> bool {
    of_kind(kind).any(|effect| effect.hold || !effect.park.is_empty())
}

pub fn covers_group(group: &str) -> bool {
    let covering = EFFECTS.iter().filter(|effect| effect.hold || !effect.park.is_empty());
    covering.flat_map(|effect| &effect.kinds).any(|pattern| is_of_group(pattern, group))
}

fn of_kind<'a>((group, name): (&'a str, &'a str)) -> impl Iterator<Item = &'static Effect> + 'a {
    let is_it = move |pattern: &String| {
        [name, "*"].contains(&pattern.split('.').next().unwrap_or_default()) && is_of_group(pattern, group)
    };
    EFFECTS.iter().filter(move |effect| effect.kinds.iter().any(is_it))
}

fn is_of_group(pattern: &str, group: &str) -> bool {
    let wanted = pattern.split_once('.').map_or("", |(_, group)| group);
    wanted.strip_prefix('*').map_or(wanted == group, |end| group.ends_with(end))
}
