//! Asks the destination's own admission, scheduler and kubelets whether they would take the application's pods.
//!
//! Every replica has a [stand-in](stand_ins), and all are there at once, as the pods would be. Each CronJob is then
//! tried beside them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use futures::future::try_join_all;
use serde_json::json;
use tokio::time::Instant;

use super::context::Preflight;
use crate::api::{Check, Kind, Mark, Object, Owner, keys, names};
use crate::cluster::{Cluster, Dependents, Persist, Query};
use crate::migration::context::RunContext;
use crate::migration::movers::Manifest;
use crate::plan::placement::Consumer;
use crate::plan::{Inventory, Item, pods, stand_ins};
use crate::supervision::{Cause, Failure, Result, spawn, try_each};

/// Their value of the label [`keys::TRANSFER`].
const STAND_IN: &str = "stand-in";
/// The events by which the Cluster Autoscaler and Karpenter say that they are adding a node for a pod.
const SCALE_UPS: [&str; 2] = ["TriggeredScaleUp", "Nominated"];

/// The nodes that each workload's pods were given, by its UID at the source.
pub type Placements = HashMap<String, BTreeSet<String>>;

/// Those of one namespace of the destination.
struct Trial<'a> {
    checks: &'a Preflight<'a>,
    destination: Cluster,
    namespace: &'a str,
    workloads: Vec<(&'a Item, Object)>,
    /// Those that a stand-in may have.
    claims: HashSet<String>,
    /// A controller would adopt a pod that has its labels and no controller, and then delete it.
    owner: Option<Owner>,
    has_movers: bool,
}

/// Workloads, by the names of their stand-ins.
type Cast<'a> = BTreeMap<String, &'a Item>;

/// The objects must have been applied, and the claims created. A blocker is an error.
pub async fn place_stand_ins(run: &RunContext, inventory: &Inventory) -> Result<Placements> {
    let checks = Preflight::new(run, inventory);
    let trials =
        try_join_all(run.planner.destination_namespaces().map(|name| Trial::begin(&checks, name))).await?;
    let trials: Vec<_> = trials.into_iter().flatten().collect();
    // A pod may need the company of another namespace's, so none leaves until all have been placed.
    let placed = try_join_all(trials.iter().map(Trial::place_all)).await?;
    try_join_all(trials.iter().map(|trial| trial.clear(|_| true))).await?;
    drop(trials);
    checks.verdict().map(|()| placed.into_iter().flatten().collect())
}

impl<'a> Trial<'a> {
    /// `None` if nothing is to start there.
    async fn begin(checks: &'a Preflight<'a>, namespace: &'a str) -> Result<Option<Self>> {
        let will_start = |(item, workload): &(&Item, Object)| {
            item.target.namespace() == namespace
                && !stand_ins::ordinals(&item.source.kind, workload).is_empty()
                && item.desired.unpack().annotation(keys::CUTOVER).is_some()
        };
        let workloads: Vec<_> = checks.all_workloads().filter(will_start).collect();
        if workloads.is_empty() {
            return Ok(None);
        }
        let destination = checks.clusters.destination(Some(namespace));
        let movers = Query::within(&Kind::POD, namespace).labelled(format!(
            "{},{}!={STAND_IN}",
            keys::MOVER,
            keys::TRANSFER
        ));
        let (claims, mark) = (Query::within(&Kind::CLAIM, namespace), Mark::place(namespace));
        let (movers, claims, mark) =
            tokio::try_join!(destination.list(&movers), destination.list(&claims), destination.get(&mark))?;
        let is_taken = |claim: &Object| {
            claim.items("/spec/accessModes").contains(&"ReadWriteOncePod".into())
                && movers.iter().any(|mover| pods::uses_claim(mover, claim.name()))
        };
        // A disk that both clusters reach must not be attached here while the source has it.
        let usable = claims.iter().filter(|claim| checks.spec.includes_volumes() && !is_taken(claim));
        let claims = usable.map(|claim| claim.name().to_owned()).collect();
        let owner = mark.map(|mark| Owner {
            api_version: Kind::CONFIG_MAP.api_version(),
            kind: Kind::CONFIG_MAP.to_string(),
            name: mark.name().to_owned(),
            uid: mark.uid().to_owned(),
            controller: Some(true),
            block_owner_deletion: None,
        });
        let trial =
            Self { checks, destination, namespace, workloads, claims, owner, has_movers: !movers.is_empty() };
        trial.clear(|_| true).await.map(|()| Some(trial))
    }

