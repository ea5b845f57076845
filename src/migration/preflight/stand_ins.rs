//! Asks the destination's own admission, scheduler and kubelets whether they would take the application's pods.
//!
//! Every replica has a [stand-in](stand_ins), and all are there at once, as the pods would be. Each CronJob is then
//! tried beside them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::Instant;

use super::context::Preflight;
use crate::api::{Check, Kind, Mark, Object, Owner, keys, names};
use crate::cluster::{Cluster, ClusterError, Dependents, Persist, Query, wording};
use crate::migration::context::RunContext;
use crate::migration::movers::Manifest;
use crate::plan::placement::Consumer;
use crate::plan::{Inventory, Item, pods, stand_ins};
use crate::supervision::{Cause, Failure, Result, spawn, try_each};

/// Their value of the label [`keys::TRANSFER`].
const STAND_IN: &str = "stand-in";
/// The events by which the Cluster Autoscaler and Karpenter say that they are adding a node for a pod.
const SCALE_UPS: [&str; 2] = ["TriggeredScaleUp", "Nominated"];

/// How long after one volume of a pod has failed to mount another may take to.
const MOUNTING: Duration = Duration::from_secs(2);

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
    /// `None` unless a DaemonSet needs them, and the pair may list them.
    nodes: Option<Vec<Object>>,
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
        let nodes = match workloads.iter().any(|(item, _)| is_a_daemon_set(item)) {
            true => Some(checks.clusters.destination(None).list_if_allowed(&Query::all(&Kind::NODE)).await?),
            false => None,
        };
        let (nodes, has_movers) = (nodes.filter(|nodes| !nodes.is_empty()), !movers.is_empty());
        let trial = Self { checks, destination, namespace, workloads, claims, owner, has_movers, nodes };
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

    fn stand_ins<'s>(&'s self, item: &'s Item, workload: &'s Object) -> impl Iterator<Item = Object> + 's {
        let nodes = self
            .nodes
            .as_ref()
            .filter(|_| is_a_daemon_set(item))
            .map(|all| stand_ins::nodes_of(workload, all));
        let ordinals = nodes
            .as_ref()
            .map_or_else(|| stand_ins::ordinals(&item.source.kind, workload), |all| 0..all.len() as u64);
        ordinals.map(move |ordinal| {
            let (run, mut workload) = (self.checks.run, workload.clone());
            nodes.iter().for_each(|all| workload.set("/spec/template/spec/nodeName", all[ordinal as usize]));
            let id = names::digest(&[&run.migration.uid, &item.source_uid, &ordinal.to_string()]);
            let place = Kind::POD.at(self.namespace, &format!("drover-stand-in-{id}"));
            let mut pod =
                stand_ins::stand_in(&workload, ordinal, &place.name, |claim| self.claims.contains(claim));
            pod.retain_keys("/metadata/annotations", |key| !keys::is_a_migrators(key));
            pod.set("/metadata/ownerReferences", self.owner.as_ref().map(|owner| json!([owner])));
            Manifest { run, pod: &place, transfer: STAND_IN, consumer: &Consumer::default() }
                .object(Kind::POD, pod.into())
        })
    }

    /// Stops at the first that is refused, which is a blocker. If a quota may be full only of movers, it is an error.
    async fn create(&self, item: &'a Item, workload: &Object) -> Result<Cast<'a>> {
        let mut cast = Cast::new();
        for pod in self.stand_ins(item, workload) {
            let plain = stand_ins::unprivileged(&pod);
            let created = match self.create_one(&plain).await? {
                Err(error) if error.is_verdict() && plain != pod => self.create_one(&pod).await?,
                created => created,
            };
            match created {
                Err(error) if error.is_passing() => {
                    return Err(error.into_write_failure().about(&item.source));
                }
                Err(error) if self.has_movers && error.refusal() == Some(Cause::QuotaExceeded) => {
                    return Err(error.into());
                }
                Err(error) => return self.checks.refused(item, "its pods", error).map(|()| cast),
                Ok(()) => drop(cast.insert(pod.name().to_owned(), item)),
            }
        }
        Ok(cast)
    }

    /// It carries on if the run is cancelled, so that the sweep cannot overtake it.
    async fn create_one(&self, pod: &Object) -> Result<Result<(), ClusterError>> {
        let (destination, pod) = (self.destination.clone(), pod.clone());
        let creation = async move {
            let mut created = destination.create(&Kind::POD, &pod, Persist::Yes).await;
            if created.as_ref().is_err_and(|error| error.refusal() == Some(Cause::QuotaExceeded)) {
                destination.await_quota(&Kind::POD, &pod).await;
                created = destination.create(&Kind::POD, &pod, Persist::Yes).await;
            }
            created.map(drop).or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })
        };
        spawn(self.checks.run.migration.creations.track_future(creation)).await.map_err(Failure::transient)
    }

    /// The kubelet mounts all of a pod's volumes at once, and says which it cannot.
    async fn failed_mount(&self, pod: &Object) -> Result<Option<(Check, String)>> {
        let tried: Vec<_> = stand_ins::tried_volumes(pod).collect();
        if tried.is_empty() {
            return Ok(None);
        }
        let about = |volumes: &[&str], events: &[Object]| {
            let mut words = events
                .iter()
                .filter(|event| event.text("/reason") == "FailedMount")
                .map(|event| event.text("/message"));
            words
                .find(|words| volumes.iter().any(|name| wording::is_about_volume(words, name)))
                .map(str::to_owned)
        };
        let query = Query::within(&Kind::EVENT, self.namespace).with_field("involvedObject.uid", pod.uid());
        let patience = self.checks.run.config().cutover.schedule_timeout;
        self.destination
            .wait_until_all(&query, patience, |events| about(&[stand_ins::BARRIER], events).is_some())
            .await?;
        let events = self
            .destination
            .wait_until_all(&query, MOUNTING, |events| about(&tried, events).is_some())
            .await?;
        let describe =
            |words| format!("its pod cannot mount a volume there: {words}; provide that, or transform it");
        Ok(about(&tried, &events).map(|words| (Check::Volume, describe(words))))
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
        let judge = async |(name, item): (&String, &&Item)| {
            let pod = pods
                .get(name.as_str())
                .ok_or_else(|| Failure::transient(format!("the stand-in {name} was deleted")))?;
            let fault =
                if let Some(misfit) = misfit(pod) { Some(misfit) } else { self.failed_mount(pod).await? };
            Ok::<_, Failure>((
                item.source.clone(),
                item.source_uid.clone(),
                pod.text("/spec/nodeName"),
                fault,
            ))
        };
        let verdicts: Vec<_> =
            stream::iter(cast).map(judge).buffered(config.limits.applies).try_collect().await?;
        for (source, uid, node, fault) in verdicts {
            placements.entry(uid.clone()).or_default().extend((!node.is_empty()).then(|| node.to_owned()));
            if let Some((check, problem)) = fault.filter(|_| named.insert(uid)) {
                self.checks.block(check, source, problem);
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

fn is_a_daemon_set(item: &Item) -> bool {
    item.source.kind.id() == ("apps", "DaemonSet")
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
        _ if !pod.items("/spec/schedulingGates").is_empty() => (
            Check::Scheduler,
            format!(
                "nothing there has lifted its pod's scheduling gate, {}",
                pod.text("/spec/schedulingGates/0/name")
            ),
            "install what does, or waive this check if that comes later",
        ),
        Some(words) => (
            Check::Capacity,
            format!("its pod cannot be scheduled there: {words}"),
            "transform it, add nodes, or waive this check if its priority will make room",
        ),
        None => (
            Check::Scheduler,
            format!("scheduler {} has not looked at its pod", pod.text("/spec/schedulerName")),
            "see that it runs there, or map it with spec.schedulerNameMapping",
        ),
    };
    Some((check, format!("{cause}; {remedy}")))
}
