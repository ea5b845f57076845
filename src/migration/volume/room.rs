//! Makes the destination's volume large enough before it is written to.

use serde_json::json;
use tracing::warn;

use super::claim::{Volume, vanished};
use super::movers::Movers;
use super::transfer;
use crate::api::{CLAIM_CAPACITY, CLAIM_SIZE, Object, RESIZE_ERROR, RESIZE_PENDING, RESIZE_STATE, State};
use crate::supervision::Failure;

/// Some storage grows a volume only while nothing has it mounted, so this comes before the movers.
pub async fn await_disk(volume: &Volume, claim: &Object) -> Result<(), Failure> {
    volume.shortfall.take();
    let is_past_controller = |claim: &Object| has_grown(claim) || !claim.condition(RESIZE_PENDING).is_null();
    if claim.text("/status/phase") == "Bound" && !is_past_controller(claim) {
        volume.enter(State::InProgress, "Waiting for the destination's volume to grow");
        await_growth(volume, is_past_controller).await?;
    }
    Ok(())
}

/// A volume that cannot grow is still tried: its storage may not enforce sizes either, and if it
/// does, the pass fails by name.
pub async fn make(volume: &Volume, movers: &Movers<'_>, is_first_pass: bool) -> Result<(), Failure> {
    let (there, target) = (volume.there(), &volume.claim.target);
    let claim = there.get(target).await?.ok_or_else(vanished)?;
    // Some storage lets a volume hold more than its claim says. The new one may not.
    if is_first_pass && !volume.is_block() {
        let promised = claim.bytes(CLAIM_CAPACITY).max(claim.bytes(CLAIM_SIZE));
        let usage = transfer::measure(volume, movers, promised).await?;
        if usage > promised {
            let size = format!("{}Mi", usage.saturating_add(usage / 10).div_ceil(1 << 20));
            match there.patch(target, &json!({"spec": {"resources": {"requests": {"storage": size}}}})).await
            {
                Err(error) if error.is_forbidden() => {
                    warn!(%error, size, "the source holds more than its claim says")
                }
                patched => drop(patched?),
            }
        }
    }
    if volume.shortfall.borrow().is_some() { Ok(()) } else { await_growth(volume, has_grown).await }
}

async fn await_growth(volume: &Volume, is_enough: impl Fn(&Object) -> bool) -> Result<(), Failure> {
    // A refusal of an earlier request says nothing of this one.
    let is_refused = |claim: &Object| {
        claim.text(RESIZE_STATE).ends_with("Infeasible")
            && claim.bytes("/status/allocatedResources/storage") == claim.bytes(CLAIM_SIZE)
    };
    let is_decided = |claim: Option<&Object>| claim.is_none_or(|claim| is_enough(claim) || is_refused(claim));
    let patience = volume.run.config().timeouts.volume_change;
    let claim =
        volume.there().wait_until(&volume.claim.target, patience, is_decided).await?.ok_or_else(vanished)?;
    if !is_enough(&claim) {
        let errors = [RESIZE_ERROR, "NodeResizeError"].map(|name| claim.condition(name)["message"].as_str());
        let cause =
            errors.into_iter().flatten().next().unwrap_or("it took longer than timeouts.volume_change");
        let (has, wants) = (claim.text(CLAIM_CAPACITY), claim.text(CLAIM_SIZE));
        volume.shortfall.replace(Some(format!("its volume did not grow from {has} to {wants}: {cause}")));
    }
    Ok(())
}

fn has_grown(claim: &Object) -> bool {
    claim.bytes(CLAIM_CAPACITY) >= claim.bytes(CLAIM_SIZE)
}
