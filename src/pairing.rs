//! Turns a ClusterPair into a connection.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::api::{ClusterPairSpec, Kind, Object};
use crate::cluster::{Cluster, Kubeconfig, Trust};
use crate::config::Config;
use crate::plan::scope;
use crate::supervision::Failure;

pub struct Connection {
    pub cluster: Cluster,
    pub spec: ClusterPairSpec,
}

/// Contacts nobody. `patience` is how long to wait for the pair's Secret to exist.
pub async fn connect(
    source: &Cluster,
    config: &Config,
    pair: &Object,
    patience: Duration,
) -> Result<Connection, Failure> {
    let namespace = pair.namespace().unwrap_or_default();
    let connecting = async {
        let spec: ClusterPairSpec = pair.parse("spec")?;
        scope::check_fields::<ClusterPairSpec>(&spec.unknown)?;
        let kubeconfig = kubeconfig(source, namespace, &spec, patience).await?;
        let trust = if namespace == config.admin_namespace { Trust::Administrator } else { Trust::Tenant };
        let cluster = kubeconfig.connect("the destination", trust, config).await;
        Ok(Connection { cluster: cluster.map_err(Failure::permanent)?, spec })
    };
    let name = |failure: Failure| {
        failure.reword(|cause| format!("ClusterPair {namespace}/{}: {cause}", pair.name()))
    };
    connecting.await.map_err(name)
}

async fn kubeconfig(
    source: &Cluster,
    namespace: &str,
    spec: &ClusterPairSpec,
    patience: Duration,
) -> Result<Kubeconfig, Failure> {
    let has_inline = spec.config.get("clusters").is_some_and(|clusters| !clusters.is_null());
    let reference =
        match (spec.kubeconfig_secret_ref.as_ref().filter(|secret| !secret.name.is_empty()), has_inline) {
            (Some(reference), false) => reference,
            (None, true) => return Kubeconfig::from_pair(&spec.config).map_err(Failure::permanent),
            (Some(_), true) => {
                return Err(Failure::permanent(
                    "spec.config and spec.kubeconfigSecretRef are both set; keep one",
                ));
            }
            (None, false) => {
                return Err(Failure::permanent("it has no credentials; make it with `drover pair`"));
            }
        };
    let secret = Kind::SECRET.at(namespace, &reference.name);
    let Some(found) = source.once().wait_until(&secret, patience, |found| found.is_some()).await? else {
        return Err(Failure::permanent(format!(
            "{secret} does not exist; create it, or correct spec.kubeconfigSecretRef"
        )));
    };
    let key = reference.key();
    let Some(bytes) = found.at("/data")[key].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok())
    else {
        return Err(Failure::permanent(format!(
            "{secret} has no key {key:?}; correct spec.kubeconfigSecretRef.key"
        )));
    };
    Kubeconfig::from_file(&bytes).map_err(Failure::permanent)
}
