//! Activation looks for ApplicationRegistrations on the destination, so those in use are taken along.

use std::collections::BTreeSet;

use serde_json::json;

use crate::api::{Kind, Object, crds, keys};
use crate::migration::context::Clusters;
use crate::migration::status::{Outcome, Reporter};
use crate::plan::{Inventory, Planner};
use crate::supervision::{Failure, Result};

pub async fn register(clusters: &Clusters, planner: &Planner, reporter: &Reporter, inventory: &Inventory) {
    let kinds: BTreeSet<&Kind> = inventory.items.iter().map(|item| &item.source.kind).collect();
    let mut used: Vec<&Object> =
        kinds.iter().filter_map(|kind| planner.registry.registration(kind)).collect();
    used.dedup_by_key(|registration| registration.name());
    for registration in used {
        if let Err(failure) = create_registration(clusters, registration).await {
            let reason = format!("activation needs it on the destination: {failure}");
            reporter.unplanned(registration.reference(&Kind::REGISTRATION), Outcome::Failed(reason));
        }
    }
}

async fn create_registration(clusters: &Clusters, registration: &Object) -> Result<()> {
    let (destination, reference) = (clusters.destination(None), registration.reference(&Kind::REGISTRATION));
    match destination.get(&reference).await {
        Ok(None) => {}
        // A tenant can neither see nor make one. `drover activate` knows the built-in ones.
        Err(error) if error.is_forbidden() => return Ok(()),
        found => return Ok(found.map(drop)?),
    }
    for crd in crds().iter().filter(|crd| crd.name() == Kind::REGISTRATION.resource()) {
        // One that an earlier release put there would refuse the newer fields.
        let upgrade = |live: &mut Object| {
            if live.label(keys::COMPONENT).is_some() {
                live.set("/spec/versions", crd.at("/spec/versions").clone());
            }
            Ok::<_, Failure>(())
        };
        if destination.modify(&crd.reference(&Kind::CRD), upgrade).await?.is_none() {
            destination.create_if_absent(&Kind::CRD, crd).await?;
        }
        destination.await_established(crd.name()).await?;
    }
    let copy = Object::new(&reference, json!({"resources": registration.at("/resources")}));
    destination.create_if_absent(&Kind::REGISTRATION, &copy).await?;
    Ok(())
}
