//! Keeps applications from starting on data that is not fit for it.

use std::collections::HashSet;

use crate::api::{CopyState, Kind, Object, keys};
use crate::cluster::Query;
use crate::migration::context::RunContext;
use crate::migration::usage::Usage;
use crate::plan::fitness::{self, Instants};
use crate::plan::{Inventory, Item, NeededClaims, Wave};
use crate::supervision::Result;

/// Takes out the namespaces that keep their last whole state, and holds back those that may not
/// be started, which it gives.
pub async fn withhold_unfit(run: &RunContext, inventory: &mut Inventory) -> Result<HashSet<String>> {
    let spec = run.spec();
    let (torn, mut unfit) = (run.reporter.status().await?.torn_claims(), HashSet::new());
    for namespace in &run.planner.namespaces {
        let is_within = |item: &Item| item.source.namespace.as_ref() == Some(namespace);
        if !spec.start_applications && !torn.iter().any(|claim| claim.namespace.as_ref() == Some(namespace)) {
            continue;
        }
        let mapped = spec.destination_namespace(namespace);
        let claims =
            run.clusters.destination(Some(mapped)).list(&Query::within(&Kind::CLAIM, mapped)).await?;
        let is_torn_in_this_run = |claim: &&Object| torn.contains(&Kind::CLAIM.at(namespace, claim.name()));
        if claims.iter().filter(is_torn_in_this_run).any(CopyState::is_whole) {
            inventory.skip_namespace(namespace, "left to go with the last whole state of the data");
            continue;
        }
        let items = inventory.items.iter().filter(|item| is_within(item) && item.wave == Wave::Workloads);
        let workloads: Vec<_> = items.map(|item| item.desired.unpack()).collect();
        let is_needed = |claim: &&Object| {
            is_torn_in_this_run(claim) || workloads.iter().any(|one| fitness::may_use(one, claim))
        };
        let instants = Instants::of(&claims);
        let flaw = claims.iter().filter(is_needed).find_map(fitness::flaw_as_it_stands);
        let flaw = flaw.or_else(|| instants.mixture(&workloads));
        if let Some(flaw) = flaw.filter(|_| !spec.force_start) {
            let reason = format!("{flaw}, or pass --force (spec.forceStart)");
            inventory.hold_back(&run.planner, is_within, &reason);
            let is_torn = |claim: &&Item| is_within(claim) && torn.contains(&claim.source);
            for claim in inventory.bound_claims().filter(is_torn).cloned().collect::<Vec<_>>() {
                withhold_unparkable_owners(run, inventory, &claim, &reason).await?;
            }
            unfit.insert(namespace.clone());
        }
        // Reattached claims arrive with the objects.
        for workload in workloads.iter().filter(|_| !spec.force_start && spec.includes_volumes()) {
            if let Some(lack) = NeededClaims::unmet(workload, &claims) {
                let uid = workload.annotation(keys::SOURCE_UID).unwrap_or_default();
                let reason = format!("{lack}, or pass --force (spec.forceStart)");
                inventory.hold_back(&run.planner, |item| item.source_uid == uid, &reason);
            }
        }
    }
    Ok(unfit)
}

/// An operator would mount the disk as soon as its resource arrived.
pub async fn withhold_unparkable_owners(
    run: &RunContext,
    inventory: &mut Inventory,
    claim: &Item,
    reason: &str,
) -> Result<()> {
    let name = claim.source.name.as_str();
    let usage = Usage::of(&run.clusters, claim.source.namespace(), &[name]).await?;
    let owners: Vec<_> =
        claim.owners.iter().map(|owner| owner.uid.clone()).chain(usage.owners_of_users(name)).collect();
    inventory.fail_where(|item| {
        let is_custom_owner = item.source.kind.group.contains('.') && owners.contains(&item.source_uid);
        let would_run =
            is_custom_owner && !item.is_held() && item.desired.unpack().annotation(keys::PARKED).is_none();
        would_run.then(|| format!("no ApplicationRegistration parks it, and {reason}"))
    });
    Ok(())
}
