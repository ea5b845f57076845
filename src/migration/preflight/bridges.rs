//! Whether the Services can be bridged.

use std::collections::BTreeSet;

use super::context::{Preflight, check_for};
use crate::api::{Check, Finding, Kind, PlannedBridge, Transport};
use crate::bridge::sample_pod;
use crate::cluster::Cluster;
use crate::migration::planning::read_crossings;
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::supervision::Result;

const MADE: [Kind; 6] = [
    Kind::CONFIG_MAP,
    Kind::DEPLOYMENT,
    Kind::DISRUPTION_BUDGET,
    Kind::NETWORK_POLICY,
    Kind::SECRET,
    Kind::SERVICE,
];

pub async fn check_bridges(checks: &Preflight<'_>) -> Result<()> {
    let (run, crossings) = (checks.run, read_crossings(checks.run, checks.inventory).await?);
    crossings.findings.into_iter().for_each(|finding| checks.report(finding));
    if crossings.all.is_empty() {
        return Ok(());
    }
    let planned = crossings.all.iter().map(|one| PlannedBridge {
        service: one.reference().path(),
        direction: one.direction,
        evidence: one.callers.values().next().cloned().unwrap_or_default(),
    });
    run.reporter.tell(RunEvent::Preflight(PreflightEvent::Bridges(planned.collect())));
    if run.clusters.remote.pair.transport == Transport::Tunnel {
        checks.report(run.tunnel_warning());
    }
    if !run.migration.is_admin() {
        let problem = "a tenant's run cannot see other namespaces, and an egress policy there that names this one's pods \
                       would keep its callers from the relays; have it allow this whole namespace";
        checks.report(Finding::unchecked(Check::Bridge, "the callers' policies", problem));
    }
    let [at_source, on_destination] = run.relay_images();
    for namespace in crossings.all.iter().map(|one| one.namespace()).collect::<BTreeSet<_>>() {
        let (mapped, config) = (run.spec().destination_namespace(namespace), run.config());
        try_relays(checks, &run.clusters.source(), sample_pod(namespace, &config, &at_source)).await?;
        try_relays(
            checks,
            &run.clusters.destination(Some(mapped)),
            sample_pod(mapped, &config, &on_destination),
        )
        .await?;
    }
    Ok(())
}

async fn try_relays(checks: &Preflight<'_>, cluster: &Cluster, pod: crate::api::Object) -> Result<()> {
    let namespace = pod.namespace().unwrap_or_default();
    let what = format!("the relays of {namespace} on {}", cluster.name());
    for kind in &MADE {
        if !cluster.may_create(&kind.group, &kind.plural, Some(namespace)).await? {
            checks.block(
                Check::Rights,
                what,
                format!("Drover may not create {} there; grant that", kind.resource()),
            );
            return Ok(());
        }
    }
    match cluster.once().dry_run_creation(&Kind::POD, &pod).await {
        // The namespace, or its account, is yet to be made.
        Err(error)
            if error.is_not_found()
                || cluster.get(&Kind::SERVICE_ACCOUNT.at(namespace, "default")).await?.is_none() => {}
        Err(error) if error.is_verdict() => {
            checks.block(
                check_for(error.refusal()),
                what,
                format!("{error}; allow them, or change the [bridge] settings"),
            );
        }
        tried => tried?,
    }
    Ok(())
}
