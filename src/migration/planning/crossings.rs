//! Which Services a cutover is to bridge, and what keeps it from bridging others.

use std::collections::{BTreeMap, HashMap};

use crate::api::{Check, Direction, Finding, Kind, Object, keys};
use crate::bridge::{End, labels_of, read_network, slices_of};
use crate::cluster::{Cluster, Query};
use crate::migration::context::RunContext;
use crate::plan::Inventory;
use crate::plan::application::Application;
use crate::plan::bridging::callees::{self, Callee};
use crate::plan::bridging::policies::Network;
use crate::plan::bridging::{Crossing, backends};
use crate::plan::diversion::{self, Diversion};
use crate::relay::Role;
use crate::supervision::Result;

#[derive(Default)]
pub struct Crossings {
    pub all: Vec<Crossing>,
    pub findings: Vec<Finding>,
    /// The source's, as far as the run may see.
    pub network: Network,
}

struct Reader<'a> {
    run: &'a RunContext,
    inventory: &'a Inventory,
    source: Cluster,
    /// By namespace and name, with their own selectors. Those that are bridged forward are taken out.
    services: BTreeMap<[String; 2], Object>,
    listings: HashMap<String, Vec<(Kind, Object)>>,
    found: Crossings,
}

pub async fn read_crossings(run: &RunContext, inventory: &Inventory) -> Result<Crossings> {
    if !run.spec().bridge {
        return Ok(Crossings::default());
    }
    let (source, only) =
        (run.clusters.source(), Some(run.migration.namespace()).filter(|_| !run.migration.is_admin()));
    let query = Query::of(&Kind::SERVICE, only).labelled(format!("!{}", keys::COMPONENT));
    let entry = |mut service: Object| {
        service.remove("/metadata/managedFields");
        diversion::restore(&mut service);
        Some(([service.namespace()?, service.name()].map(str::to_owned), service))
    };
    let services = source.list_as(&query, entry).await?.into_iter().collect();
    let found = Crossings { network: read_network(&source, only).await?, ..Crossings::default() };
    let mut reader = Reader { run, inventory, source, services, listings: HashMap::new(), found };
    reader.check_exclusions();
    for namespace in &run.planner.namespaces {
        reader.find_forward(namespace).await?;
    }
    reader.find_back().await?;
    Ok(reader.found)
}

