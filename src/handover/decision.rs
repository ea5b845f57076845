//! Which way a cutover has gone: the one commit point for all its namespaces.
//!
//! It is an annotation on the Migration, changed only by compare-and-swap. A status would not do: a
//! write of one that was still on its way could land after the opposite decision.

use jiff::Timestamp;

use crate::api::{CutoverOptions, Object, WAIT_FOR_GO, keys};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Decision {
    /// None has been made, or none can be read.
    Open,
    Stopping,
    /// The point of no return.
    Switched,
    Returning,
    Returned,
}

/// Whether a run may stop its source now.
pub fn has_go(migration: &Object, now: Timestamp) -> bool {
    let is_open =
        |options: CutoverOptions| !options.wait_for_go && options.stop_by().is_none_or(|last| now <= last);
    migration.parse("spec/cutoverOptions").is_ok_and(is_open)
}

impl Decision {
    /// A manifest that was copied from another Migration brings no decision with it.
    pub fn of(migration: &Object) -> Self {
        let known = [Self::Stopping, Self::Switched, Self::Returning, Self::Returned];
        let is_it =
            |decision: &Self| migration.annotation(keys::CUTOVER_STATE) == Some(&decision.text(migration));
        known.into_iter().find(is_it).unwrap_or(Self::Open)
    }

    /// Changes nothing if it is too late for this one.
    pub fn propose(self, migration: &mut Object) {
        let is_cancelled = migration.is_terminating() || migration.annotation(keys::CANCEL).is_some();
        // Whoever shuts the gate, and finds no stop begun, can count on there being none.
        let is_withheld = self == Self::Stopping && migration.at(WAIT_FOR_GO) == true;
        if self.may_follow(Self::of(migration)) && !(is_cancelled && self.goes_forward()) && !is_withheld {
            migration.annotate(keys::CUTOVER_STATE, &self.text(migration));
        }
    }

    pub fn goes_forward(self) -> bool {
        matches!(self, Self::Stopping | Self::Switched)
    }

    pub(super) fn may_follow(self, earlier: Self) -> bool {
        match self {
            Self::Open => false,
            Self::Stopping => matches!(earlier, Self::Open | Self::Returned | Self::Stopping),
            Self::Switched => matches!(earlier, Self::Stopping | Self::Switched),
            Self::Returning => matches!(earlier, Self::Open | Self::Stopping | Self::Returning),
            Self::Returned => matches!(earlier, Self::Open | Self::Returning | Self::Returned),
        }
    }

    fn text(self, migration: &Object) -> String {
        format!("{}/{self:?}", migration.uid())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Decision::{self, *};
    use super::*;

    #[test]
    fn no_order_of_proposals_both_switches_and_returns() {
        let all = [Open, Stopping, Switched, Returning, Returned];
        let after = |earlier| all.into_iter().filter(|later| later.may_follow(earlier)).collect::<Vec<_>>();
        assert_eq!(after(Switched), [Switched]);
        assert!([Open, Returning, Returned].into_iter().all(|earlier| !after(earlier).contains(&Switched)));
    }

    #[test]
    fn no_stop_begins_behind_a_shut_gate_or_after_its_time() {
        let with = |options| Object::from(json!({"spec": {"cutoverOptions": options}}));
        let mut shut = with(json!({"waitForGo": true}));
        Stopping.propose(&mut shut);
        assert_eq!(Decision::of(&shut), Open);
        let timed = with(json!({"stopBy": "1970-01-01T00:00:05Z"}));
        assert_eq!([5, 6].map(|second| has_go(&timed, Timestamp::constant(second, 0))), [true, false]);
    }

    #[test]
    fn a_copied_manifest_has_decided_nothing() {
        let with_uid =
            |uid| json!({"metadata": {"uid": uid, "annotations": {keys::CUTOVER_STATE: "one/Switched"}}});
        assert_eq!(["one", "two"].map(|uid| Decision::of(&with_uid(uid).into())), [Switched, Open]);
    }
}
