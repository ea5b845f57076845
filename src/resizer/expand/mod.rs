//! Growing a volume, and handing it to the kubelet if its file system must follow.

mod machine;

use jiff::Timestamp;

pub use self::machine::{Knowledge, Step, is_in_progress, is_wanted, next};
use super::attempt::{Attempt, Outcome};
use super::pace::Retry;
use super::{Operation, volume};
use crate::api::{CLAIM_CAPACITY, Object, keys};
use crate::capacity::quantity;
use crate::csi::{CallError, CapacityRange, Code, ExpandReply, ExpandRequest, Expansion};
use crate::supervision::Result;

pub const FAILED: &str = "VolumeResizeFailed";
const VOLUME_CAPACITY: &str = "/spec/capacity/storage";

struct Grown {
    capacity: u64,
    needs_node: bool,
}

pub async fn take(attempt: Attempt<'_>, step: &Step) -> Outcome {
    let Attempt { resizer, seen, volume, .. } = attempt;
    let &Step::Grow { size, .. } = step else { return tidy(attempt).await };
    let growth = format!("volume {} to {}", volume.name(), quantity::show(size));
    attempt.claim.write_guarded(seen, |claim| machine::begin(claim, size, Timestamp::now())).await?;
    resizer.events.tell(seen, "Resizing", format!("Growing {growth}"));
    let Grown { capacity, needs_node } = match grow(&attempt, size).await? {
        Ok(grown) => grown,
        Err(error) => return fail(attempt, &error, &growth).await,
    };

    let capacity = capacity.max(volume.bytes(VOLUME_CAPACITY));
    if needs_node {
        resizer.handed_over.insert(volume.name().to_owned());
    }
    let record = |volume: &mut Object| {
        volume.set(VOLUME_CAPACITY, quantity::show(capacity));
        // A new claim that is bound to the volume meanwhile starts from this size, and so is grown.
        if needs_node {
            volume.annotate(keys::PRE_RESIZE_CAPACITY, seen.text(CLAIM_CAPACITY));
        }
    };
    attempt.patch_volume(record).await?;
    let latest = attempt.claim.latest();
    if needs_node {
        attempt.claim.write_guarded(&latest, |claim| machine::hand_over(claim, Timestamp::now())).await?;
        resizer.events.tell(seen, "FileSystemResizeRequired", format!("A node must finish growing {growth}"));
    } else {
        attempt.claim.write_guarded(&latest, |claim| machine::finish(claim, capacity)).await?;
        resizer.events.tell(seen, "VolumeResizeSuccessful", format!("Grew {growth}"));
    }
    attempt.unpin(Operation::Expand);
    // If the kubelet gives up, it gets the volume again, but not at once.
    Ok(needs_node.then_some(Retry::Slowly))
}

async fn grow(attempt: &Attempt<'_>, size: u64) -> Result<Result<Grown, CallError>> {
    let Attempt { resizer, volume, .. } = attempt;
    if resizer.driver.expansion == Some(Expansion::NodeOnly) {
        return Ok(Ok(Grown { capacity: size, needs_node: true }));
    }
    let request = ExpandRequest {
        volume_id: volume::handle(volume),
        capacity_range: Some(CapacityRange { required_bytes: size.try_into().unwrap_or(i64::MAX) }),
        secrets: volume::read_secret(&resizer.cluster, volume::expand_secret(volume)).await?,
        volume_capability: Some(volume::capability(volume, &resizer.driver)),
    };
    let call = async {
        let ExpandReply { capacity_bytes, node_expansion_required } = resizer.driver.expand(request).await?;
        // Some drivers leave it out.
        let capacity = u64::try_from(capacity_bytes).ok().filter(|bytes| *bytes > 0).unwrap_or(size);
        if capacity < size {
            let message = format!("the driver reported success, but only {}", quantity::show(capacity));
            return Err(CallError::new(Code::Internal, message));
        }
        Ok(Grown { capacity, needs_node: node_expansion_required })
    };
    Ok(attempt.call(Operation::Expand, call).await)
}

async fn fail(attempt: Attempt<'_>, error: &CallError, growth: &str) -> Outcome {
    let Attempt { resizer, seen, .. } = attempt;
    let (retry, remedy) = match error.code {
        Code::FailedPrecondition if resizer.settings.handle_volume_inuse_error => {
            (Retry::OnceUnused, "; it will be asked again once no pod uses the claim")
        }
        Code::OutOfRange => (Retry::Slowly, "; lower the claim's request"),
        _ if machine::is_infeasible(error) => (Retry::Slowly, ""),
        _ => (Retry::SOON, ""),
    };
    resizer.events.warn(seen, FAILED, format!("The driver did not grow {growth}: {error}{remedy}"));
    if error.is_final() {
        let latest = attempt.claim.latest();
        attempt.claim.write_guarded(&latest, |claim| machine::fail(claim, error, Timestamp::now())).await?;
    }
    Ok(Some(retry))
}

async fn tidy(attempt: Attempt<'_>) -> Outcome {
    let Attempt { resizer, seen, volume, .. } = attempt;
    if seen.bytes(CLAIM_CAPACITY) >= volume.bytes(VOLUME_CAPACITY) {
        let annotation = Object::annotation_pointer(keys::PRE_RESIZE_CAPACITY);
        attempt.patch_volume(|volume| drop(volume.remove(&annotation))).await?;
    }
    resizer.handed_over.remove(volume.name());
    Ok(None)
}