impl Reader<'_> {
    fn check_exclusions(&mut self) {
        let is_unknown = |entry: &&String| self.services.keys().all(|key| key.join("/") != **entry);
        let problem =
            "spec.bridgeOptions.exclude names it, and it is no Service that this run may reach; correct that";
        let unknown = self.run.spec().bridge_options.exclude.iter().filter(is_unknown);
        self.found.findings.extend(
            unknown.map(|entry| Finding::warning(Check::Bridge, format!("Service {entry}"), problem)),
        );
    }

    async fn find_forward(&mut self, namespace: &str) -> Result<()> {
        let listing = self.listing(namespace).await?.to_vec();
        let application =
            Application::new(self.inventory.within(namespace), &listing, &self.run.planner.registry);
        let is_served_by_it = |[home, _]: &[String; 2], service: &mut Object| {
            home == namespace
                && (application.has(service)
                    || backends(service, &listing).iter().any(|one| application.has(one)))
        };
        for (_, service) in self.services.extract_if(.., is_served_by_it).collect::<Vec<_>>() {
            let (behind, moves) = (backends(&service, &listing), application.has(&service));
            let staying = behind.iter().find(|one| !application.has(one));
            let crossing = Crossing::new(Direction::Forward, service.clone(), &behind);
            // What has no pods at the source, such as an address outside the cluster, goes on as it was.
            if behind.is_empty() || self.is_excluded(&service) {
            } else if let Some(one) = staying {
                self.warn(&crossing, format!("it is not bridged, since {} stays and goes on serving it; move that too, if it should not", one.name()));
            } else if !moves {
                self.refuse(
                    &crossing,
                    "its pods move, and the run leaves it out, so there is nothing to lead to",
                );
            } else if crossing.is_operated() && self.run.spec().stop_operators.is_empty() {
                self.refuse(
                    &crossing,
                    "its operator would undo the bridge, unless spec.stopOperators names it",
                );
            } else {
                self.accept(crossing);
            }
        }
        Ok(())
    }

    async fn find_back(&mut self) -> Result<()> {
        for (key, callers) in self.find_callees() {
            let (service, [namespace, name]) = (self.services[&key].clone(), &key);
            let (mapped, destination) = (
                self.run.spec().destination_namespace(namespace),
                self.run.clusters.destination(Some(namespace)),
            );
            let live = destination.get_if_allowed(&Kind::SERVICE.at(mapped, name)).await?;
            let behind = backends(&service, self.listing(namespace).await?);
            let crossing = Crossing { callers, ..Crossing::new(Direction::Back, service.clone(), &behind) };
            match live {
                Some(live) => self.meet_namesake(crossing, &live).await?,
                None => self.accept(crossing),
            }
        }
        Ok(())
    }

    /// The Services that stay behind, each with the namespaces that name it, and where.
    fn find_callees(&mut self) -> BTreeMap<[String; 2], BTreeMap<String, String>> {
        let (mut wanted, run) = (BTreeMap::<_, BTreeMap<_, _>>::new(), self.run);
        for item in self.inventory.items.iter().chain(&self.inventory.rebuilt) {
            let Some(own) = item.source.namespace.as_deref() else { continue };
            let key = |one: &Callee| [one.namespace.as_deref().unwrap_or(own), &one.name].map(str::to_owned);
            let is_foreign = |one: &Callee| {
                one.is_certain
                    && !run.migration.may_reach(&key(one)[0])
                    && key(one) != ["default", "kubernetes"]
            };
            let is_wanted = |one: &Callee| self.services.contains_key(&key(one)) || is_foreign(one);
            for (callee, path) in callees::find(&item.source.kind, &run.planner.running_form(item), is_wanted)
            {
                if is_foreign(&callee) {
                    let problem = format!(
                        "{path} names a Service of another namespace, which a tenant cannot bridge; cut over from the admin namespace"
                    );
                    self.found.findings.push(Finding::warning(Check::Bridge, &item.source, problem));
                } else {
                    wanted
                        .entry(key(&callee))
                        .or_default()
                        .entry(own.to_owned())
                        .or_insert(format!("{} {path}", item.source));
                }
            }
        }
        for entry in &run.spec().bridge_options.include {
            let key = <[&str; 2]>::from(entry.split_once('/').unwrap_or_default()).map(str::to_owned);
            if self.services.contains_key(&key) {
                let callers = run
                    .planner
                    .namespaces
                    .iter()
                    .map(|one| (one.clone(), "spec.bridgeOptions.include".to_owned()));
                wanted.entry(key).or_default().extend(callers);
            } else if !self.found.all.iter().any(|one| one.reference().path() == *entry) {
                let problem = "spec.bridgeOptions.include names it, and it is no Service that stays behind and that this run may reach; correct that";
                self.found.findings.push(Finding::blocker(
                    Check::Bridge,
                    format!("Service {entry}"),
                    problem,
                ));
            }
        }
        wanted.retain(|key, _| !self.is_excluded(&self.services[key]));
        wanted
    }

    /// The destination has a Service of that name. Unless that leads back or is parked, callers will reach it.
    async fn meet_namesake(&mut self, crossing: Crossing, live: &Object) -> Result<()> {
        let (namespace, name) = (live.namespace().unwrap_or_default(), live.name());
        let destination = self.run.clusters.destination(Some(namespace));
        let is_a_copy = live.annotation(keys::SOURCE_CLUSTER) == Some(&self.run.planner.source_cluster);
        let leads_back = Diversion::of(live).is_some_and(|it| it.holds(live))
            && End::entrance(&destination, namespace, name)
                .await?
                .is_some_and(|end| end.record.direction == Direction::Back);
        let slices = destination.list_if_allowed(&slices_of(namespace, name)).await?;
        let is_served = slices.iter().any(|slice| !slice.items("/endpoints").is_empty())
            || !live.at("/spec/selector").is_object();
        let runs_at_source = crossing.pods.iter().any(|pod| !pod.uid().is_empty() && !pod.is_terminating());
        if is_a_copy && (leads_back || runs_at_source && !is_served && Diversion::of(live).is_none()) {
            self.accept(crossing);
            return Ok(());
        }
        let path = crossing.reference().path();
        let has_moved = End::entrance(&self.source, crossing.namespace(), name).await?.is_some();
        let is_the_clusters_own = crossing.namespace() == "kube-system" || path == "default/kubernetes";
        if has_moved || is_a_copy && is_served {
        } else if !is_served {
            self.refuse(&crossing, "callers would reach the destination's Service of that name, which has no pod and is in the bridge's way");
        } else if self.run.spec().bridge_options.include.contains(&path) {
            self.refuse(&crossing, "callers would reach the destination's own Service of that name, which is in the bridge's way");
        } else if !is_the_clusters_own {
            let evidence = crossing.callers.values().next().cloned().unwrap_or_default();
            self.warn(&crossing, format!(
                "{evidence} names it, and will reach the destination's own Service of that name instead; see that \
                 this is meant"
            ));
        }
        Ok(())
    }

    fn accept(&mut self, crossing: Crossing) {
        let entrance = labels_of(Role::Entrance, "", crossing.namespace(), crossing.service.name());
        match crossing.obstacle().or_else(|| self.found.network.obstacle(&crossing, &entrance)) {
            Some(obstacle) => self.refuse(&crossing, &obstacle),
            None => {
                crossing.cautions().into_iter().for_each(|caution| self.warn(&crossing, caution.to_owned()));
                self.found.all.push(crossing);
            }
        }
    }

    fn refuse(&mut self, crossing: &Crossing, cause: &str) {
        let called = crossing
            .callers
            .values()
            .next()
            .map(|evidence| format!("{evidence} names it, but "))
            .unwrap_or_default();
        let problem = format!(
            "{called}{cause}; mend that, or go without its bridge: --no-bridge {}",
            crossing.reference().path()
        );
        self.found.findings.push(Finding::blocker(Check::Bridge, crossing.reference(), problem));
    }

    fn warn(&mut self, crossing: &Crossing, problem: String) {
        self.found.findings.push(Finding::warning(Check::Bridge, crossing.reference(), problem));
    }

    fn is_excluded(&self, service: &Object) -> bool {
        self.run.spec().bridge_options.exclude.contains(&service.reference(&Kind::SERVICE).path())
    }

    async fn listing(&mut self, namespace: &str) -> Result<&[(Kind, Object)]> {
        if !self.listings.contains_key(namespace) {
            let listing = self.run.workloads(&self.source).within(namespace).list_all().await?;
            self.listings.insert(namespace.to_owned(), listing);
        }
        Ok(&self.listings[namespace])
    }
}
