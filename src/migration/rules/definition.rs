//! Finding a Rule, and checking it before any of it runs.

use std::time::Duration;

use super::task::WAIT_CMD;
use crate::api::{Kind, Object, ObjectRef, RuleAction, RuleItem};
use crate::migration::context::MigrationContext;
use crate::supervision::{Failure, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Timing {
    Pre,
    Post,
}

#[derive(Clone)]
pub struct Definition {
    reference: ObjectRef,
    items: Vec<RuleItem>,
}

impl Definition {
    /// Looks in the migrated namespace, then beside the Migration.
    pub async fn find(
        migration: &MigrationContext,
        namespace: &str,
        name: &str,
        timing: Timing,
        patience: Duration,
    ) -> Result<Self> {
        let source = migration.shared.source.once();
        let (near, beside) = (Kind::RULE.at(namespace, name), Kind::RULE.at(migration.namespace(), name));
        let found = match source.get(&near).await? {
            Some(rule) => Some(rule),
            None => tokio::select! {
                found = source.wait_for(&near, patience), if !patience.is_zero() => found?,
                found = source.wait_for(&beside, patience) => found?,
            },
        };
        let missing = || {
            format!("Rule {name} exists neither in namespace {namespace} nor beside the Migration; create it")
        };
        Self::parse(&found.ok_or_else(|| Failure::permanent(missing()))?, timing)
    }

    fn parse(rule: &Object, timing: Timing) -> Result<Self> {
        let mut definition = Self { reference: rule.reference(&Kind::RULE), items: Vec::new() };
        definition.items = rule.parse("rules").map_err(|error| definition.blame(error.into()))?;
        let problem = match definition.actions().next() {
            None => Some("it has no actions; list them under rules[].actions"),
            Some(_) => definition.actions().find_map(|(_, action)| problem(action, timing)),
        };
        match problem {
            Some(problem) => Err(definition.blame(Failure::permanent(problem))),
            None => Ok(definition),
        }
    }

    pub fn actions(&self) -> impl Iterator<Item = (&RuleItem, &RuleAction)> {
        self.items.iter().flat_map(|item| item.actions.iter().map(move |action| (item, action)))
    }

    pub fn blame(&self, failure: Failure) -> Failure {
        failure.about(&self.reference)
    }
}

/// Never quotes the command, which may hold a password.
fn problem(action: &RuleAction, timing: Timing) -> Option<&'static str> {
    Some(match (action.background, action.value.contains(WAIT_CMD)) {
        _ if action.r#type != "command" => "an action's type must be command",
        _ if action.value.trim().is_empty() => "an action has no value; give it a command",
        (true, _) if timing == Timing::Post => {
            "a post rule cannot have a background action; remove background"
        }
        (true, false) => "a background action must contain ${WAIT_CMD}, at the point where it should wait",
        (false, true) => "only a background action can wait at ${WAIT_CMD}; set background: true",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_that_could_not_work_is_refused_without_quoting_it() {
        for (action, timing, expected) in [
            (json!({"type": "exec", "value": "hunter2"}), Timing::Pre, "type must be command"),
            (json!({"type": "command", "value": "hunter2", "background": true}), Timing::Pre, "must contain"),
            (
                json!({"type": "command", "value": "${WAIT_CMD}", "background": true}),
                Timing::Post,
                "post rule",
            ),
            (json!({"type": "command", "value": "hunter2 ${WAIT_CMD}"}), Timing::Pre, "set background"),
            (json!({"type": "command", "vaule": "hunter2"}), Timing::Pre, "vaule"),
        ] {
            let rule = Object::new(&Kind::RULE.at("shop", "lock"), json!({"rules": [{"actions": [action]}]}));
            let message = Definition::parse(&rule, timing).err().unwrap().to_string();
            assert!(message.starts_with("Rule shop/lock: ") && message.contains(expected), "{message}");
            assert!(!message.contains("hunter2"), "{message}");
        }
    }
}