    async fn place_all(&self) -> Result<Placements> {
        let (periodic, steady): (Vec<_>, Vec<_>) =
            self.workloads.iter().partition(|(item, _)| item.source.kind.is(&Kind::CRON_JOB));
        let mut cast = Cast::new();
        for (item, workload) in steady {
            cast.extend(self.create(item, workload).await?);
        }
        let mut placements = self.await_nodes(&cast).await?;
        for (item, workload) in periodic {
            let cast = self.create(item, workload).await?;
            placements.extend(self.await_nodes(&cast).await?);
            self.clear(|pod| cast.contains_key(pod.name())).await?;
        }
        Ok(placements)
    }

    fn stand_in(&self, item: &Item, workload: &Object, ordinal: u64) -> Object {
        let run = self.checks.run;
        let id = names::digest(&[&run.migration.uid, &item.source_uid, &ordinal.to_string()]);
        let place = Kind::POD.at(self.namespace, &format!("drover-stand-in-{id}"));
        let mut pod =
            stand_ins::stand_in(workload, ordinal, &place.name, |claim| self.claims.contains(claim));
        pod.retain_keys("/metadata/annotations", |key| !keys::is_a_migrators(key));
        pod.set("/metadata/ownerReferences", self.owner.as_ref().map(|owner| json!([owner])));
        Manifest { run, pod: &place, transfer: STAND_IN, consumer: &Consumer::default() }
            .object(Kind::POD, pod.into())
    }

