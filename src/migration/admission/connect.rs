//! Reaching the destination of one run, with no more authority than its Migration has.

use crate::api::{ClusterPairSpec, Kind, MigrationSpec, Object, ObjectRef};
use crate::migration::context::{Destination, MigrationContext};
use crate::migration::status::Reporter;
use crate::pairing::Connection;
use crate::supervision::{Failure, Result};

pub async fn connect(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
) -> Result<Destination> {
    let (Connection { cluster, spec: pair }, admin) = match &migration.shared.local {
        Some(local) => {
            (local.destination.clone().ok_or_else(|| Failure::permanent("it was cancelled"))?, None)
        }
        None => connect_pairs(migration, reporter, spec).await?,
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
    Ok(Destination { cluster, pair, admin, identity })
}

/// Through `spec.clusterPair`, and through `spec.adminClusterPair` if there is one.
async fn connect_pairs(
    migration: &MigrationContext,
    reporter: &Reporter,
    spec: &MigrationSpec,
) -> Result<(Connection, Option<Connection>)> {
    let (pairing, config) = (&migration.shared.pairing, migration.shared.config());
    let pair =
        await_pair(migration, reporter, Kind::CLUSTER_PAIR.at(migration.namespace(), &spec.cluster_pair))
            .await?;
    let mut admin = None;
    if !spec.admin_cluster_pair.is_empty() {
        let reference = Kind::CLUSTER_PAIR.at(&config.admin_namespace, &spec.admin_cluster_pair);
        let admin_pair = await_pair(migration, reporter, reference).await?;
        check_grant(migration, spec, &admin_pair)?;
        admin = Some(pairing.connect(&admin_pair, config.timeouts.reference).await?);
    }
    Ok((pairing.connect(&pair, config.timeouts.reference).await?, admin))
}

async fn await_pair(migration: &MigrationContext, reporter: &Reporter, pair: ObjectRef) -> Result<Object> {
    let (source, patience) = (migration.shared.source.once(), migration.shared.config().timeouts.reference);
    let found = reporter.waiting_for(|| pair.to_string(), source.wait_for(&pair, patience)).await?;
    found.ok_or_else(|| Failure::permanent(format!("{pair} does not exist; make it with `drover pair`")))
}

fn check_grant(migration: &MigrationContext, spec: &MigrationSpec, admin_pair: &Object) -> Result<()> {
    let (own, name) = (migration.namespace(), admin_pair.name());
    if migration.is_admin() {
        return Ok(());
    }
    if !admin_pair.parse::<ClusterPairSpec>("spec")?.granted_namespaces.iter().any(|granted| granted == own) {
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
