//! What is no part of an application: the kinds that never move, and a count of their objects and the like.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use crate::api::{Kind, LeftBehind, ObjectRef};

pub const EXCLUDED: &str = "spec.excludeResourceTypes names its kind";
const MOST_NAMES: usize = 50;

static STAYING: LazyLock<Vec<Staying>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../config/left-behind.yaml"))
        .expect("the kinds that stay are YAML")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Staying {
    pub reason: String,
    #[serde(default)]
    pub uncounted: bool,
    kinds: Vec<String>,
}

/// By kind and reason.
#[derive(Clone, Default)]
pub struct Tally(BTreeMap<(Kind, &'static str), (u64, Vec<String>)>);

/// Why a kind stays, if it does. The name `*` asks about a whole group.
pub fn staying((group, name): (&str, &str)) -> Option<&'static Staying> {
    let is_it = |pattern: &String| {
        let (its_name, its_group) = pattern.split_once('.').unwrap_or((pattern, ""));
        its_group == group && [name, "*"].contains(&its_name)
    };
    STAYING.iter().find(|staying| staying.kinds.iter().any(is_it))
}

impl Tally {
    pub fn count(&mut self, object: &ObjectRef, reason: &'static str) {
        let (count, names) = self.0.entry((object.kind.clone(), reason)).or_default();
        *count += 1;
        names.extend((names.len() < MOST_NAMES).then(|| object.path()));
    }

    pub fn absorb(&mut self, other: Self) {
        for (key, (more, their_names)) in other.0 {
            let (count, names) = self.0.entry(key).or_default();
            *count += more;
            names.extend(their_names.into_iter().take(MOST_NAMES - names.len()));
        }
    }

    pub fn entries(self) -> Vec<LeftBehind> {
        let entry = |((kind, reason), (count, names)): ((Kind, &str), _)| LeftBehind {
            kind: kind.to_string(),
            reason: reason.to_owned(),
            count,
            names,
        };
        self.0.into_iter().map(entry).collect()
    }
}
