//! The reattach driver, for storage that both clusters reach: no data moves, only the volume's
//! description. Either cluster could then delete the one disk, so both must retain it.

use std::collections::HashMap;
use std::rc::Rc;

use futures::{StreamExt, stream};
use serde_json::json;

use super::Driver;
use super::unfit::{withhold_unfit, withhold_unparkable_owners};
use crate::api::{Check, CopyState, Finding, Kind, Object, ObjectRef, RECLAIM_POLICY, keys};
use crate::apply::{Applied, Change, Order, claim_users};
use crate::cluster::{Cluster, Dependents};
use crate::migration::inventory::Inventory;
use crate::migration::ledger::Outcome;
use crate::migration::run::Run;
use crate::plan::safeguard::own_policy;
use crate::plan::{Item, Links, Step, pods};
use crate::supervision::Failure;

pub struct Reattach<'a>(pub &'a Run);

impl Driver for Reattach<'_> {
    async fn inspect(
        &self,
        inventory: &Inventory,
        _: impl Fn(&str) -> String,
    ) -> Result<Vec<Finding>, Failure> {
        let mut findings = Vec::new();
        for claim in inventory.bound_claims() {
            match self
                .shared_volume(claim, &Kind::VOLUME.named(claim.volume.as_deref().unwrap_or_default()))
                .await
            {
                Err(failure) if failure.is_transient() => return Err(failure),
                Err(failure) => findings.push(Finding::blocker(Check::Volume, &claim.source, failure)),
                Ok(_) => {}
            }
        }
        Ok(findings)
    }

    async fn start(&self) -> Result<Inventory, Failure> {
        self.0.read_between_rules().await
    }

    async fn rewrite(&self, inventory: &mut Inventory) -> Result<(), Failure> {
        let run = self.0;
        let claims: Vec<Item> = inventory.bound_claims().cloned().collect();
        let outcomes =
            stream::iter(&claims).map(|claim| self.reattach(claim)).buffered(run.config().limits.volumes);
        let mut failures = HashMap::new();
        for (claim, outcome) in claims.iter().zip(outcomes.collect::<Vec<_>>().await) {
            if let Err(failure) = outcome {
                failures.insert(&claim.source_uid, failure.to_string());
                run.hold_back_users(inventory, &claim.source, "could not be reattached");
            } else if !run.spec().force_start
                && let Some(pod) = claim_users(&run.here(), &claim.source).await?.first()
            {
                let pod = pod.name();
                let reason = format!(
                    "is still mounted at the source by pod {pod}; stop that and run `drover activate`, or set spec.forceStart"
                );
                run.hold_back_users(inventory, &claim.source, &reason);
                let reason = format!("claim {} {reason}", claim.source.name);
                withhold_unparkable_owners(run, inventory, claim, &reason).await?;
            }
        }
        inventory.fail_where(|item| failures.get(&item.source_uid).cloned());
        // Its workloads may use the copies that another run made.
        withhold_unfit(run, inventory).await.map(drop)
    }
}

