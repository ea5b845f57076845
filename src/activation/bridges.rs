//! A side that starts takes its Services back from their bridges.

use super::{BACKEND_PATIENCE, Workloads};
use crate::api::{Kind, Object, Record};
use crate::bridge::{End, Homecoming};
use crate::cluster::Cluster;
use crate::plan::diversion::Diversion;
use crate::supervision::Result;

impl Workloads<'_> {
    /// Comes before a start. Of a namespace that starts in part, it takes the Services whose pods do.
    pub async fn call_services_home(&self, starter: &Record) -> Result<Homecoming> {
        let is_whole = !starter.is_partial && starter.selectors.is_empty();
        let is_wanted = |_: &End, diversion: &Diversion, behind: &[&Object]| match diversion.is_placeholder {
            true => is_whole && diversion.is_operated,
            false => is_whole || !behind.is_empty(),
        };
        Homecoming::begin(self.cluster, self.namespace, self.as_they_will_run(), is_wanted).await
    }

    /// The same before a rollback, for what this cutover has bridged.
    pub async fn call_services_back(&self) -> Result<Homecoming> {
        let is_its_own =
            |entrance: &End, _: &Diversion, _: &[&Object]| Some(&*entrance.record.run) == self.cutover;
        Homecoming::begin(self.cluster, self.namespace, self.as_they_will_run(), is_its_own).await
    }

    /// Follows an activation's start.
    pub(super) async fn end_bridges(&self, homecoming: Homecoming, other: Option<&Cluster>) -> Result<()> {
        for entrance in homecoming.finish(self.cluster, BACKEND_PATIENCE).await? {
            let remove_exit = async {
                let exit = entrance.other(other?).await.ok()??;
                exit.remove(other?).await.ok()
            };
            if remove_exit.await.is_none() {
                let (service, namespace) = (&entrance.record.service, &entrance.record.other_side.namespace);
                self.warn(format!(
                    "Service {service} is no longer bridged; on the other side, run `drover unbridge {service} -n {namespace} --force`"
                ));
            }
        }
        Ok(())
    }

    async fn as_they_will_run(&self) -> Result<Vec<(Kind, Object)>> {
        let mut all = self.list_startable().await?;
        all.retain(|(kind, one)| self.is_waiting(kind, one) || self.is_on(kind, one));
        Ok(all)
    }
}
