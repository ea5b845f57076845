//! Which way a cutover has gone, and bringing the source back if it has not gone forward.
//!
//! The decision is an annotation on the Migration, changed only by compare-and-swap. A status
//! would not do: a write of one that was still on its way could land after the opposite decision.

use std::cell::RefCell;

use futures::future::join_all;
use jiff::Timestamp;

use super::record;
use crate::activation::{Afterwards, Report, Switchboard, read_side};
use crate::api::{Active, CutoverPhase, MigrationSpec, Object, keys};
use crate::migration::actor::Reporter;
use crate::migration::ledger::{Fact, Ledger};
use crate::migration::lifecycle::{Ending, Subject};
use crate::migration::volume::sweep_source;
use crate::supervision::Failure;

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
    pub(super) async fn take(self, subject: &Subject) -> Result<(), Failure> {
        let is_taken = |migration: &Object| Self::of(migration) == self && !migration.is_terminating();
        match self.propose(subject).await? {
            Some(migration) if is_taken(&migration) => Ok(()),
            _ => Err(Failure::transient("the Migration was changed or deleted in mid-cutover")),
        }
    }

    /// Gives the Migration as it then stands, which may show another decision.
    async fn propose(self, subject: &Subject) -> Result<Option<Object>, Failure> {
        let propose = |migration: &mut Object| {
            let is_cancelled = migration.is_terminating() || migration.annotation(keys::CANCEL).is_some();
            let is_too_late = is_cancelled && matches!(self, Self::Stopping | Self::Switched);
            if migration.uid() == subject.uid && self.may_follow(Self::of(migration)) && !is_too_late {
                migration.annotate(keys::CUTOVER_STATE, &self.text(migration));
            }
            Ok::<_, Failure>(())
        };
        let migration = subject.store.modify(propose).await?;
        Ok(migration.filter(|migration| migration.uid() == subject.uid))
    }
}

pub fn has_switched(migration: &Object) -> bool {
    Decision::of(migration) == Decision::Switched
}

/// Brings the source back if it was left stopped with nothing decided. Gives the decision that stands.
pub async fn settle(subject: &Subject, reporter: &Reporter) -> Result<Decision, Failure> {
    let namespaces = reporter.consult(Ledger::cutover).await?.namespaces;
    if namespaces.is_empty() {
        return Ok(Decision::of(&subject.last_seen()));
    }
    // If somebody has stripped the finalizer, what was last seen is all that there is.
    let decision =
        Decision::of(&Decision::Returning.propose(subject).await?.unwrap_or_else(|| subject.last_seen()));
    match decision {
        Decision::Switched | Decision::Returned => return Ok(decision),
        // Replacing the Migration drops its annotations. The source is marked before anything is started.
        Decision::Open if is_marked(subject, &namespaces).await? => return Ok(Decision::Switched),
        Decision::Open | Decision::Stopping | Decision::Returning => {}
    }
    if let Err(failure) = bring_back(subject, &namespaces).await {
        let message = format!("the source is down, and cannot be brought back yet: {failure}");
        subject.warn("SourceDown", &message).await;
        reporter.commit(Fact::Waiting(message)).await?;
        return Err(Failure::transient(failure));
    }
    let (now, is_brief) = (Timestamp::now(), subject.last_seen().at("/spec/briefStop") == true);
    reporter.tell(record(move |status| {
        let seconds = status.seconds_since_stop(now);
        let (phase, total) = match is_brief {
            true => (CutoverPhase::Resumed, &mut status.brief_stop_seconds),
            false => (CutoverPhase::RolledBack, &mut status.rolled_back_seconds),
        };
        if std::mem::replace(&mut status.phase, phase) != phase {
            *total = seconds.map(|seconds| seconds + total.unwrap_or(0.0));
        }
    }));
    // A sender would keep a volume from the pod that is coming back.
    sweep_source(subject).await?;
    release_claims(subject, &namespaces, Afterwards::Started).await?;
    Decision::Returned.propose(subject).await?;
    Ok(Decision::Returned)
}

async fn is_marked(subject: &Subject, namespaces: &[String]) -> Result<bool, Failure> {
    for namespace in namespaces {
        let mark = read_side(&subject.shared.source.once(), namespace).await?;
        if mark.was_made(Active::Elsewhere, &subject.reference) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The status can be forged, so it says only where to look for this run's marks.
async fn bring_back(subject: &Subject, namespaces: &[String]) -> Result<(), Failure> {
    subject.creations.close();
    subject.creations.wait().await;
    let source = subject.shared.source.once();
    let board = Switchboard::new(&source, "", &|_| ()).await?;
    let namespaces = namespaces.iter().filter(|namespace| subject.may_touch(namespace));
    let returns =
        namespaces.map(async |namespace| board.for_cutover(namespace, &subject.uid).bring_back().await);
    join_all(returns).await.into_iter().collect()
}

pub(super) async fn release_claims(
    subject: &Subject,
    namespaces: impl IntoIterator<Item = &String>,
    afterwards: Afterwards,
) -> Result<(), Failure> {
    let (source, warnings) = (subject.shared.source.briefly(), RefCell::new(Vec::new()));
    let note = |report| {
        if let Report::Warning(warning) = report {
            warnings.borrow_mut().push(warning);
        }
    };
    let board = Switchboard::new(&source, "", &|_| ()).await?.reporting_to(&note);
    let namespaces = namespaces.into_iter().filter(|namespace| subject.may_touch(namespace));
    let releases = namespaces.map(async |namespace| board.within(namespace).release_claims(afterwards).await);
    let released = join_all(releases).await;
    for warning in warnings.take() {
        subject.warn("ClaimRetained", &warning).await;
    }
    released.into_iter().collect()
}

/// Settles a run that has ended, and says where that leaves the application, should it have failed.
pub async fn aftermath(
    subject: &Subject,
    reporter: &Reporter,
    spec: &MigrationSpec,
    ending: &Ending,
) -> Result<Option<String>, Failure> {
    const PAST_RETURN: &str = "the source stays stopped, since the destination is now the active side and may have \
        taken writes. To go on, run `drover activate` there. To go back with those writes, cut over from there. To \
        lose them, run `drover deactivate` there, and then `drover activate --force` at the source";
    Ok(match settle(subject, reporter).await? {
        Decision::Switched => {
            if matches!(ending, Ending::Cancelled) {
                subject.warn("CancelledAfterSwitch", PAST_RETURN).await;
            }
            Some(PAST_RETURN.to_owned())
        }
        Decision::Open => (spec.cutover && !spec.dry_run).then(|| "the source was not touched".to_owned()),
        _ => Some("the source was stopped, and has been started again".to_owned()),
    })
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
