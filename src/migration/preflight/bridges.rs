//! Whether the Services can be bridged.

use std::collections::BTreeSet;

use serde_json::json;

use super::context::{Preflight, check_for};
use crate::api::{Check, Direction, Finding, Kind, Listener, Object, PlannedBridge, Transport};
use crate::bridge::{sample_pod, sample_service};
use crate::cluster::Cluster;
use crate::migration::planning::read_crossings;
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::plan::bridging::{Crossing, is_headless};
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
    let ([at_source, on_destination], pair) = (run.relay_images(), &run.clusters.remote.pair);
    for namespace in crossings.all.iter().map(|one| one.namespace()).collect::<BTreeSet<_>>() {
        let mapped = run.spec().destination_namespace(namespace);
        // Each with the bridges whose entrances are there.
        let sides = [
            (run.clusters.source(), namespace, &at_source, Listener::Source, Direction::Forward),
            (
                run.clusters.destination(Some(mapped)),
                mapped,
                &on_destination,
                Listener::Destination,
                Direction::Back,
            ),
        ];
        for (cluster, home, image, side, entered) in sides {
            let has_a_twin = |one: &Crossing| {
                one.namespace() == namespace && one.direction == entered && !is_headless(&one.service)
            };
            let service_type = if pair.transport != Transport::Tunnel && pair.direct.listener == side {
                Some(json!(pair.direct.service_type))
            } else {
                crossings.all.iter().any(has_a_twin).then(|| json!("ClusterIP"))
            };
            let service = service_type.map(|it| (Kind::SERVICE, sample_service(home, it)));
            let samples = [(Kind::POD, sample_pod(home, &run.config(), image))].into_iter().chain(service);
            try_relays(checks, &cluster, home, samples.collect()).await?;
        }
    }
    Ok(())
}

async fn try_relays(
    checks: &Preflight<'_>,
    cluster: &Cluster,
    namespace: &str,
    samples: Vec<(Kind, Object)>,
) -> Result<()> {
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
    for (kind, sample) in samples {
        match cluster.once().dry_run_creation(&kind, &sample).await {
            // The namespace, or its account, is yet to be made.
            Err(error)
                if error.is_not_found()
                    || cluster.get(&Kind::SERVICE_ACCOUNT.at(namespace, "default")).await?.is_none() => {}
            Err(error) if error.is_verdict() => {
                let other_way = if kind.is(&Kind::POD) { "the [bridge] settings" } else { "the pair's path" };
                checks.block(
                    check_for(error.refusal()),
                    &what,
                    format!("{error}; allow them, or change {other_way}"),
                );
            }
            tried => tried?,
        }
    }
    Ok(())
}
