//! Carries the bridges that have no direct path, each through the pair that it was built by.

use std::rc::Rc;
use std::time::Duration;

use super::context::Shared;
use crate::api::{Kind, Object, names};
use crate::bridge::{self, End};
use crate::controller::{Reconciler, Updates};
use crate::supervision::{Failure, Result};

pub struct Tunnels(pub Rc<Shared>);

impl Reconciler for Tunnels {
    fn needs_reconciling(&self, record: &Object) -> bool {
        End::of(record.clone()).is_some_and(|end| end.record.other_side.pair.is_some())
    }

    async fn reconcile(self: Rc<Self>, mut updates: Updates) {
        let Some(end) = End::of(updates.borrow().clone()) else { return };
        let supervisor = self.0.supervisor("tunnel", end.service().path());
        tokio::select! {
            _ = supervisor.sustain(async || self.carry(&end).await.map_err(Failure::transient)) => {}
            _gone = updates.wait_for(|_| false) => {}
            () = self.0.stopping.cancelled() => {}
        }
    }
}

impl Tunnels {
    async fn carry(&self, end: &End) -> Result<()> {
        let Shared { source, pairing, .. } = &*self.0;
        let is_open_to_it = |[home, name]: &&[String; 2]| {
            (*home == end.namespace || self.0.is_admin(home)) && names::is_subdomain(name)
        };
        let [home, name] = end
            .record
            .other_side
            .pair
            .as_ref()
            .filter(is_open_to_it)
            .ok_or_else(|| Failure::permanent("its pair is another tenant's"))?;
        let reference = Kind::CLUSTER_PAIR.at(home, name);
        let pair = source
            .get(&reference)
            .await?
            .ok_or_else(|| Failure::permanent(format!("{reference} has gone; make it again")))?;
        bridge::carry(end, source, &pairing.connect(&pair, Duration::ZERO).await?.cluster).await
    }
}
