//! The bridges of one attempt at a cutover, up to its stop.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

use super::clearing::abandon;
use crate::api::{Direction, Kind, NetworkPath, Transport, keys, names};
use crate::bridge::{self, Bridge, End, NoLink, OtherSide, Site};
use crate::cluster::{Cluster, Severity};
use crate::migration::context::RunContext;
use crate::migration::objects;
use crate::migration::planning::Crossings;
use crate::migration::status::{PreflightEvent, RunEvent};
use crate::plan::bridging::{Crossing, is_headless};
use crate::relay::Calls;
use crate::supervision::faults::die_if_asked;
use crate::supervision::{Failure, Result};

const AT_ONCE: usize = 8;
/// For the source's controllers to follow a selector.
const ENDPOINTS: Duration = Duration::from_secs(60);
/// For its nodes to follow the endpoints.
const UPTAKE: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct Bridges {
    /// Changes with anything that the relays were built from.
    digest: String,
    /// At the source: of Services that have an address, and of headless ones.
    addressed: Vec<End>,
    headless: Vec<End>,
}

impl Bridges {
    /// Builds them afresh, unless they are as they should be.
    pub async fn build(&mut self, run: &RunContext, crossings: &Crossings) -> Result<()> {
        let digest = digest(crossings);
        if !run.spec().bridge || digest == self.digest {
            return Ok(());
        }
        *self = Self { digest, ..Self::default() };
        abandon(&run.migration, run.spec(), Some(&run.clusters.remote.cluster)).await?;
        prepare_callees_namespaces(run, crossings).await?;
        let (mut path, mut entrances) = (None, Vec::new());
        // One at a time, until one has shown which way they all must go.
        let mut rest = crossings.all.iter();
        while path.is_none()
            && let Some(crossing) = rest.next()
        {
            entrances.push(build_one(run, crossings, crossing, &mut path).await?);
        }
        let built =
            stream::iter(rest).map(async |crossing| build_one(run, crossings, crossing, &mut { path }).await);
        entrances.extend(built.buffered(AT_ONCE).try_collect::<Vec<_>>().await?);
        for (crossing, entrance) in
            crossings.all.iter().zip(entrances).filter(|(one, _)| one.direction == Direction::Forward)
        {
            if is_headless(&crossing.service) { &mut self.headless } else { &mut self.addressed }
                .push(entrance);
        }
        run.reporter.tell(RunEvent::Delayed(None));
        die_if_asked("bridged");
        let message = format!("{} Services are bridged; see `drover get bridges -A`", crossings.all.len());
        run.migration.publish(Severity::Normal, "Bridged", &message).await;
        Ok(())
    }

    /// Leads each Service that has an address through its relays, to the same pods. Returns once the nodes know.
    pub async fn divert(&self, run: &RunContext) -> Result<()> {
        if self.addressed.is_empty() {
            return Ok(());
        }
        let source = &run.clusters.source();
        unstoppably(run, &self.addressed).await?;
        let confirm = async |entrance: &End| {
            let problem = if entrance.await_diversion(source, ENDPOINTS).await? {
                let behind = entrance.await_uptake(source, UPTAKE).await?;
                behind.map(|problem| format!("on every node yet: {problem}; see to the nodes' kube-proxy"))
            } else {
                Some("in its endpoints; pause whatever puts its selector back".to_owned())
            };
            problem.map_or(Ok(()), |problem| {
                Err(Failure::permanent(format!("{} does not have its relays {problem}", entrance.service())))
            })
        };
        let began = Instant::now();
        try_join_all(self.addressed.iter().map(confirm)).await?;
        // Nodes with no relay cannot be asked. Where some are slow, others may be slower.
        tokio::time::sleep(run.config().bridge.settle.max(began.elapsed())).await;
        Ok(())
    }

    /// As [`Step::HoldCalls`](crate::handover::Step).
    pub async fn hold(&self, run: &RunContext) -> Result<()> {
        let source = &run.clusters.source();
        let hold = async |entrance: &End| {
            let held = entrance.order(source, Calls::Hold, |calls| calls == Calls::Local).await?;
            held.ok_or_else(|| {
                Failure::transient(format!("the bridge of {} has been removed", entrance.service()))
            })
        };
        try_join_all(self.addressed.iter().chain(&self.headless).map(hold)).await.map(drop)
    }

    /// Follows the stop, since until then pods find each other by these.
    pub async fn divert_headless(&self, run: &RunContext) -> Result<()> {
        unstoppably(run, &self.headless).await
    }
}

/// Carries on if the run is cancelled, so that a rollback cannot overtake it.
async fn unstoppably(run: &RunContext, entrances: &[End]) -> Result<()> {
    let (source, entrances) = (run.clusters.source().briefly(), entrances.to_vec());
    let work = async move { try_join_all(entrances.iter().map(|one| one.divert(&source))).await.map(drop) };
    Ok(crate::supervision::spawn(run.migration.creations.track_future(work))
        .await
        .map_err(Failure::transient)??)
}

