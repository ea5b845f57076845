//! An empty volume for a claim that keeps its data source.
//!
//! The field cannot be set later, and a provisioner would act on it. So another claim, without it, has the
//! volume made, and then gives way. Kubernetes' own volume populators do the same.

use serde_json::json;

use super::record::vanished;
use crate::api::{Kind, Object, keys, names};
use crate::cluster::Dependents;
use crate::migration::claim::Claim;
use crate::migration::movers::{Manifest, MoverPod, Movers};
use crate::plan::supply::DATA_SOURCES;
use crate::supervision::{Failure, Result};

/// Gives the name of a volume that only this claim can now be bound to.
pub async fn reserve(claim: &Claim, desired: &Object) -> Result<String> {
    let (run, target, destination) = (&claim.run, &claim.item.target, claim.destination());
    let name = format!("drover-blank-{}", names::digest(&[&run.migration.uid, &target.name]));
    let place = MoverPod::new(&run.migration, destination.clone(), target, name.clone());
    if destination.get(&Kind::CLAIM.at(target.namespace(), &name)).await?.is_none() {
        let manifest = Manifest { run, pod: &place.pod, transfer: "blank", consumer: &claim.successor };
        // Admission and the provisioner may go by its labels and annotations.
        let mut body =
            Object::from(json!({"metadata": desired.at("/metadata"), "spec": desired.at("/spec")}));
        body.retain_keys("/metadata", |section| matches!(section, "labels" | "annotations"));
        body.retain_keys("/metadata/annotations", |key| !keys::is_a_migrators(key));
        let mut blank = manifest.object(Kind::CLAIM, body.into());
        DATA_SOURCES.into_iter().for_each(|field| drop(blank.remove(field)));
        place.create(Kind::CLAIM, blank).await?;
    }
    // With its pod's other claims, so that they are in one zone.
    let mut together = vec![name.as_str()];
    for volume in claim.successor.spec()["volumes"].as_array().into_iter().flatten() {
        let Some(other) = volume["persistentVolumeClaim"]["claimName"].as_str() else { continue };
        together.extend(destination.get(&Kind::CLAIM.at(target.namespace(), other)).await?.map(|_| other));
    }
    let binder = Movers::start_binder(claim, name.clone(), "blank", &together).await?;
    let blank = binder.await_binding(&name, run.config().timeouts.mover_start).await?.ok_or_else(vanished)?;
    binder.clear().await?;

    // A tenant's pair could name any volume, and these may be an administrator's credentials.
    let hand_over = |volume: &mut Object| {
        if volume.text("/spec/claimRef/uid") == blank.uid()
            && volume.text("/spec/claimRef/namespace") == target.namespace()
        {
            volume.set("/spec/claimRef", json!({"namespace": target.namespace(), "name": target.name}));
        }
        Ok::<_, Failure>(())
    };
    let volume = Kind::VOLUME.named(blank.text("/spec/volumeName"));
    run.clusters.remote.cluster_wide().modify(&volume, hand_over).await?;
    destination.delete(&Kind::CLAIM, &blank, Dependents::Keep).await?;
    destination.await_quota(&Kind::CLAIM, desired).await;
    Ok(volume.name)
}
