//! What admission has settled about one attempt at a Migration. It has no steps, and never changes.

use std::rc::Rc;
use std::sync::Arc;

use super::clusters::Clusters;
use super::migration::MigrationContext;
use crate::activation::Workloads;
use crate::api::{Check, ClusterPairSpec, Finding, MigrationSpec, names};
use crate::apply::{Applied, Order};
use crate::bridge::Image;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::migration::status::Reporter;
use crate::plan::{Item, Planner};
use crate::supervision::{Result, Share};

#[derive(Clone)]
pub struct RunContext {
    pub migration: Rc<MigrationContext>,
    pub planner: Rc<Planner>,
    pub clusters: Clusters,
    pub reporter: Reporter,
}

impl RunContext {
    pub fn downtime_limit(&self) -> std::time::Duration {
        self.migration.downtime_limit(self.spec())
    }

    /// The UID of the schedule that keeps its movers.
    pub fn keeper(&self) -> Option<String> {
        self.migration.schedule().filter(|_| self.spec().keep_movers && !self.spec().stops_the_source())
    }

    /// What its movers are labelled with.
    pub fn owner_of_movers(&self) -> String {
        self.keeper().unwrap_or_else(|| self.migration.uid.clone())
    }

    /// Changes with whatever would give it other movers.
    pub fn mover_settings(&self) -> String {
        let ClusterPairSpec { transport, direct, mover_image, mover_image_pull_secret, .. } =
            &self.clusters.remote.pair;
        let all = (&self.config().mover, transport, direct, mover_image, mover_image_pull_secret);
        names::digest(&[env!("CARGO_PKG_VERSION"), &format!("{all:?}")])
    }

    pub fn spec(&self) -> &MigrationSpec {
        &self.planner.spec
    }

    pub fn config(&self) -> Arc<Config> {
        self.clusters.settings.now()
    }

    /// The same, with requests that go ahead of other runs', for while an application is down.
    pub fn urgent(&self) -> Self {
        let applies = self.clusters.applies.clone().urgent();
        Self { clusters: Clusters { applies, ..self.clusters.clone() }, ..self.clone() }
    }

    /// The same, with the destination's namespaces for its source. Nothing is mapped a second time.
    pub fn mirrored(&self) -> Self {
        let (spec, clusters) = (self.spec(), &self.clusters);
        let spec = MigrationSpec {
            selectors: spec.selectors.clone(),
            exclude_selectors: spec.exclude_selectors.clone(),
            exclude_resource_types: spec.exclude_resource_types.clone(),
            include_resources: spec.include_resources,
            include_optional_resource_types: spec.include_optional_resource_types.clone(),
            include_network_policy_with_cidr: spec.include_network_policy_with_cidr,
            ignore_owner_references_check: spec.ignore_owner_references_check,
            bandwidth_limit: spec.bandwidth_limit.clone(),
            waive_ownership: spec.waive_ownership,
            point_in_time: Some(false),
            ..MigrationSpec::default()
        };
        let namespaces = self.planner.destination_namespaces().map(str::to_owned).collect();
        let planner =
            Planner { spec, namespaces, transformations: Default::default(), ..(*self.planner).clone() };
        let (source, served_by_source) =
            (clusters.remote.cluster.clone(), clusters.served_by_destination.clone());
        let clusters = Clusters { source, served_by_source, is_mirrored: true, ..clusters.clone() };
        Self { planner: planner.into(), clusters, ..self.clone() }
    }

    /// This run's share of `limits.volumes`.
    pub fn volume_permits(&self) -> Share {
        let Clusters { settings, remote, .. } = &self.clusters;
        settings.pools.volumes.share(&self.migration.uid).toward(remote.cluster.server())
    }

    /// The most bytes a second for a pass that keeps no application waiting.
    pub fn bandwidth(&self, config: &Config) -> Option<u64> {
        self.spec().bytes_per_second().into_iter().chain(config.limits.volume_bytes_per_second()).min()
    }

    /// At the source, and on the destination.
    pub fn relay_images(&self) -> [Image; 2] {
        let (mover, pair) = (&self.config().mover, &self.clusters.remote.pair);
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let own = Image { name: mover.image.clone(), pull_secrets: mover.image_pull_secrets.clone() };
        let theirs = Image {
            name: given(&pair.mover_image).unwrap_or(own.name.clone()),
            pull_secrets: given(&pair.mover_image_pull_secret)
                .map_or(own.pull_secrets.clone(), |name| vec![name]),
        };
        [own, theirs]
    }

    pub fn tunnel_warning(&self) -> Finding {
        let carrier = if self.migration.is_local() { "`drover tunnel`" } else { "the daemon and this pair" };
        let problem = format!(
            "they go through the tunnel, so they work only while both API servers and {carrier} do; keep those \
             running, or give the pair a direct path"
        );
        Finding::warning(Check::Bridge, "the bridges", problem)
    }

    /// The source's workloads, with no new discovery.
    pub fn workloads<'a>(&self, source: &'a Cluster) -> Workloads<'a> {
        Workloads::knowing(source, self.planner.registry.clone(), self.clusters.served_by_source.clone())
    }

    pub async fn apply(&self, item: impl Into<Arc<Item>>) -> Result<Applied> {
        let order = Order::new(item);
        self.clusters.applier(&self.planner, &order.item.target).apply(order).await
    }
}
