//! The cluster-scoped objects that a namespace's objects cannot do without.

use std::collections::BTreeSet;

use serde_json::Value;

use super::park::WORKLOADS;
use super::pods::pod_spec;
use super::translate::subject_namespace;
use super::{Item, Planner, Wave, hold, select};
use crate::api::{Kind, Object, ObjectRef};

const BUILT_IN_PRIORITIES: [&str; 4] =
    ["system-cluster-critical", "system-node-critical", "k8s-cluster-critical", "openshift-user-critical"];

/// Categories too wide to say that two CRDs belong together.
pub const WIDE_CATEGORIES: [&str; 3] = ["all", "olm", "coreoperators"];

/// The PriorityClasses and ClusterRoles that these items name.
pub fn named_by(items: &[Item]) -> BTreeSet<ObjectRef> {
    let named = |item: &Item| {
        let object = matches!(item.wave, Wave::Grants | Wave::Workloads).then(|| item.desired.unpack())?;
        let object = hold::peek(&object).unwrap_or(object);
        if object.text("/roleRef/kind") == "ClusterRole" {
            return Some(Kind::CLUSTER_ROLE.named(object.text("/roleRef/name")));
        }
        let class = pod_spec(&object)["priorityClassName"].as_str();
        Some(
            Kind::PRIORITY_CLASS
                .named(class.filter(|name| !name.is_empty() && !BUILT_IN_PRIORITIES.contains(name))?),
        )
    };
    items.iter().filter_map(named).collect()
}

/// The Services, as namespace and name, that a webhook configuration calls.
pub fn webhook_backends(configuration: &Object) -> BTreeSet<(&str, &str)> {
    let services = configuration.items("/webhooks").iter().map(|webhook| &webhook["clientConfig"]["service"]);
    services.filter_map(|service| Some((service["namespace"].as_str()?, service["name"].as_str()?))).collect()
}

/// Whether a webhook with no backend would refuse what parks or starts an application.
pub fn guards_a_restart(hook: &Value) -> bool {
    let rules = hook["rules"].as_array().into_iter().flatten();
    let mut resources =
        rules.filter_map(|rule| rule["resources"].as_array()).flatten().filter_map(Value::as_str);
    hook["failurePolicy"] != "Ignore"
        && resources.any(|name| {
            ["*", "*/*", "pods", "configmaps"].contains(&name)
                || WORKLOADS.iter().any(|kind| kind.plural == name)
        })
}

/// Whether a cluster-scoped object is the application's, and not the cluster's own.
pub fn is_portable(kind: &Kind, object: &Object) -> bool {
    select::verdict(kind, object, &Default::default()) == select::Verdict::Move
}

impl Planner {
    /// The part of a ClusterRoleBinding or webhook configuration that concerns this run, if any.
    pub fn concerning(&self, kind: &Kind, mut object: Object) -> Option<Object> {
        let is_migrated = |namespace: &str| self.namespaces.contains(namespace);
        let concerns = if kind.is_webhook() {
            webhook_backends(&object).iter().any(|(namespace, _)| is_migrated(namespace))
        } else {
            object.retain_items("/subjects", |subject| subject_namespace(subject).is_some_and(is_migrated));
            !object.items("/subjects").is_empty()
        };
        concerns.then_some(object)
    }
}
