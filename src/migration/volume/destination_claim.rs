//! The claim on the destination, as it is to be while data is written to it.

use super::record::vanished;
use super::{blank_volume, guard, room};
use crate::api::{ATTRIBUTES_CLASS, Kind, Object, keys};
use crate::apply::{Applied, Change};
use crate::cluster::{ClusterError, Query};
use crate::migration::claim::Claim;
use crate::migration::context::Clusters;
use crate::migration::movers::{Movers, control};
use crate::migration::status::RunEvent;
use crate::mover::Contents;
use crate::plan::Item;
use crate::plan::supply::{DATA_SOURCES, Supply, is_free};
use crate::supervision::Result;

/// Creates or converges it. The inner error says why it is to be left alone.
pub async fn ensure_destination_claim(claim: &Claim, is_urgent: bool) -> Result<Result<Object, String>> {
    let live = guard::check_unused(claim).await?;
    let mut item = with_the_class_for_copying(claim, latest(claim).await?);
    let mut desired = item.desired.unpack();
    match &live {
        Some(live) if claim.run.planner.may_adopt(&item, live) => desired
            .set(&Object::annotation_pointer(keys::ADOPTED), is_empty(claim, live).await?.then_some("true")),
        Some(live) if !live.text("/spec/volumeName").is_empty() => {}
        _ => prepare_creation(claim, &mut desired, live.is_none()).await?,
    }
    item.desired = desired.pack();
    let run = if is_urgent { &claim.run.urgent() } else { &*claim.run };
    match run.apply(item).await? {
        Applied::Skipped(reason) => return Ok(Err(reason)),
        Applied::Present { change: Change::Created, .. } => {
            run.reporter.tell(RunEvent::Written(claim.item.source.clone()))
        }
        _ => {}
    }
    claim.destination().get(&claim.item.target).await?.ok_or_else(vanished).map(Ok)
}

/// Reads no more than these claims need.
pub async fn read_supply(clusters: &Clusters, claims: &[Object]) -> Result<Supply> {
    let destination = clusters.destination(None);
    let if_allowed = |listing: Result<Vec<Object>, ClusterError>| match listing {
        Err(error) if error.is_forbidden() => Ok(None),
        listing => listing.map(Some),
    };
    let classes = if_allowed(destination.list(&Query::all(&Kind::STORAGE_CLASS)).await)?;
    let mut supply = Supply { classes, ..Supply::default() };
    let has_a_source = claims.iter().any(|claim| DATA_SOURCES.iter().any(|field| !claim.at(field).is_null()));
    if has_a_source || claims.iter().any(|claim| supply.depends_on_volumes(claim)) {
        supply.volumes = if_allowed(
            destination.list_as(&Query::all(&Kind::VOLUME), |one| Some(one).filter(is_free)).await,
        )?;
    }
    if has_a_source {
        supply.may_rebind = destination.may("update", "", &Kind::VOLUME.plural, None).await?;
    }
    Ok(supply)
}

async fn prepare_creation(claim: &Claim, desired: &mut Object, is_absent: bool) -> Result<()> {
    let supply = read_supply(&claim.run.clusters, std::slice::from_ref(desired)).await?;
    let can_grow = supply.class_of(desired).is_some_and(|class| class.at("/allowVolumeExpansion") == true);
    if is_absent && !can_grow {
        room::ask_for_enough(claim, desired).await?;
    }
    supply.fit(desired, claim.is_authored());
    if is_absent && supply.would_populate(desired) {
        let volume = blank_volume::reserve(claim, desired).await?;
        desired.set("/spec/volumeName", volume);
        // Or a later move would take that name for its author's choice.
        desired.annotate(keys::BOUND_BY_CONTROLLER, "yes");
    }
    Ok(())
}

/// One that is not bound yet is looked into once it is, as every new copy is.
async fn is_empty(claim: &Claim, live: &Object) -> Result<bool> {
    if live.text("/status/phase") != "Bound" {
        return Ok(DATA_SOURCES.iter().all(|field| live.at(field).is_null()));
    }
    let receiver = Movers::start_lone_receiver(claim).await?;
    let contents = control::inspect(claim, &receiver, None).await?;
    receiver.clear().await.map(|()| contents == Contents::Empty)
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