impl Reattach<'_> {
    /// Readies the destination for the claim, which is then applied with the other objects.
    async fn reattach(&self, claim: &Item) -> Result<(), Failure> {
        let run = self.0;
        let reference = Kind::VOLUME.named(claim.volume.as_deref().unwrap_or_default());
        let volume = self.shared_volume(claim, &reference).await?;
        let item = Rc::new(run.planner.item(&Kind::VOLUME, volume.clone()).map_err(Failure::permanent)?);
        retain(&run.here(), &volume).await?;
        self.carry_class(&item).await?;
        self.make_way(claim).await?;
        let blame = |cause| format!("its volume, {}: {cause}", reference.name);
        match run
            .applier(&item.target)
            .apply(Order::new(item))
            .await
            .map_err(|failure| failure.reword(blame))?
        {
            Applied::Skipped(reason) => Err(Failure::permanent(blame(reason))),
            Applied::Present { change, note, .. } => {
                run.report_unplanned(
                    reference,
                    Outcome::Migrated {
                        unchanged: change == Change::Unchanged,
                        note,
                        transformed_by: String::new(),
                    },
                );
                Ok(())
            }
        }
    }

    async fn shared_volume(&self, claim: &Item, reference: &ObjectRef) -> Result<Object, Failure> {
        let volume = self.0.here().get(reference).await?;
        let Some(volume) = volume.filter(|volume| volume.text("/spec/claimRef/uid") == claim.source_uid)
        else {
            return Err(Failure::permanent(format!("{reference} is no longer bound to it; run again")));
        };
        if let Some(reason) = pods::node_local_reason(&volume) {
            return Err(Failure::permanent(format!(
                "its volume is {reason}, which the destination cannot reach; set spec.includeVolumes to copy the data"
            )));
        }
        if !self.0.destination.cluster_wide_pair().shared_storage {
            return Err(Failure::permanent(
                "its data was not copied; set spec.includeVolumes, or, if both clusters reach the same volumes, \
                 the pair's spec.sharedStorage",
            ));
        }
        if !self.0.there(None).may_create("", "persistentvolumes", None).await? {
            return Err(Failure::permanent(
                "the pair's credentials may not create PersistentVolumes; set spec.adminClusterPair, or copy the data",
            ));
        }
        Ok(volume)
    }

    /// Without its class, a claim cannot be resized.
    async fn carry_class(&self, volume: &Item) -> Result<(), Failure> {
        let (run, desired) = (self.0, volume.desired.unpack());
        let class = Kind::STORAGE_CLASS.named(desired.text("/spec/storageClassName"));
        if class.name.is_empty() || !run.subject.is_admin() {
            return Ok(());
        }
        if let Some(found) = run.here().get(&class).await? {
            let item = run.planner.item(&Kind::STORAGE_CLASS, found).map_err(Failure::permanent)?;
            run.applier(&class).apply(Order::new(Rc::new(item))).await?;
        }
        Ok(())
    }

    /// Removes a claim of ours that is bound to another volume, if that loses nothing.
    async fn make_way(&self, claim: &Item) -> Result<(), Failure> {
        let (run, target) = (self.0, &claim.target);
        let (there, cluster_wide) = (run.there(target.namespace.as_deref()), run.there(None));
        let Some(live) = there.get(target).await? else { return Ok(()) };
        let Step::Refuse(refusal) = run.planner.decide(claim, &Links::Unknown, Some(&live)) else {
            return Ok(());
        };
        let has_own_data = CopyState::is_a_copy(&live) || live.annotation(keys::STARTED).is_some();
        if !run.planner.is_ours(claim, &live) || (has_own_data && !run.planner.may_overwrite(target)) {
            return Err(Failure::permanent(refusal));
        }
        if let Some(pod) = claim_users(&there, target).await?.first() {
            let pod = pod.name();
            return Err(Failure::permanent(format!(
                "it must be replaced, but pod {pod} uses it on the destination; stop that"
            )));
        }
        let old = Kind::VOLUME.named(live.text("/spec/volumeName"));
        let old_volume = if old.name.is_empty() { None } else { cluster_wide.get(&old).await? };
        let old_volume = old_volume.filter(|volume| volume.text("/spec/claimRef/uid") == live.uid());
        if let Some(volume) = &old_volume {
            retain(&cluster_wide, volume).await?;
        }
        there.delete(&Kind::CLAIM, &live, Dependents::Keep).await?;
        let patience = run.config().timeouts.request;
        there.wait_until(target, patience, |claim| claim.is_none()).await?;
        if old_volume.is_some() {
            let is_free = |volume: &Object| volume.text("/status/phase") != "Bound";
            cluster_wide.wait_until(&old, patience, |volume| volume.is_none_or(is_free)).await?;
        }
        Ok(())
    }
}

/// Returns only once the server has confirmed it. A webhook could have changed it back.
async fn retain(cluster: &Cluster, volume: &Object) -> Result<(), Failure> {
    let policy = own_policy(volume);
    if policy == "Retain" {
        return Ok(());
    }
    let patch = json!({
        "metadata": {"uid": volume.uid(), "annotations": {keys::RECLAIM_POLICY: policy, keys::OWN_RECLAIM_POLICY: null}},
        "spec": {"persistentVolumeReclaimPolicy": "Retain"},
    });
    let reference = volume.reference(&Kind::VOLUME);
    match cluster.patch(&reference, &patch).await?.text(RECLAIM_POLICY) {
        "Retain" => Ok(()),
        _ => Err(Failure::permanent(format!(
            "{} would not make {reference} Retain; find out why",
            cluster.name()
        ))),
    }
}
