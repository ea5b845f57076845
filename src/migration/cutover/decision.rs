//! Which way a cutover has gone.
//!
//! The decision is an annotation on the Migration, changed only by compare-and-swap. A status
//! would not do: a write of one that was still on its way could land after the opposite decision.

use crate::api::{Object, keys};
use crate::migration::context::MigrationContext;
use crate::supervision::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    /// The source has not been touched.
    Open,
    Stopping,
    /// The point of no return.
    Switched,
    Returning,
    Returned,
}

impl Decision {
    /// A manifest that was copied from another Migration brings no decision with it.
    pub fn of(migration: &Object) -> Self {
        let known = [Self::Stopping, Self::Switched, Self::Returning, Self::Returned];
        let is_it =
            |decision: &Self| migration.annotation(keys::CUTOVER_STATE) == Some(&decision.text(migration));
        known.into_iter().find(is_it).unwrap_or(Self::Open)
    }

    fn text(self, migration: &Object) -> String {
        format!("{}/{self:?}", migration.uid())
    }

    fn may_follow(self, earlier: Self) -> bool {
        match self {
            Self::Open => false,
            Self::Stopping => matches!(earlier, Self::Open | Self::Returned | Self::Stopping),
            Self::Switched => matches!(earlier, Self::Stopping | Self::Switched),
            Self::Returning => matches!(earlier, Self::Stopping | Self::Returning),
            Self::Returned => matches!(earlier, Self::Returning | Self::Returned),
        }
    }

    /// Fails unless it has been recorded, and for a Migration that nobody has cancelled.
    pub(super) async fn take(self, migration: &MigrationContext) -> Result<()> {
        let is_taken = |stored: &Object| Self::of(stored) == self && !stored.is_terminating();
        match self.propose(migration).await? {
            Some(stored) if is_taken(&stored) => Ok(()),
            _ => Err(Failure::transient("the Migration was changed or deleted in mid-cutover")),
        }
    }

    /// Gives the Migration as it then stands, which may show another decision.
    pub(super) async fn propose(self, migration: &MigrationContext) -> Result<Option<Object>> {
        let propose = |stored: &mut Object| {
            let is_cancelled = stored.is_terminating() || stored.annotation(keys::CANCEL).is_some();
            let is_too_late = is_cancelled && matches!(self, Self::Stopping | Self::Switched);
            if stored.uid() == migration.uid && self.may_follow(Self::of(stored)) && !is_too_late {
                stored.annotate(keys::CUTOVER_STATE, &self.text(stored));
            }
            Ok::<_, Failure>(())
        };
        Ok(migration.store.modify(propose).await?.filter(|stored| stored.uid() == migration.uid))
    }
}

pub fn has_switched(migration: &Object) -> bool {
    Decision::of(migration) == Decision::Switched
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
    fn a_copied_manifest_has_decided_nothing() {
        let with_uid =
            |uid| json!({"metadata": {"uid": uid, "annotations": {keys::CUTOVER_STATE: "one/Switched"}}});
        assert_eq!(["one", "two"].map(|uid| Decision::of(&with_uid(uid).into())), [Switched, Open]);
    }
}
