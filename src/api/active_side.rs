//! The mark: a ConfigMap, in a namespace at each end of a cutover, that says which of them is in use.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Kind, Object, ObjectRef, keys};

/// A mark's data. The default is a namespace that has none.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ActiveSide {
    pub active: Active,
    pub time: String,
    /// On a source: the last failover for which it has been parked.
    pub failover: String,
    other_side: String,
    by: String,
    forced: String,
    refreshed: String,
    selectors: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Active {
    Here,
    Elsewhere,
    /// It was the active side, until somebody parked it.
    Parked,
    #[default]
    #[serde(other)]
    Undecided,
}

impl ActiveSide {
    pub const NAME: &str = "drover-active-side";

    pub fn place(namespace: &str) -> ObjectRef {
        Kind::CONFIG_MAP.at(namespace, Self::NAME)
    }

    /// One that says nothing yet.
    pub fn blank(namespace: &str) -> Object {
        Object::new(&Self::place(namespace), json!({"metadata": {"labels": {keys::COMPONENT: "cutover"}}}))
    }

    /// The data that records a decision, and clears what belonged to the last.
    pub fn decision(
        active: Active,
        other_side: &str,
        by: &ObjectRef,
        selectors: &BTreeMap<String, String>,
    ) -> Value {
        json!({
            "active": active,
            "otherSide": other_side,
            "by": by.to_string(),
            "time": jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
            "forced": "",
            "refreshed": "",
            "selectors": json!(selectors).to_string(),
        })
    }

    /// The decision to start this side without its source being stopped.
    pub fn takeover(other_side: &str, by: &ObjectRef) -> Value {
        let mut data = Self::decision(Active::Here, other_side, by, &BTreeMap::new());
        data["forced"] = "true".into();
        data
    }

    pub fn of(mark: &Object) -> Self {
        mark.parse("data").unwrap_or_default()
    }

    /// Whether it says `active`, and it was `by` that decided so.
    pub fn was_made(&self, active: Active, by: &ObjectRef) -> bool {
        self.active == active && self.by == by.to_string()
    }

    /// It was started without its source being stopped.
    pub fn has_taken_over(&self) -> bool {
        self.active == Active::Here && !self.forced.is_empty()
    }

    /// It has handed over, and a run has since made it a fit standby again.
    pub fn is_refreshed(&self) -> bool {
        !self.refreshed.is_empty()
    }

    /// A namespace may be cut over in parts, each with its own selectors.
    pub fn is_about_another_part(&self, selectors: &BTreeMap<String, String>) -> bool {
        let moved: BTreeMap<String, String> = serde_json::from_str(&self.selectors).unwrap_or_default();
        !moved.is_empty() && !selectors.is_empty() && moved != *selectors
    }

    /// Why the applications beside it may be stale, if they may.
    pub fn why_stale(&self) -> Option<String> {
        let Self { active, by, other_side, time, .. } = self;
        (*active == Active::Elsewhere).then(|| format!("{by} made {other_side} the active side at {time}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_marks_open_whatever_else_they_hold() {
        let read = |data: Value| ActiveSide::of(&json!({"data": data}).into());
        let by = Kind::MIGRATION.at("shop", "tonight");
        let mark = read(json!({"active": "elsewhere", "by": by.to_string(), "note": "mine"}));
        assert!(mark.was_made(Active::Elsewhere, &by) && mark.why_stale().is_some());
        assert!(read(json!({"active": "here", "forced": "true"})).has_taken_over());
        assert_eq!(read(json!({"active": "parked"})).active, Active::Parked);
        for silent in [json!({"active": ""}), json!({"active": "soon"}), json!({}), Value::Null] {
            assert_eq!(read(silent).active, Active::Undecided);
        }
        assert!(read(ActiveSide::takeover("", &by)).has_taken_over());
    }
}
