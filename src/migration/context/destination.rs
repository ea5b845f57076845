//! One run's connections to its destination.

use crate::api::ClusterPairSpec;
use crate::cluster::{Cluster, ClusterError};
use crate::pairing::Connection;
use crate::supervision::Conflict;

pub struct Destination {
    pub cluster: Cluster,
    pub pair: ClusterPairSpec,
    /// The connection of `spec.adminClusterPair`.
    pub admin: Option<Connection>,
    /// Unknown to credentials that are confined to a namespace.
    pub identity: Option<String>,
}

/// A namespace of some destination.
pub struct Site {
    cluster: Option<String>,
    server: String,
    namespace: String,
}

impl Conflict for Site {
    /// Where either identity is unknown, only the address tells.
    fn conflicts_with(&self, other: &Self) -> bool {
        let identities = self.cluster.as_ref().zip(other.cluster.as_ref());
        self.namespace == other.namespace
            && identities.map_or(self.server == other.server, |(one, other)| one == other)
    }
}

impl Destination {
    pub fn site(&self, namespace: &str) -> Site {
        Site {
            cluster: self.identity.clone(),
            server: self.cluster.server().into(),
            namespace: namespace.into(),
        }
    }

    /// The connection for namespaces and other cluster-scoped objects.
    pub fn cluster_wide(&self) -> &Cluster {
        self.admin.as_ref().map_or(&self.cluster, |admin| &admin.cluster)
    }

    /// The spec of the pair behind `cluster_wide`.
    pub fn cluster_wide_pair(&self) -> &ClusterPairSpec {
        self.admin.as_ref().map_or(&self.pair, |admin| &admin.spec)
    }

    pub async fn outage(&self) -> ClusterError {
        tokio::select! {
            error = self.cluster.outage() => error,
            error = self.cluster_wide().outage(), if self.admin.is_some() => error,
        }
    }
}