    /// Stops at the first that is refused, which is a blocker unless it is for what movers are using.
    async fn create(&self, item: &'a Item, workload: &Object) -> Result<Cast<'a>> {
        let mut cast = Cast::new();
        for ordinal in stand_ins::ordinals(&item.source.kind, workload) {
            let pod = self.stand_in(item, workload, ordinal);
            let (destination, name) = (self.destination.clone(), pod.name().to_owned());
            // It carries on if the run is cancelled, so that the sweep cannot overtake it.
            let creation = async move { destination.create(&Kind::POD, &pod, Persist::Yes).await };
            let creation = spawn(self.checks.run.migration.creations.track_future(creation));
            match creation.await.map_err(Failure::transient)? {
                Err(error) if error.is_passing() => {
                    return Err(error.into_write_failure().about(&item.source));
                }
                Err(error) if self.has_movers && error.refusal() == Some(Cause::QuotaExceeded) => break,
                Err(error) if !error.is_conflict() => {
                    return self.checks.refused(item, "its pods", error).map(|()| cast);
                }
                _ => drop(cast.insert(name, item)),
            }
        }
        Ok(cast)
    }

    async fn await_nodes(&self, cast: &Cast<'_>) -> Result<Placements> {
        let (config, query) = (self.checks.run.config(), self.query());
        let deadline = Instant::now() + config.timeouts.mover_start;
        let is_awaited = |pod: &&Object| cast.contains_key(pod.name()) && !is_decided(pod);
        let pods = loop {
            let are_decided = |pods: &[Object]| !pods.iter().any(|pod| is_awaited(&pod));
            let pods =
                self.destination.wait_until_all(&query, config.cutover.schedule_timeout, are_decided).await?;
            let hopes = try_join_all(pods.iter().filter(is_awaited).map(|pod| self.has_hope(pod))).await?;
            if !hopes.contains(&true) || Instant::now() >= deadline {
                break pods;
            }
        };
        let (mut placements, mut named) = (Placements::new(), HashSet::new());
        let pods: HashMap<_, _> = pods.iter().map(|pod| (pod.name(), pod)).collect();
        for (name, Item { source, source_uid, .. }) in cast {
            let deleted = || Failure::transient(format!("the stand-in {name} was deleted"));
            let pod = pods.get(name.as_str()).ok_or_else(deleted)?;
            match misfit(pod) {
                None => placements
                    .entry(source_uid.clone())
                    .or_default()
                    .extend([pod.text("/spec/nodeName").to_owned()]),
                Some((check, problem)) if named.insert(source_uid) => {
                    self.checks.block(check, source, problem)
                }
                Some(_) => {}
            }
        }
        Ok(placements)
    }

    /// Whether a node, a volume or room is being made for it.
    async fn has_hope(&self, pod: &Object) -> Result<bool> {
        if ["/spec/nodeName", "/status/nominatedNodeName"].iter().any(|field| !pod.text(field).is_empty()) {
            return Ok(true);
        }
        let events = Query::within(&Kind::EVENT, self.namespace).with_field("involvedObject.uid", pod.uid());
        let claims = Query::within(&Kind::CLAIM, self.namespace);
        let (events, claims) =
            tokio::try_join!(self.destination.list_if_allowed(&events), self.destination.list(&claims))?;
        let is_being_provisioned = |claim: &Object| {
            pods::uses_claim(pod, claim.name())
                && claim.text("/status/phase") == "Pending"
                && claim.annotation("volume.kubernetes.io/storage-provisioner").is_some()
        };
        Ok(events.iter().any(|event| SCALE_UPS.contains(&event.text("/reason")))
            || claims.iter().any(is_being_provisioned))
    }

    async fn clear(&self, is_done: impl Fn(&Object) -> bool) -> Result<()> {
        let (query, config) = (self.query(), self.checks.run.config());
        let mut pods = self.destination.list(&query).await?;
        pods.retain(&is_done);
        let delete = |pod| self.destination.delete(&Kind::POD, pod, Dependents::Delete);
        try_each(&pods, config.limits.applies, delete).await?;
        if !pods.is_empty() {
            let have_gone = |pods: &[Object]| !pods.iter().any(&is_done);
            self.destination.wait_until_all(&query, config.timeouts.request, have_gone).await?;
        }
        Ok(())
    }

    fn query(&self) -> Query {
        let run = &self.checks.run.migration.uid;
        Query::within(&Kind::POD, self.namespace).labelled(format!(
            "{}={run},{}={STAND_IN}",
            keys::RUN,
            keys::TRANSFER
        ))
    }
}

/// Whether a kubelet has answered.
fn is_decided(pod: &Object) -> bool {
    pod.text("/status/phase") == "Failed" || !pod.items("/status/containerStatuses").is_empty()
}

fn misfit(pod: &Object) -> Option<(Check, String)> {
    let (node, unscheduled) = (pod.text("/spec/nodeName"), pod.condition("PodScheduled")["message"].as_str());
    let (check, cause, remedy) = match unscheduled {
        _ if pod.text("/status/phase") == "Failed" => (
            Check::Capacity,
            format!("node {node} refuses its pod: {}", pod.text("/status/message")),
            "transform it, or change the node",
        ),
        _ if is_decided(pod) => return None,
        _ if !node.is_empty() => {
            (Check::Capacity, format!("node {node} has not taken its pod"), "see that the node is well")
        }
        Some(words) => (
            Check::Capacity,
            format!("its pod cannot be scheduled there: {words}"),
            "transform it, or add nodes",
        ),
        None => (
            Check::Scheduler,
            format!("scheduler {} has not looked at its pod", pod.text("/spec/schedulerName")),
            "see that it runs there, or map it with spec.schedulerNameMapping",
        ),
    };
    Some((check, format!("{cause}; {remedy}")))
}