/// Sets `path`, if it was not known and this shows it. Gives the entrance.
async fn build_one(
    run: &RunContext,
    crossings: &Crossings,
    crossing: &Crossing,
    path: &mut Option<NetworkPath>,
) -> Result<End> {
    let (source, destination) = (run.clusters.source(), run.clusters.destination(Some(crossing.namespace())));
    let (transport, [image, far_image], config) =
        (run.clusters.remote.pair.transport, run.relay_images(), run.config());
    let mapped = |namespace| run.spec().destination_namespace(namespace);
    let (namespace, last_seen) = (crossing.namespace(), run.migration.last_seen());
    let toward_destination = OtherSide {
        namespace: mapped(namespace).to_owned(),
        pair: (!run.migration.is_local())
            .then(|| [run.migration.namespace(), &run.spec().cluster_pair].map(str::to_owned)),
        context: last_seen.annotation(keys::DESTINATION_CONTEXT).map(str::to_owned),
    };
    let toward_source = OtherSide { namespace: namespace.to_owned(), ..OtherSide::default() };
    let new_id = || names::digest(&[&run.migration.new_token(), &crossing.reference().path()]);
    let mut bridge = Bridge {
        id: new_id(),
        run: &run.migration.uid,
        crossing,
        source: Site { cluster: &source, namespace, image: &image, other_side: toward_destination },
        destination: Site {
            cluster: &destination,
            namespace: mapped(namespace),
            image: &far_image,
            other_side: toward_source,
        },
        source_cluster: &run.planner.source_cluster,
        network: &crossings.network,
        callers: crossing.callers.keys().map(|caller| mapped(caller)).collect(),
        path: path.unwrap_or(if transport == Transport::Tunnel {
            NetworkPath::Tunnel
        } else {
            NetworkPath::Direct
        }),
        direct: &run.clusters.remote.pair.direct,
        hold: run.downtime_limit(),
        config: &config,
        on_delay: &|cause| run.reporter.tell(RunEvent::Delayed(Some(cause))),
    };
    let work = async {
        let mut built = bridge.build().await?;
        if built.is_err() && path.is_none() && transport == Transport::Auto {
            remove_both_ends(&bridge.id, [(&source, namespace), (&destination, mapped(namespace))]).await?;
            run.reporter.tell(RunEvent::Preflight(PreflightEvent::Finding(run.tunnel_warning())));
            run.migration.warn("Tunnelled", &run.tunnel_warning().to_string()).await;
            (bridge.id, bridge.path) = (new_id(), NetworkPath::Tunnel);
            built = bridge.build().await?;
        }
        let entrance = built.map_err(|NoLink(problem)| {
            let remedy = match bridge.path {
                NetworkPath::Direct => "open the pair's direct path, or set its transport to Tunnel",
                NetworkPath::Tunnel if run.migration.is_local() => "start `drover tunnel` first",
                NetworkPath::Tunnel => "see that the pair may forward ports",
            };
            Failure::permanent(format!("its relays cannot reach each other: {problem}; {remedy}"))
        })?;
        for caller in crossing.callers.keys() {
            bridge::admit_caller(
                &entrance,
                &destination,
                (crossing, &crossings.network),
                [caller, mapped(caller)],
                &run.migration.uid,
            )
            .await?;
        }
        let is_needless = crossing.direction == Direction::Back && !bridge.lead_in(&entrance).await?;
        if is_needless {
            remove_both_ends(&bridge.id, [(&destination, mapped(namespace)), (&source, namespace)]).await?;
        }
        *path = path.or((entrance.record.id == bridge.id).then_some(bridge.path));
        Ok(entrance)
    };
    work.await
        .map_err(|failure: Failure| failure.about(format!("{} cannot be bridged", crossing.reference())))
}

async fn remove_both_ends(id: &str, sides: [(&Cluster, &str); 2]) -> Result<()> {
    for (cluster, namespace) in sides {
        for end in End::within(cluster, namespace).await?.iter().filter(|end| end.record.id == id) {
            end.remove(cluster).await?;
        }
    }
    Ok(())
}

/// Each is made as its own run would make it, so that one finds nothing in its way.
async fn prepare_callees_namespaces(run: &RunContext, crossings: &Crossings) -> Result<()> {
    let names: BTreeSet<_> = crossings.all.iter().map(Crossing::namespace).collect();
    for name in names.into_iter().filter(|name| !run.planner.namespaces.contains(*name)) {
        if objects::lacks_namespace(&run.clusters, name).await? {
            let namespace = run.clusters.source().get(&Kind::NAMESPACE.named(name)).await?;
            objects::prepare_namespaces(&run.clusters, &run.planner, namespace.as_slice()).await?;
        }
    }
    Ok(())
}

fn digest(Crossings { all, network, .. }: &Crossings) -> String {
    let is_near =
        |policy: &&crate::api::Object| all.iter().any(|one| policy.namespace() == Some(one.namespace()));
    let policies = network.policies.iter().filter(is_near).map(|policy| policy.at("/spec").to_string());
    let crossings = all.iter().map(|one| {
        format!(
            "{} {} {:?}",
            one.reference(),
            one.selector(),
            (one.ports(), one.hostnames(), one.nodes(), one.callers.keys())
        )
    });
    names::digest(&[&crossings.chain(policies).collect::<String>()])
}
