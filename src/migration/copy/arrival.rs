//! What became of each bound claim's data, and what that means for the objects that follow it.

use std::collections::{HashMap, HashSet};

use futures::future::try_join_all;

use super::reattach::reattach_all;
use super::unfit::withhold_unfit;
use super::volumes::Volumes;
use crate::api::{ATTRIBUTES_CLASS, ClassState, CopyState, Object, ObjectRef, keys};
use crate::cluster::Cluster;
use crate::migration::claim::Claim;
use crate::migration::context::{MigrationContext, RunContext};
use crate::migration::status::{Reporter, RunEvent, VolumeEvent};
use crate::migration::volume::VolumeHandle;
use crate::plan::{Inventory, Links, Step, classes};
use crate::supervision::Result;

const LATE: &str = "was bound after the volumes had been copied, so its data has not moved; run again";

enum Data {
    Copied,
    /// The destination has somebody else's claim, and `onConflict` is `Skip`.
    LeftAlone,
    Late,
}

/// Leaves in the inventory only those bound claims whose data the destination can reach, and has
/// whatever would start on unfit data arrive parked.
pub async fn account_for_claims(
    run: &RunContext,
    volumes: &Volumes,
    inventory: &mut Inventory,
) -> Result<()> {
    if !run.spec().includes_volumes() {
        reattach_all(run, inventory).await?;
        // Its workloads may use the copies that another run made.
        return withhold_unfit(run, inventory).await.map(drop);
    }
    let known: HashMap<_, _> =
        volumes.all.iter().map(|volume| (&volume.claim.item.source_uid, volume)).collect();
    let unfit = withhold_unfit(run, inventory).await?;
    let (mut late, mut starting) = (HashSet::new(), HashSet::new());
    for claim in inventory.bound_claims().cloned().collect::<Vec<_>>() {
        let volume = known.get(&claim.source_uid);
        match if let Some(volume) = volume { data_of(run, volume).await? } else { Data::Late } {
            Data::Copied if claim.source.namespace.as_ref().is_some_and(|own| unfit.contains(own)) => {}
            Data::Copied
                if claim.owners.is_empty()
                    && volume.is_some_and(|it| it.claim.consumer.family.is_empty()) => {}
            Data::Copied => starting.extend(run.spec().start_applications.then_some(claim.source_uid)),
            Data::LeftAlone => {
                inventory.hold_back_users(&run.planner, &claim.source, "is somebody else's there")
            }
            Data::Late => {
                inventory.hold_back_users(&run.planner, &claim.source, LATE);
                late.insert(claim.source_uid);
            }
        }
    }
    inventory.fail_where(|item| late.contains(&item.source_uid).then(|| format!("it {LATE}")));
    // Claims are applied before workloads, so the mark is there before the first write.
    for item in inventory.items.iter_mut().filter(|item| starting.contains(&item.source_uid)) {
        item.edit(|claim| claim.annotate(keys::STARTED, "true"));
    }
    Ok(())
}

async fn data_of(run: &RunContext, volume: &VolumeHandle) -> Result<Data> {
    let item = &volume.claim.item;
    Ok(match (&volume.skipped, &volume.reading) {
        (Some(_), _) => Data::LeftAlone,
        (None, Some(_)) => Data::Copied,
        // After a restart only the status says that it is done. That could be forged, so its claim must agree.
        (None, None) => match run.clusters.destination_of(&item.target).get(&item.target).await? {
            Some(live) if matches!(run.planner.decide(item, &Links::Unknown, Some(&live)), Step::Skip(_)) => {
                Data::LeftAlone
            }
            Some(live) if CopyState::of(&live) == Some(CopyState::Complete) => Data::Copied,
            _ => Data::Late,
        },
    })
}

pub async fn report_classes(volumes: &Volumes) -> Result<()> {
    let report = async |Claim { run, item, .. }: &Claim| {
        let claims = [item.source.clone(), item.target.clone()];
        report_class(&run.migration, &run.reporter, &run.clusters.destination_of(&item.target), claims).await
    };
    let copied = volumes.all.iter().filter(|volume| volume.skipped.is_none()).map(|volume| &*volume.claim);
    let with_a_class = copied.filter(|claim| !claim.item.desired.unpack().text(ATTRIBUTES_CLASS).is_empty());
    try_join_all(with_a_class.map(report)).await.map(drop)
}

/// Waits a while for the destination's resizer, whichever it is, and says how far a copy's attributes class got.
pub async fn report_class(
    migration: &MigrationContext,
    reporter: &Reporter,
    destination: &Cluster,
    [claim, copy]: [ObjectRef; 2],
) -> Result<()> {
    let is_decided =
        |live: &Object| matches!(classes::outcome(live).status, ClassState::Applied | ClassState::Infeasible);
    let patience = migration.shared.config().timeouts.volume_change;
    if let Some(live) = destination.wait_until(&copy, patience, |live| live.is_none_or(is_decided)).await? {
        reporter.tell(RunEvent::Volume(claim, VolumeEvent::Class(classes::outcome(&live))));
    }
    Ok(())
}
