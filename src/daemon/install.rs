//! Creates the CRDs that are missing and upgrades Drover's own. Anybody else's stay as they are.

use futures::future::try_join_all;
use tracing::info;

use crate::api::{Kind, Object, built_in_policies, built_in_registrations, crds, keys};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::supervision::{Failure, Result};

pub async fn definitions(cluster: &Cluster, config: &Config) -> Result<()> {
    let is_wanted = |crd: &&Object| {
        if crd.name() == Kind::APP_WRAPPER.resource() {
            config.appwrappers.enabled
        } else {
            config.migration.enabled
        }
    };
    try_join_all(crds().iter().filter(is_wanted).map(|crd| definition(cluster, crd))).await?;
    let built_in = [
        (config.migration.enabled, Kind::REGISTRATION, built_in_registrations()),
        (config.migration.enabled && config.standby.enabled, Kind::POLICY, built_in_policies()),
    ];
    for (_, kind, objects) in built_in.iter().filter(|(is_wanted, ..)| *is_wanted) {
        try_join_all(objects.iter().map(|object| cluster.create_if_absent(kind, object))).await?;
    }
    Ok(())
}

async fn definition(cluster: &Cluster, wanted: &Object) -> Result<()> {
    let upgrade = |live: &mut Object| {
        if live.label(keys::COMPONENT).is_some() {
            live.set("/spec/versions", wanted.at("/spec/versions").clone());
        } else {
            info!(crd = live.name(), "using a CRD that somebody else installed");
        }
        Ok::<_, Failure>(())
    };
    if cluster.modify(&wanted.reference(&Kind::CRD), upgrade).await?.is_none() {
        cluster.create_if_absent(&Kind::CRD, wanted).await?;
    }
    cluster.await_established(wanted.name()).await
}
