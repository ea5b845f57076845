//! Reading a cluster's NetworkPolicies, and writing a bridge's.

use futures::future::try_join_all;

use super::end::End;
use crate::api::{Kind, Object, keys};
use crate::cluster::{Cluster, ClusterError, Query};
use crate::plan::bridging::policies::{Network, Policy};
use crate::supervision::{Cause, Failure};

/// Of one namespace, or of all.
pub async fn read_network(cluster: &Cluster, namespace: Option<&str>) -> Result<Network, ClusterError> {
    let policies = Query::of(&Kind::NETWORK_POLICY, namespace);
    let policies = cluster.list_if_allowed(&policies.labelled(format!("!{}", keys::BRIDGE))).await?;
    let namespaces = match namespace {
        Some(name) => Vec::from_iter(cluster.get_if_allowed(&Kind::NAMESPACE.named(name)).await?),
        None => cluster.list_if_allowed(&Query::all(&Kind::NAMESPACE)).await?,
    };
    let labels = |one: &Object| (one.name().to_owned(), one.at("/metadata/labels").clone());
    Ok(Network { namespaces: namespaces.iter().map(labels).collect(), policies })
}

impl End {
    /// `caller` is the moved namespace that they are for, if only for one.
    pub(super) async fn add_policies(
        &self,
        cluster: &Cluster,
        policies: Vec<Policy>,
        caller: Option<&str>,
    ) -> Result<(), Failure> {
        let add = async |policy| {
            let mut policy = self.policy(policy);
            caller.into_iter().for_each(|caller| policy.set_label(keys::BRIDGE_CALLER, caller));
            let is_a_callers = policy.namespace() != Some(&self.namespace);
            match cluster.create_if_absent(&Kind::NETWORK_POLICY, &policy).await {
                // The callers that it was for are going too.
                Err(error)
                    if is_a_callers
                        && (error.is_not_found() || error.refusal() == Some(Cause::NamespaceTerminating)) =>
                {
                    Ok(())
                }
                Err(error) if is_a_callers && error.is_verdict() => Err(Failure::permanent(format!(
                    "{error}; without it, an egress policy there would keep callers from the relays, so allow it, or \
                     leave this Service out with --no-bridge"
                ))),
                created => Ok(created.map(drop)?),
            }
        };
        try_join_all(policies.into_iter().map(add)).await.map(drop)
    }
}
