//! Reaching the destination of one run, with no more authority than its Migration has.

use super::actor::Reporter;
use super::lifecycle::Subject;
use crate::api::{ClusterPairSpec, Kind, MigrationSpec, Object, ObjectRef};
use crate::cluster::{Cluster, ClusterError};
use crate::pairing::Connection;
use crate::supervision::{Conflict, Failure};

pub struct Destination {
    pub cluster: Cluster,
    pub pair: ClusterPairSpec,
    /// The connection of `spec.adminClusterPair`.
    admin: Option<Connection>,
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
    pub async fn reach(
        subject: &Subject,
        reporter: &Reporter,
        spec: &MigrationSpec,
    ) -> Result<Self, Failure> {
        let (Connection { cluster, spec: pair }, admin) = match &subject.shared.local {
            Some(local) => {
                (local.destination.clone().ok_or_else(|| Failure::permanent("it was cancelled"))?, None)
            }
            None => connect(subject, reporter, spec).await?,
        };
        reporter.waiting_for(|| "the destination to answer".to_owned(), cluster.ping()).await?;
        let mut identity = cluster.once().identity().await?;
        if let Some(admin) = &admin {
            admin.cluster.ping().await?;
            let admins = admin.cluster.once().identity().await?;
            if identity.is_some() && admins.is_some() && identity != admins {
                return Err(Failure::permanent(
                    "spec.clusterPair and spec.adminClusterPair lead to different clusters",
                ));
            }
            identity = identity.or(admins);
        }
        Ok(Self { cluster, pair, admin, identity })
    }

    pub fn site(&self, namespace: &str) -> Site {
        Site {
            cluster: self.identity.clone(),
            server: self.cluster.server().to_owned(),
            namespace: namespace.to_owned(),
        }
    }

    /// The connection for namespaces and other cluster-scoped objects.
    pub fn cluster_wide(&self) -> &Cluster {
        self.admin.as_ref().map_or(&self.cluster, |admin| &admin.cluster)
    }

    /// The pair whose word counts for what `cluster_wide` writes.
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

/// Through `spec.clusterPair`, and through `spec.adminClusterPair` if there is one.
async fn connect(
    subject: &Subject,
    reporter: &Reporter,
    spec: &MigrationSpec,
) -> Result<(Connection, Option<Connection>), Failure> {
    let (pairing, config) = (&subject.shared.pairing, subject.shared.config());
    let pair =
        await_pair(subject, reporter, Kind::CLUSTER_PAIR.at(subject.namespace(), &spec.cluster_pair)).await?;
    let mut admin = None;
    if !spec.admin_cluster_pair.is_empty() {
        let reference = Kind::CLUSTER_PAIR.at(&config.admin_namespace, &spec.admin_cluster_pair);
        let admin_pair = await_pair(subject, reporter, reference).await?;
        check_grant(subject, spec, &admin_pair)?;
        admin = Some(pairing.connect(&admin_pair, config.timeouts.reference).await?);
    }
    Ok((pairing.connect(&pair, config.timeouts.reference).await?, admin))
}

async fn await_pair(subject: &Subject, reporter: &Reporter, pair: ObjectRef) -> Result<Object, Failure> {
    let (source, patience) = (subject.shared.source.once(), subject.shared.config().timeouts.reference);
    let found = reporter
        .waiting_for(|| pair.to_string(), source.wait_until(&pair, patience, |found| found.is_some()));
    found
        .await?
        .ok_or_else(|| Failure::permanent(format!("{pair} does not exist; make it with `drover pair`")))
}

fn check_grant(subject: &Subject, spec: &MigrationSpec, admin_pair: &Object) -> Result<(), Failure> {
    let (own, name) = (subject.namespace(), admin_pair.name());
    if subject.is_admin() {
        return Ok(());
    }
    if !admin_pair.items("/spec/grantedNamespaces").iter().any(|granted| granted == own) {
        return Err(Failure::permanent(format!(
            "spec.adminClusterPair: {name} is not granted to {own}; \
             an administrator can add {own} to its spec.grantedNamespaces"
        )));
    }
    if spec.destination_namespace(own) != own {
        return Err(Failure::permanent(
            "spec.adminClusterPair is granted for this namespace's own name only; remove spec.namespaceMapping",
        ));
    }
    Ok(())
}
