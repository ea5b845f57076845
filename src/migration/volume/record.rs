//! What a copy leaves written on the destination's claim and volume.

use super::claim::{Volume, vanished};
use super::guard;
use crate::api::{CopyState, Kind, Object, RECLAIM_POLICY, Staged, WholeCopy, keys};
use crate::cluster::ClusterError;
use crate::plan::safeguard::own_policy;
use crate::supervision::Failure;

/// Activation marks the same claim, and refuses an incomplete one. Each writes only if the claim
/// is as it read it, so they cannot both go ahead.
pub async fn mark_incomplete(volume: &Volume, seen: &Object) -> Result<(), Failure> {
    let mark = |claim: &mut Object| {
        if claim.uid() != seen.uid() {
            return Err(vanished());
        }
        guard::check_unmarked(volume, claim)?;
        claim.remove_annotation(keys::STARTED);
        claim.remove_annotation(keys::COPY_CONSISTENCY);
        claim.remove_annotation(keys::COPY_STAGE);
        claim.remove_annotation(keys::COPY_BLANK);
        CopyState::Incomplete.record(claim);
        Ok(())
    };
    volume.there().modify(&volume.claim.target, mark).await?.map(drop).ok_or_else(vanished)
}

/// Fails once the copy has been started or changed, so that nothing is then committed to it.
pub async fn mark_staged(volume: &Volume, staged: Staged, state: CopyState) -> Result<(), Failure> {
    let mark = |claim: &mut Object| {
        if claim.annotation(keys::STARTED).is_some() {
            return Err(Failure::permanent("the standby was started during the pass"));
        }
        let is_this_rounds = Staged::of(claim).is_some_and(|earlier| earlier.round == staged.round);
        if ![Some(CopyState::Complete), Some(state)].contains(&CopyState::of(claim))
            || (staged.outcome.is_some() && !is_this_rounds)
        {
            return Err(Failure::transient("something else has written to the destination's claim"));
        }
        staged.record(claim);
        state.record(claim);
        Ok(())
    };
    volume.run.destination.cluster.modify(&volume.claim.target, mark).await?.map(drop).ok_or_else(vanished)
}

/// After a pass that wrote nothing, the copy that was there is as good as it was.
pub async fn restore(volume: &Volume, before: &Object) -> Result<(), Failure> {
    let restore = |claim: &mut Object| {
        for key in
            [keys::COPY_STATE, keys::COPY_CONSISTENCY, keys::COPY_STAGE, keys::COPY_BLANK, keys::STARTED]
        {
            before.annotation(key).into_iter().for_each(|value| claim.annotate(key, value));
        }
    };
    annotate(volume, restore).await.map(drop)
}

pub async fn mark_complete(volume: &Volume, copy: &WholeCopy) -> Result<Object, Failure> {
    let record = |claim: &mut Object| {
        copy.record(claim);
        if let Some(is_a_standby) = volume.run.spec().stage_changes {
            claim.set(&Object::annotation_pointer(keys::COPY_STANDBY), is_a_standby.then_some("true"));
        }
    };
    let claim = annotate(volume, record).await?;
    volume.report(|entry| entry.consistency = Some(copy.consistency));
    Ok(claim)
}

/// It stays incomplete until its neighbours have been read too.
pub async fn store_checkpoint(volume: &Volume, checkpoint: &str) -> Result<(), Failure> {
    annotate(volume, |claim| claim.annotate(keys::COPY_CHECKPOINT, checkpoint)).await.map(drop)
}

/// Does what is left once all has arrived, and gives the reason for its entry.
pub async fn sum_up(volume: &Volume, claim: &Object, headline: &str) -> Result<String, Failure> {
    let skipped = volume.skipped.borrow().clone();
    let notes = [
        Some(headline.to_owned()),
        (skipped.count > 0).then(|| format!("{} skipped: {}", skipped.count, skipped.named.join(", "))),
        match_reclaim_policy(volume, claim).await?,
        volume.shortfall.borrow().clone(),
    ];
    Ok(notes.into_iter().flatten().chain(volume.notes.borrow().clone()).collect::<Vec<_>>().join("; "))
}

pub async fn annotate(volume: &Volume, edit: impl Fn(&mut Object)) -> Result<Object, Failure> {
    let edit = |claim: &mut Object| {
        edit(claim);
        Ok::<_, Failure>(())
    };
    volume.there().modify(&volume.claim.target, edit).await?.ok_or_else(vanished)
}

/// Gives the new volume the reclaim policy of the old, or says why not.
async fn match_reclaim_policy(volume: &Volume, claim: &Object) -> Result<Option<String>, Failure> {
    let old = Kind::VOLUME.named(volume.claim.volume.as_deref().unwrap_or_default());
    let Some(old) = volume.here().get(&old).await? else { return Ok(None) };
    // The claim is the pair's word, and the credentials may be an administrator's.
    let edit = |new: &mut Object| {
        let is_its_claim = new.text("/spec/claimRef/uid") == claim.uid()
            && Some(new.text("/spec/claimRef/namespace")) == volume.claim.target.namespace.as_deref();
        if is_its_claim && new.label(keys::SAFEGUARDED).is_some() {
            new.annotate(keys::OWN_RECLAIM_POLICY, own_policy(&old));
        } else if is_its_claim {
            new.set(RECLAIM_POLICY, own_policy(&old));
        }
        Ok::<_, ClusterError>(())
    };
    let new = Kind::VOLUME.named(claim.text("/spec/volumeName"));
    Ok(match volume.run.destination.cluster_wide().modify(&new, edit).await {
        Ok(_) => None,
        Err(error) if error.is_forbidden() => Some(format!(
            "the new volume has its class's reclaim policy; the source's is {}, and this pair may not set one",
            own_policy(&old)
        )),
        Err(error) => Some(format!("its reclaim policy was not set: {error}")),
    })
}
