//! Kinds of object, and where an API server serves them.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

const ADMISSION: &str = "admissionregistration.k8s.io";
const SNAPSHOTS: &str = "snapshot.storage.k8s.io";
const STORK: &str = "stork.libopenstorage.org";
const RBAC: &str = "rbac.authorization.k8s.io";

/// Small, and cloned without allocating: a run holds two for each of its objects.
#[derive(Clone)]
pub enum Kind {
    Known(&'static KindNames),
    Discovered(Arc<KindNames>),
}

#[derive(Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct KindNames {
    pub group: Cow<'static, str>,
    pub version: Cow<'static, str>,
    pub name: Cow<'static, str>,
    pub plural: Cow<'static, str>,
}

/// A constant kind, from its group, version, name and plural.
macro_rules! kind {
    ($group:expr, $version:expr, $name:expr, $plural:expr) => {
        $crate::api::Kind::Known(const { &$crate::api::KindNames::new($group, $version, $name, $plural) })
    };
}
pub(crate) use kind;

/// The kinds that Drover itself works with. All others come from discovery.
impl Kind {
    pub const ACCESS_REVIEW: Self =
        kind!("authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
    pub const ACTION: Self = kind!(STORK, "v1alpha1", "Action", "actions");
    pub const APP_WRAPPER: Self = kind!("workload.codeflare.dev", "v1beta1", "AppWrapper", "appwrappers");
    pub const ATTRIBUTES_CLASS: Self =
        kind!("storage.k8s.io", "v1", "VolumeAttributesClass", "volumeattributesclasses");
    pub const CLAIM: Self = kind!("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub const CLUSTER_PAIR: Self = kind!(STORK, "v1alpha1", "ClusterPair", "clusterpairs");
    pub const CLUSTER_ROLE_BINDING: Self = kind!(RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings");
    pub const CLUSTER_ROLE: Self = kind!(RBAC, "v1", "ClusterRole", "clusterroles");
    pub const CONFIG_MAP: Self = kind!("", "v1", "ConfigMap", "configmaps");
    pub const CRD: Self =
        kind!("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
    pub const CRON_JOB: Self = kind!("batch", "v1", "CronJob", "cronjobs");
    pub const DEPLOYMENT: Self = kind!("apps", "v1", "Deployment", "deployments");
    pub const DISRUPTION_BUDGET: Self = kind!("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
    pub const DOMAINS: Self = kind!(STORK, "v1alpha1", "ClusterDomainsStatus", "clusterdomainsstatuses");
    pub const DOMAIN_UPDATE: Self = kind!(STORK, "v1alpha1", "ClusterDomainUpdate", "clusterdomainupdates");
    pub const ENDPOINT_SLICE: Self = kind!("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");
    pub const EVENT: Self = kind!("", "v1", "Event", "events");
    pub const INGRESS_CLASS: Self = kind!("networking.k8s.io", "v1", "IngressClass", "ingressclasses");
    pub const JOB: Self = kind!("batch", "v1", "Job", "jobs");
    pub const LEASE: Self = kind!("coordination.k8s.io", "v1", "Lease", "leases");
    pub const LIMIT_RANGE: Self = kind!("", "v1", "LimitRange", "limitranges");
    pub const MIGRATION: Self = kind!(STORK, "v1alpha1", "Migration", "migrations");
    pub const NAMESPACE: Self = kind!("", "v1", "Namespace", "namespaces");
    pub const NAMESPACED_POLICY: Self =
        kind!(STORK, "v1alpha1", "NamespacedSchedulePolicy", "namespacedschedulepolicies");
    pub const NETWORK_POLICY: Self = kind!("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies");
    pub const NODE: Self = kind!("", "v1", "Node", "nodes");
    pub const PLAN: Self = kind!("drover.io", "v1alpha1", "MigrationPlan", "migrationplans");
    pub const POD: Self = kind!("", "v1", "Pod", "pods");
    pub const POLICY: Self = kind!(STORK, "v1alpha1", "SchedulePolicy", "schedulepolicies");
    pub const PRIORITY_CLASS: Self = kind!("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses");
    pub const QUOTA: Self = kind!("", "v1", "ResourceQuota", "resourcequotas");
    pub const REGISTRATION: Self =
        kind!(STORK, "v1alpha1", "ApplicationRegistration", "applicationregistrations");
    pub const RULE: Self = kind!(STORK, "v1alpha1", "Rule", "rules");
    pub const ROLE: Self = kind!(RBAC, "v1", "Role", "roles");
    pub const ROLE_BINDING: Self = kind!(RBAC, "v1", "RoleBinding", "rolebindings");
    pub const RUNTIME_CLASS: Self = kind!("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses");
    pub const SCHEDULE: Self = kind!(STORK, "v1alpha1", "MigrationSchedule", "migrationschedules");
    pub const SECRET: Self = kind!("", "v1", "Secret", "secrets");
    pub const SERVICE: Self = kind!("", "v1", "Service", "services");
    pub const SERVICE_ACCOUNT: Self = kind!("", "v1", "ServiceAccount", "serviceaccounts");
    pub const SNAPSHOT: Self = kind!(SNAPSHOTS, "v1", "VolumeSnapshot", "volumesnapshots");
    pub const SNAPSHOT_CLASS: Self = kind!(SNAPSHOTS, "v1", "VolumeSnapshotClass", "volumesnapshotclasses");
    pub const STATEFUL_SET: Self = kind!("apps", "v1", "StatefulSet", "statefulsets");
    pub const STORAGE_CLASS: Self = kind!("storage.k8s.io", "v1", "StorageClass", "storageclasses");
    pub const TRANSFORMATION: Self =
        kind!(STORK, "v1alpha1", "ResourceTransformation", "resourcetransformations");
    pub const VOLUME: Self = kind!("", "v1", "PersistentVolume", "persistentvolumes");
    pub const WEBHOOKS: [Self; 2] = [
        kind!(ADMISSION, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
        kind!(ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"),
    ];
}

impl KindNames {
    pub const fn new(
        group: &'static str,
        version: &'static str,
        name: &'static str,
        plural: &'static str,
    ) -> Self {
        Self {
            group: Cow::Borrowed(group),
            version: Cow::Borrowed(version),
            name: Cow::Borrowed(name),
            plural: Cow::Borrowed(plural),
        }
    }
}

impl Kind {
    pub fn discovered(group: &str, version: &str, name: &str, plural: &str) -> Self {
        let [group, version, name, plural] =
            [group, version, name, plural].map(|text| text.to_owned().into());
        Self::Discovered(Arc::new(KindNames { group, version, name, plural }))
    }

    /// Group and name: what a kind is, whichever version serves it.
    pub fn id(&self) -> (&str, &str) {
        (&self.group, &self.name)
    }

    pub fn is(&self, other: &Self) -> bool {
        self.id() == other.id()
    }

    pub fn is_webhook(&self) -> bool {
        Self::WEBHOOKS.iter().any(|webhook| self.is(webhook))
    }

    /// For example `deployments.apps`, which is also the name of a custom kind's CRD.
    pub fn resource(&self) -> String {
        format!("{}.{}", self.plural, self.group).trim_end_matches('.').to_owned()
    }

    pub fn api_version(&self) -> String {
        match &*self.group {
            "" => self.version.to_string(),
            group => format!("{group}/{}", self.version),
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Deref for Kind {
    type Target = KindNames;

    fn deref(&self) -> &KindNames {
        match self {
            Self::Known(names) => names,
            Self::Discovered(names) => names,
        }
    }
}

// By hand, since a known kind equals the same one discovered.
impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for Kind {}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        (**self).cmp(other)
    }
}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Kind {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
