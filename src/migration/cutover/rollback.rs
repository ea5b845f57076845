//! Bringing the source back, unless its cutover has switched.

use std::cell::RefCell;

use futures::future::join_all;

use super::decision::Decision;
use crate::activation::{Afterwards, Report, Workloads, read_side};
use crate::api::{Active, MigrationSpec};
use crate::migration::context::MigrationContext;
use crate::migration::movers::sweep_source;
use crate::migration::status::{CutoverEvent, Reporter, RunEvent};
use crate::supervision::{Failure, Result};

/// Brings the source back if it was left stopped with nothing decided. Gives the decision that stands.
pub async fn roll_back_unless_switched(
    migration: &MigrationContext,
    reporter: &Reporter,
) -> Result<Decision> {
    let namespaces = reporter.status().await?.cutover().namespaces;
    if namespaces.is_empty() {
        return Ok(Decision::of(&migration.last_seen()));
    }
    // If somebody has stripped the finalizer, what was last seen is all that there is.
    let decision =
        Decision::of(&Decision::Returning.propose(migration).await?.unwrap_or_else(|| migration.last_seen()));
    match decision {
        Decision::Switched | Decision::Returned => return Ok(decision),
        // Replacing the Migration drops its annotations. The source is marked before anything is started.
        Decision::Open if is_marked(migration, &namespaces).await? => return Ok(Decision::Switched),
        Decision::Open | Decision::Stopping | Decision::Returning => {}
    }
    if let Err(failure) = roll_back(migration, &namespaces).await {
        let message = format!("the source is down, and cannot be brought back yet: {failure}");
        migration.warn("SourceDown", &message).await;
        reporter.commit(RunEvent::Waiting(message)).await?;
        return Err(Failure::transient(failure));
    }
    let after_a_brief_stop =
        migration.last_seen().parse("spec").is_ok_and(|spec: MigrationSpec| spec.brief_stop);
    reporter.cutover(CutoverEvent::SourceStarted { after_a_brief_stop });
    // A sender would keep a volume from the pod that is coming back.
    sweep_source(migration).await?;
    release_claims(migration, &namespaces, Afterwards::Started).await?;
    Decision::Returned.propose(migration).await?;
    Ok(Decision::Returned)
}

async fn is_marked(migration: &MigrationContext, namespaces: &[String]) -> Result<bool> {
    for namespace in namespaces {
        let mark = read_side(&migration.shared.source.once(), namespace).await?;
        if mark.was_made(Active::Elsewhere, &migration.reference) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The status can be forged, so it says only where to look for this run's marks.
async fn roll_back(migration: &MigrationContext, namespaces: &[String]) -> Result<()> {
    migration.creations.close();
    migration.creations.wait().await;
    let source = migration.shared.source.once();
    let workloads = Workloads::discover(&source).await?;
    let namespaces = namespaces.iter().filter(|namespace| migration.may_touch(namespace));
    let returns =
        namespaces.map(async |namespace| workloads.for_cutover(namespace, &migration.uid).roll_back().await);
    join_all(returns).await.into_iter().collect()
}

pub async fn release_claims(
    migration: &MigrationContext,
    namespaces: impl IntoIterator<Item = &String>,
    afterwards: Afterwards,
) -> Result<()> {
    let (source, warnings) = (migration.shared.source.briefly(), RefCell::new(Vec::new()));
    let note = |report| {
        if let Report::Warning(warning) = report {
            warnings.borrow_mut().push(warning);
        }
    };
    let workloads = Workloads::discover(&source).await?.reporting_to(&note);
    let namespaces = namespaces.into_iter().filter(|namespace| migration.may_touch(namespace));
    let releases =
        namespaces.map(async |namespace| workloads.within(namespace).release_claims(afterwards).await);
    let released = join_all(releases).await;
    for warning in warnings.take() {
        migration.warn("ClaimRetained", &warning).await;
    }
    released.into_iter().collect()
}

/// Rolls back a run that has ended, if need be, and says where that leaves the application, should it have failed.
pub async fn describe_end(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
    is_cancelled: bool,
) -> Result<Option<String>> {
    const PAST_RETURN: &str = "the source stays stopped, since the destination is now the active side and may have \
        taken writes. To go on, run `drover activate` there. To go back with those writes, cut over from there. To \
        lose them, run `drover deactivate` there, and then `drover activate --force` at the source";
    Ok(match roll_back_unless_switched(migration, reporter).await? {
        Decision::Switched => {
            if is_cancelled {
                migration.warn("CancelledAfterSwitch", PAST_RETURN).await;
            }
            Some(PAST_RETURN.to_owned())
        }
        Decision::Open => (spec.cutover && !spec.dry_run).then(|| "the source was not touched".to_owned()),
        _ => Some("the source was stopped, and has been started again".to_owned()),
    })
}
