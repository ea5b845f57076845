//! Makes the destination's volume large enough before it is written to.

use serde_json::json;
use tracing::warn;

use super::claim::{Volume, vanished};
use super::movers::Movers;
use super::transfer;
use crate::api::Object;
use crate::capacity::quantity;
use crate::supervision::Failure;

const REQUEST: &str = "/spec/resources/requests/storage";
const CAPACITY: &str = "/status/capacity/storage";

/// A volume that cannot grow is still tried: its storage may not enforce sizes either, and if it
/// does, the pass fails by name.
pub async fn make(volume: &Volume, movers: &Movers<'_>, is_first_pass: bool) -> Result<(), Failure> {
    let (there, target) = (volume.there(), &volume.claim.target);
    let claim = there.get(target).await?.ok_or_else(vanished)?;
    // Some storage lets a volume hold more than its claim says. The new one may not.
    if is_first_pass && !volume.is_block() {
        let promised = bytes(&claim, CAPACITY).max(bytes(&claim, REQUEST));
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
    let has_grown = |claim: &Object| bytes(claim, CAPACITY) >= bytes(claim, REQUEST);
    there
        .wait_until(target, volume.run.config().timeouts.mover_start, |claim| claim.is_none_or(has_grown))
        .await?;
    Ok(())
}

fn bytes(claim: &Object, field: &str) -> u64 {
    quantity::parse(claim.text(field)).map_or(0, |bytes| bytes.try_into().unwrap_or(u64::MAX))
}
