//! Suspending a schedule for an Action, and resuming it, also when that Action is gone.

use super::history;
use crate::api::{Kind, Object, ObjectRef, is_final, keys};
use crate::cluster::{Cluster, ClusterError};
use crate::migration::has_switched;

pub const ACTION_DELETED: &str = "its Action was deleted";
const FAILOVER: &str = "failover";

/// How the names of an Action's cutovers end.
pub fn run_suffix(action_type: &str, uid: &str) -> String {
    format!("-lastmile-{action_type}-{uid:.7}")
}

pub fn suspend(schedule: &mut Object, action_type: &str, action: &Object) {
    if schedule.at("/spec/suspend") != true {
        schedule.set("/spec/suspend", true);
        schedule.annotate(keys::SUSPENDED_BY_FAILOVER, "true");
    }
    // A copy is always suspended, and no daemon serves it.
    if schedule.annotation(keys::STATIC_COPY).is_none() {
        schedule.annotate(keys::SUSPENDED_FOR, &format!("{action_type}/{}/{}", action.name(), action.uid()));
    }
}

/// Undoes [`suspend`], and `autoSuspend`.
pub fn resume(schedule: &mut Object) {
    schedule.remove_annotation(keys::SUSPENDED_FOR);
    if schedule.annotation(keys::SUSPENDED_BY_FAILOVER).is_some() {
        schedule.set("/spec/suspend", false);
        schedule.remove_annotation(keys::SUSPENDED_BY_FAILOVER);
    }
}

/// Does what an Action would have, had its daemon been there when it was deleted. A failover's is beside
/// the `copy`, on the `peer`. Says whether nothing is left to wait for.
pub async fn settle(
    local: &Cluster,
    peer: &Cluster,
    schedule: &Object,
    copy: &ObjectRef,
    is_activated: bool,
) -> Result<bool, ClusterError> {
    let noted = schedule.annotation(keys::SUSPENDED_FOR).unwrap_or_default();
    let [action_type, name, uid] = noted.split('/').collect::<Vec<_>>()[..] else { return Ok(true) };
    let reference = schedule.reference(&Kind::SCHEDULE);
    let (cluster, beside) = if action_type == FAILOVER { (peer, copy) } else { (local, &reference) };
    match cluster.get(&Kind::ACTION.at(beside.namespace(), name)).await {
        Ok(Some(action)) if action.uid() == uid && !is_final(&action) => return Ok(false),
        Err(error) if error.is_forbidden() => return Ok(true),
        found => drop(found?),
    }
    let runs = local.list(&history::runs_of(schedule)).await?;
    let cutover = runs.iter().find(|run| run.name().ends_with(&run_suffix(action_type, uid)));
    if let Some(run) = cutover.filter(|run| !is_final(run) && !has_switched(run)) {
        local.annotate(&run.reference(&Kind::MIGRATION), keys::CANCEL, Some(ACTION_DELETED)).await?;
        return Ok(false);
    }
    let has_failed_over = action_type == FAILOVER && (is_activated || cutover.is_some_and(has_switched));
    let settle = |schedule: &mut Object| {
        match schedule.annotation(keys::SUSPENDED_FOR) == Some(noted) {
            true if has_failed_over => schedule.remove_annotation(keys::SUSPENDED_FOR),
            true => resume(schedule),
            false => {}
        }
        Ok(())
    };
    local.modify(&reference, settle).await.map(|_| true)
}
