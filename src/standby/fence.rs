//! Parking a source that has been failed over.

use futures::future::join_all;
use serde_json::json;

use crate::activation::{Workloads, mark_side, read_side};
use crate::api::{Active, ActiveSide, Kind, MigrationSpec, Object, ObjectRef};
use crate::cluster::{Cluster, Persist, Query};
use crate::plan::application::Application;
use crate::supervision::Result;

pub struct Fence<'a> {
    pub source: &'a Cluster,
    pub schedule: &'a ObjectRef,
    pub spec: &'a MigrationSpec,
    /// Only then may it touch a webhook configuration.
    pub is_admin: bool,
    pub namespace: &'a str,
    /// The UID of the Action.
    pub failover: &'a str,
}

impl Fence<'_> {
    /// Says whether it had anything to do. Once [finished](Self::finish) it never has, so that
    /// it cannot park what a failback has started again.
    pub async fn raise(&self) -> Result<bool> {
        let mark = read_side(self.source, self.namespace).await?;
        if mark.failover == self.failover {
            return Ok(false);
        }
        if mark.why_stale().is_none() {
            let mapped = self.spec.destination_namespace(self.namespace);
            let other = format!("namespace {mapped} of pair {}", self.spec.cluster_pair);
            let data = ActiveSide::decision(Active::Elsewhere, &other, self.schedule, &self.spec.selectors);
            mark_side(self.source, self.namespace, data).await?;
        }
        let workloads = Workloads::discover(self.source).await?.for_cutover(self.namespace, self.failover);
        let workloads = workloads.sparing_webhooks(!self.is_admin);
        let listing = workloads.list_all().await?;
        let claims = self.source.list(&Query::within(&Kind::CLAIM, self.namespace)).await?;
        let running = workloads.running(&listing, &Application::chosen_by(self.spec, &claims, &listing));
        workloads.safeguard(&running, Persist::Yes).await?;
        // A workload that cannot be parked must not keep the others running.
        let mut outcomes = Vec::new();
        for one_kind in running.chunk_by(|one, other| one.0 == other.0) {
            let stop = async |one: &&(Kind, Object)| workloads.stop(&[one]).await;
            outcomes.extend(join_all(one_kind.iter().map(stop)).await);
        }
        outcomes.into_iter().collect::<Result<(), _>>().map(|()| true)
    }

    /// What it parked, and no failback has brought a newer state of.
    pub async fn still_parked(&self) -> Result<Vec<ObjectRef>> {
        Workloads::discover(self.source).await?.for_cutover(self.namespace, self.failover).chosen().await
    }

    pub async fn finish(&self) -> Result<()> {
        mark_side(self.source, self.namespace, json!({"failover": self.failover})).await
    }
}
