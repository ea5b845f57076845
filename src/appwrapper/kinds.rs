//! Resolves the kinds of items, and decides whether a wrapper may have them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::Mutex;

use crate::api::{Kind, Object};
use crate::cluster::{Catalog, Cluster};
use crate::config::AppWrappers;
use crate::plan::hold;
use crate::supervision::{Failure, Result};

/// These kinds give no new rights to somebody who may already run workloads in the namespace.
const ORDINARY: [&str; 12] = [
    "configmaps",
    "cronjobs.batch",
    "daemonsets.apps",
    "deployments.apps",
    "jobs.batch",
    "persistentvolumeclaims",
    "pods",
    "replicasets.apps",
    "replicationcontrollers",
    "secrets",
    "services",
    "statefulsets.apps",
];

pub struct Kinds {
    cluster: Cluster,
    /// By group, so that a broken one holds up no other.
    groups: RefCell<HashMap<String, Rc<Mutex<Catalog>>>>,
}

impl Kinds {
    pub fn new(cluster: &Cluster) -> Self {
        Self { cluster: cluster.clone(), groups: RefCell::default() }
    }

    /// Asks the server again whenever the kind is not among those known.
    pub async fn resolve(&self, object: &Object) -> Result<Kind> {
        let (id @ (group, name), api_version) = (hold::kind_of(object), object.text("/apiVersion"));
        let find = |catalog: &Catalog| {
            let served = catalog.find(id)?;
            Some((
                served.versions.iter().find(|kind| kind.api_version() == api_version)?.clone(),
                served.namespaced,
            ))
        };
        let catalog = self.groups.borrow_mut().entry(group.to_owned()).or_default().clone();
        let mut catalog = catalog.lock().await;
        if find(&catalog).is_none() {
            *catalog = self.cluster.discover(|other| other == group).await.map_err(Failure::transient)?;
        }
        match (find(&catalog), catalog.gaps.get(group)) {
            (Some((kind, true)), _) => Ok(kind),
            (Some((_, false)), _) => {
                Err(Failure::permanent("its kind is cluster-scoped, and only namespaced ones can be wrapped"))
            }
            (None, Some(cause)) => Err(Failure::transient(cause)),
            (None, None) => {
                self.groups.borrow_mut().remove(group);
                Err(Failure::permanent(format!(
                    "this cluster serves no {name} in {api_version}; correct it, or install its CRD"
                )))
            }
        }
    }
}

/// `creator` is the connection that will create the item.
pub async fn check_allowed(
    kind: &Kind,
    namespace: &str,
    creator: &Cluster,
    settings: &AppWrappers,
) -> Result<()> {
    let (resource, account) = (kind.resource(), &settings.service_account);
    let refusal = if kind.is(&Kind::APP_WRAPPER) {
        "a wrapper cannot be wrapped".to_owned()
    } else if account.is_empty() {
        if ORDINARY.contains(&&*resource) || settings.extra_kinds.contains(&resource) {
            return Ok(());
        }
        format!(
            "its kind may not be wrapped; an administrator can add {resource:?} to appwrappers.extra_kinds"
        )
    } else {
        if creator.may_create(&kind.group, &kind.plural, Some(namespace)).await? {
            return Ok(());
        }
        format!(
            "items are created as ServiceAccount {namespace}/{account}, which may not create {resource}; grant it that"
        )
    };
    Err(Failure::permanent(refusal))
}
