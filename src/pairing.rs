//! Turns a ClusterPair into a connection.
//!
//! Pairs with the same credentials share one: its sockets, what it has discovered, and its pace.
//! The credentials are read and vetted each time, so a rotated Secret takes effect at once.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::time::Instant;

use crate::api::{ClusterPairSpec, Kind, Object};
use crate::cluster::{Cluster, Kubeconfig, Trust};
use crate::config::Settings;
use crate::plan::scope;
use crate::supervision::{Failure, Result};

/// A pair that still exists is probed far more often.
const KEPT_UNUSED: Duration = Duration::from_secs(15 * 60);

#[derive(Clone)]
pub struct Connection {
    pub cluster: Cluster,
    pub spec: ClusterPairSpec,
}

#[derive(Clone)]
pub struct Pairing {
    source: Cluster,
    settings: Settings,
    /// By the fingerprint of their credentials, with their last use.
    open: Rc<RefCell<HashMap<blake3::Hash, (Cluster, Instant)>>>,
}

impl Pairing {
    pub fn new(source: &Cluster, settings: &Settings) -> Self {
        Self { source: source.clone(), settings: settings.clone(), open: Rc::default() }
    }

    /// Contacts nobody but the source. `patience` is how long to wait for the pair's Secret to exist.
    pub async fn connect(&self, pair: &Object, patience: Duration) -> Result<Connection> {
        let namespace = pair.namespace().unwrap_or_default();
        let connecting = async {
            let spec: ClusterPairSpec = pair.parse("spec")?;
            scope::check_fields::<ClusterPairSpec>(&spec.unknown)?;
            let kubeconfig = kubeconfig(&self.source, namespace, &spec, patience).await?;
            let trust = if namespace == self.settings.now().admin_namespace {
                Trust::Administrator
            } else {
                Trust::Tenant
            };
            Ok(Connection { cluster: self.share(kubeconfig, trust).await?, spec })
        };
        let name = |failure: Failure| {
            failure.reword(|cause| format!("ClusterPair {namespace}/{}: {cause}", pair.name()))
        };
        connecting.await.map_err(name)
    }

    async fn share(&self, kubeconfig: Kubeconfig, trust: Trust) -> Result<Cluster> {
        let vetted = kubeconfig.vet(trust, &self.settings.now().pairs).map_err(Failure::permanent)?;
        let fingerprint = vetted.fingerprint();
        self.open
            .borrow_mut()
            .retain(|_, (cluster, used)| used.elapsed() < KEPT_UNUSED && !cluster.has_expired());
        let known = self.open.borrow().get(&fingerprint).map(|(cluster, _)| cluster.clone());
        let cluster = match known {
            Some(cluster) => cluster,
            None => vetted.connect(&self.settings).await.map_err(Failure::permanent)?,
        };
        let mut open = self.open.borrow_mut();
        // Another caller may have connected meanwhile.
        let cluster = open.remove(&fingerprint).map_or(cluster, |(first, _)| first);
        open.insert(fingerprint, (cluster.clone(), Instant::now()));
        let servers: HashSet<_> = open.values().map(|(cluster, _)| cluster.server()).collect();
        self.settings.pools.leave_room(servers.len() > 1);
        Ok(cluster)
    }
}

async fn kubeconfig(
    source: &Cluster,
    namespace: &str,
    spec: &ClusterPairSpec,
    patience: Duration,
) -> Result<Kubeconfig> {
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
    let Some(found) = source.once().wait_for(&secret, patience).await? else {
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
