//! Makes the destination's volume large enough before it is written to.

use serde_json::json;
use tracing::warn;

use super::record::vanished;
use crate::api::{CLAIM_CAPACITY, CLAIM_SIZE, Object, RESIZE_ERROR, RESIZE_PENDING, RESIZE_STATE, State};
use crate::apply::claim_users;
use crate::migration::claim::Claim;
use crate::migration::movers::{Movers, control};
use crate::supervision::{Failure, Result};

/// Some storage grows a volume only while nothing has it mounted, so this comes before the movers.
/// Says why it is smaller than its claim asks, if it is.
pub async fn await_disk(claim: &Claim, live: &Object) -> Result<Option<String>> {
    let is_past_controller = |live: &Object| has_grown(live) || !live.condition(RESIZE_PENDING).is_null();
    if live.text("/status/phase") == "Bound" && !is_past_controller(live) {
        claim.enter(State::InProgress, "Waiting for the destination's volume to grow");
        return await_growth(claim, is_past_controller).await;
    }
    Ok(None)
}

/// A volume that cannot grow is still tried: its storage may not enforce sizes either, and if it
/// does, the pass fails by name.
pub async fn make(claim: &Claim, movers: &Movers, is_first_pass: bool) -> Result<()> {
    let (destination, target) = (claim.destination(), &claim.item.target);
    let live = destination.get(target).await?.ok_or_else(vanished)?;
    // Some storage lets a volume hold more than its claim says. The new one may not.
    let promised = live.bytes(CLAIM_CAPACITY).max(live.bytes(CLAIM_SIZE));
    if (is_first_pass || claim.capacity_in_bytes() > promised) && !claim.is_block() {
        let usage = control::measure(claim, &movers.sender, promised).await?;
        if usage > promised {
            if let Some(size) = fixed_size(claim) {
                return Err(Failure::permanent(format!(
                    "its data does not fit in {size}; ask for more, or delete some"
                )));
            }
            let size = format!("{}Mi", usage.saturating_add(usage / 10).div_ceil(1 << 20));
            let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
            match destination.patch(target, &patch).await {
                Err(error) if error.is_forbidden() => {
                    warn!(%error, size, "the source holds more than its claim says")
                }
                Ok(_) => tell_of_enlargement(claim, &size).await,
                Err(error) => return Err(error.into()),
            }
        }
    }
    Ok(())
}

/// For a claim that could not grow later, and whose source's volume is larger than it asks for.
pub async fn ask_for_enough(claim: &Claim, desired: &mut Object) -> Result<()> {
    // The filesystem takes some.
    let usable = desired.bytes(CLAIM_SIZE) / 10 * 9;
    if claim.capacity_in_bytes() <= desired.bytes(CLAIM_SIZE) || fixed_size(claim).is_some() {
        return Ok(());
    }
    let users = claim_users(&claim.source(), &claim.item.source).await?;
    if users.is_empty() || !claim.storage.mounts_once {
        let sender = Movers::start_lone_sender(claim, users.first()).await?;
        let usage = control::measure(claim, &sender, usable).await?;
        sender.clear().await?;
        if usage <= usable {
            return Ok(());
        }
    }
    desired.set(CLAIM_SIZE, claim.capacity.as_str());
    tell_of_enlargement(claim, &claim.capacity).await;
    Ok(())
}

/// A size that the user has asked for is never raised.
fn fixed_size(claim: &Claim) -> Option<&str> {
    claim.run.spec().reclass.as_ref().map(|asked| asked.size.as_str()).filter(|size| !size.is_empty())
}

async fn tell_of_enlargement(claim: &Claim, size: &str) {
    let message = format!(
        "the copy of {} asks for {size}, to hold its data; put that in its manifest",
        claim.item.source
    );
    claim.run.migration.warn("ClaimEnlarged", &message).await;
}

/// The rest of the growth, which the kubelet does once the receiver has mounted it.
pub async fn await_filesystem(claim: &Claim) -> Result<Option<String>> {
    await_growth(claim, has_grown).await
}

async fn await_growth(claim: &Claim, is_enough: impl Fn(&Object) -> bool) -> Result<Option<String>> {
    // A refusal of an earlier request says nothing of this one.
    let is_refused = |live: &Object| {
        live.text(RESIZE_STATE).ends_with("Infeasible")
            && live.bytes("/status/allocatedResources/storage") == live.bytes(CLAIM_SIZE)
    };
    let is_decided = |live: Option<&Object>| live.is_none_or(|live| is_enough(live) || is_refused(live));
    let patience = claim.run.config().timeouts.volume_change;
    let live = claim.destination().wait_until(&claim.item.target, patience, is_decided).await?;
    let live = live.ok_or_else(vanished)?;
    if !is_enough(&live) {
        let errors = [RESIZE_ERROR, "NodeResizeError"].map(|name| live.condition(name)["message"].as_str());
        let cause =
            errors.into_iter().flatten().next().unwrap_or("it took longer than timeouts.volume_change");
        let (has, wants) = (live.text(CLAIM_CAPACITY), live.text(CLAIM_SIZE));
        return Ok(Some(format!("its volume did not grow from {has} to {wants}: {cause}")));
    }
    Ok(None)
}

fn has_grown(live: &Object) -> bool {
    live.bytes(CLAIM_CAPACITY) >= live.bytes(CLAIM_SIZE)
}
