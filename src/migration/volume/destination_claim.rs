//! The claim on the destination, as it is to be while data is written to it.

use super::guard;
use super::record::vanished;
use crate::api::{ATTRIBUTES_CLASS, Object, keys};
use crate::apply::Applied;
use crate::migration::claim::Claim;
use crate::plan::Item;
use crate::supervision::Result;

/// Creates or converges it. The inner error says why it is to be left alone.
pub async fn ensure_destination_claim(claim: &Claim, is_urgent: bool) -> Result<Result<Object, String>> {
    guard::check_unused(claim).await?;
    let item = with_the_class_for_copying(claim, latest(claim).await?);
    let run = if is_urgent { &claim.run.urgent() } else { &*claim.run };
    if let Applied::Skipped(reason) = run.apply(item).await? {
        return Ok(Err(reason));
    }
    claim.destination().get(&claim.item.target).await?.ok_or_else(vanished).map(Ok)
}

/// Reads the source's claim again, since it may have grown since the run began.
async fn latest(claim: &Claim) -> Result<Item> {
    let Item { source, source_uid, volume, .. } = &*claim.item;
    let found = claim.source().get(source).await?.filter(|found| found.uid() == source_uid);
    let item = found.and_then(|found| claim.run.planner.item(&source.kind, found).ok());
    Ok(item.filter(|item| item.volume == *volume).unwrap_or_else(|| (*claim.item).clone()))
}

/// The claim says itself what class is to follow, so that a run which ends early need not know its plan.
fn with_the_class_for_copying(Claim { run, .. }: &Claim, item: Item) -> Item {
    let (class, mut desired) = (&run.spec().volume_attributes_class_during_copy, item.desired.unpack());
    let final_class = desired.text(ATTRIBUTES_CLASS).to_owned();
    if class.is_empty() || final_class.is_empty() {
        return item;
    }
    desired.annotate(keys::FINAL_CLASS, &final_class);
    desired.set_label(keys::RUN, &run.migration.uid);
    desired.set(ATTRIBUTES_CLASS, class.as_str());
    Item { desired: desired.pack(), ..item }
}
