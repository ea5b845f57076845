//! The two clusters of a run, within its share of `limits.applies`.

use std::rc::Rc;

use super::destination::Destination;
use crate::api::ObjectRef;
use crate::apply::Applier;
use crate::cluster::{Catalog, Cluster};
use crate::config::Settings;
use crate::plan::Planner;
use crate::supervision::Share;

#[derive(Clone)]
pub struct Clusters {
    pub source: Cluster,
    pub remote: Rc<Destination>,
    pub served_by_source: Rc<Catalog>,
    pub served_by_destination: Rc<Catalog>,
    pub settings: Settings,
    pub applies: Share,
    /// `source` is the destination itself.
    pub is_mirrored: bool,
}

impl Clusters {
    pub fn source(&self) -> Cluster {
        self.source.limited(self.applies.clone())
    }

    /// With the credentials for objects of this namespace, or of none.
    pub fn destination(&self, namespace: Option<&str>) -> Cluster {
        let cluster = if namespace.is_some() { &self.remote.cluster } else { self.remote.cluster_wide() };
        cluster.limited(self.destination_applies())
    }

    pub fn destination_of(&self, target: &ObjectRef) -> Cluster {
        self.destination(target.namespace.as_deref())
    }

    pub fn applier(&self, planner: &Rc<Planner>, target: &ObjectRef) -> Applier {
        Applier {
            cluster: self.destination_of(target),
            judge: planner.clone(),
            permits: self.destination_applies(),
            policy: self.settings.retries.clone(),
        }
    }

    /// How many requests are worth having ready at once.
    pub fn parallelism(&self) -> usize {
        self.settings.now().limits.applies
    }

    /// Reads of the source do not count as the destination's, or a stalled one would hold them up too.
    fn destination_applies(&self) -> Share {
        self.applies.clone().toward(self.remote.cluster.server())
    }
}
