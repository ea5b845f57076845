//! What a copy leaves written on the destination's claim and volume.

use crate::api::{CopyState, Kind, Object, RECLAIM_POLICY, Staged, WholeCopy, keys};
use crate::cluster::ClusterError;
use crate::migration::claim::Claim;
use crate::plan::overwrite_entry;
use crate::plan::safeguard::own_policy;
use crate::supervision::{Failure, Result};

const OUTDATED_BY_A_PASS: [&str; 4] =
    [keys::STARTED, keys::COPY_CONSISTENCY, keys::COPY_STAGE, keys::COPY_BLANK];

/// Activation marks the same claim, and refuses an incomplete one. Each writes only if the claim
/// is as it read it, so they cannot both go ahead.
pub async fn mark_incomplete(claim: &Claim, seen: &Object) -> Result<()> {
    let mark = |live: &mut Object| {
        if live.uid() != seen.uid() {
            return Err(vanished());
        }
        check_unmarked(claim, live)?;
        OUTDATED_BY_A_PASS.into_iter().for_each(|key| live.remove_annotation(key));
        CopyState::Incomplete.record(live);
        Ok(())
    };
    claim.destination().modify(&claim.item.target, mark).await?.map(drop).ok_or_else(vanished)
}

/// Fails once the copy has been started or changed, so that nothing is then committed to it.
pub async fn mark_staged(claim: &Claim, staged: Staged, state: CopyState) -> Result<()> {
    let mark = |live: &mut Object| {
        if live.annotation(keys::STARTED).is_some() {
            return Err(Failure::permanent("the standby was started during the pass"));
        }
        let is_this_rounds = Staged::of(live).is_some_and(|earlier| earlier.round == staged.round);
        if ![Some(CopyState::Complete), Some(state)].contains(&CopyState::of(live))
            || (staged.outcome.is_some() && !is_this_rounds)
        {
            return Err(Failure::transient("something else has written to the destination's claim"));
        }
        staged.record(live);
        state.record(live);
        Ok(())
    };
    claim.run.clusters.remote.cluster.modify(&claim.item.target, mark).await?.map(drop).ok_or_else(vanished)
}

/// After a pass that wrote nothing, the copy that was there is as good as it was.
pub async fn restore(claim: &Claim, before: &Object) -> Result<()> {
    let restore = |live: &mut Object| {
        for key in OUTDATED_BY_A_PASS.into_iter().chain([keys::COPY_STATE]) {
            before.annotation(key).into_iter().for_each(|value| live.annotate(key, value));
        }
    };
    annotate(claim, restore).await.map(drop)
}

pub async fn mark_complete(claim: &Claim, copy: &WholeCopy) -> Result<Object> {
    let record = |live: &mut Object| {
        copy.record(live);
        if let Some(is_a_standby) = claim.run.spec().stage_changes {
            live.set(&Object::annotation_pointer(keys::COPY_STANDBY), is_a_standby.then_some("true"));
        }
    };
    annotate(claim, record).await
}

/// The claim stays `Incomplete` until the namespace's other claims have been read too.
pub async fn store_checkpoint(claim: &Claim, checkpoint: &str) -> Result<()> {
    annotate(claim, |live| live.annotate(keys::COPY_CHECKPOINT, checkpoint)).await.map(drop)
}

pub async fn annotate(claim: &Claim, edit: impl Fn(&mut Object)) -> Result<Object> {
    let edit = |live: &mut Object| {
        edit(live);
        Ok::<_, Failure>(())
    };
    claim.destination().modify(&claim.item.target, edit).await?.ok_or_else(vanished)
}

/// Gives the new volume the reclaim policy of the old, or says why not.
pub async fn match_reclaim_policy(claim: &Claim, live: &Object) -> Result<Option<String>> {
    // Its swap sees to that.
    if claim.run.spec().reclass.is_some() {
        return Ok(None);
    }
    let old = Kind::VOLUME.named(claim.item.volume.as_deref().unwrap_or_default());
    let is_to_last = claim.run.planner.confinement.is_none();
    let Some(old) = claim.source().get(&old).await?.filter(|_| is_to_last) else { return Ok(None) };
    // A tenant's pair could name any volume, and these may be an administrator's credentials, so check the binding.
    let edit = |new: &mut Object| {
        let is_its_claim = new.text("/spec/claimRef/uid") == live.uid()
            && Some(new.text("/spec/claimRef/namespace")) == claim.item.target.namespace.as_deref();
        if is_its_claim && new.label(keys::SAFEGUARDED).is_some() {
            new.annotate(keys::OWN_RECLAIM_POLICY, own_policy(&old));
        } else if is_its_claim {
            new.set(RECLAIM_POLICY, own_policy(&old));
        }
        Ok::<_, ClusterError>(())
    };
    let new = Kind::VOLUME.named(live.text("/spec/volumeName"));
    Ok(match claim.run.clusters.remote.cluster_wide().modify(&new, edit).await {
        Ok(_) => None,
        Err(error) if error.is_forbidden() => Some(format!(
            "the new volume has its class's reclaim policy; the source's is {}, and this pair may not set one",
            own_policy(&old)
        )),
        Err(error) => Some(format!("its reclaim policy was not set: {error}")),
    })
}

pub fn check_unmarked(claim: &Claim, live: &Object) -> Result<()> {
    let target = &claim.item.target;
    if live.annotation(keys::STARTED).is_some() && !claim.run.planner.may_overwrite(target) {
        return Err(refusal("it has been started on the destination", &overwrite_entry(target)));
    }
    Ok(())
}

pub fn refusal(finding: &str, entries: &str) -> Failure {
    Failure::permanent(format!(
        "{finding}, which may be newer than the source; to overwrite it anyway, add {entries} to spec.overwriteStarted"
    ))
}

pub fn vanished() -> Failure {
    Failure::transient("the destination's claim was deleted during the copy")
}
