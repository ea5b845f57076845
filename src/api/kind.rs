//! Kinds of object, and where an API server serves them.

use std::borrow::Cow;
use std::fmt;

const ADMISSION: &str = "admissionregistration.k8s.io";
const SNAPSHOTS: &str = "snapshot.storage.k8s.io";
const STORK: &str = "stork.libopenstorage.org";
const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind {
    pub group: Cow<'static, str>,
    pub version: Cow<'static, str>,
    pub name: Cow<'static, str>,
    pub plural: Cow<'static, str>,
}

/// The kinds that Drover itself works with. All others come from discovery.
impl Kind {
    pub const ACCESS_REVIEW: Self =
        Self::new("authorization.k8s.io", "v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews");
    pub const ACTION: Self = Self::new(STORK, "v1alpha1", "Action", "actions");
    pub const APP_WRAPPER: Self = Self::new("workload.codeflare.dev", "v1beta1", "AppWrapper", "appwrappers");
    pub const ATTRIBUTES_CLASS: Self =
        Self::new("storage.k8s.io", "v1", "VolumeAttributesClass", "volumeattributesclasses");
    pub const CLAIM: Self = Self::new("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
    pub const CLUSTER_PAIR: Self = Self::new(STORK, "v1alpha1", "ClusterPair", "clusterpairs");
    pub const CLUSTER_ROLE_BINDING: Self = Self::new(RBAC, "v1", "ClusterRoleBinding", "clusterrolebindings");
    pub const CLUSTER_ROLE: Self = Self::new(RBAC, "v1", "ClusterRole", "clusterroles");
    pub const CONFIG_MAP: Self = Self::new("", "v1", "ConfigMap", "configmaps");
    pub const CRD: Self =
        Self::new("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
    pub const DOMAINS: Self = Self::new(STORK, "v1alpha1", "ClusterDomainsStatus", "clusterdomainsstatuses");
    pub const DOMAIN_UPDATE: Self =
        Self::new(STORK, "v1alpha1", "ClusterDomainUpdate", "clusterdomainupdates");
    pub const ENDPOINT_SLICE: Self = Self::new("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices");
    pub const EVENT: Self = Self::new("", "v1", "Event", "events");
    pub const INGRESS_CLASS: Self = Self::new("networking.k8s.io", "v1", "IngressClass", "ingressclasses");
    pub const LEASE: Self = Self::new("coordination.k8s.io", "v1", "Lease", "leases");
    pub const MIGRATION: Self = Self::new(STORK, "v1alpha1", "Migration", "migrations");
    pub const NAMESPACE: Self = Self::new("", "v1", "Namespace", "namespaces");
    pub const NAMESPACED_POLICY: Self =
        Self::new(STORK, "v1alpha1", "NamespacedSchedulePolicy", "namespacedschedulepolicies");
    pub const NODE: Self = Self::new("", "v1", "Node", "nodes");
    pub const POD: Self = Self::new("", "v1", "Pod", "pods");
    pub const POLICY: Self = Self::new(STORK, "v1alpha1", "SchedulePolicy", "schedulepolicies");
    pub const PRIORITY_CLASS: Self = Self::new("scheduling.k8s.io", "v1", "PriorityClass", "priorityclasses");
    pub const QUOTA: Self = Self::new("", "v1", "ResourceQuota", "resourcequotas");
    pub const REGISTRATION: Self =
        Self::new(STORK, "v1alpha1", "ApplicationRegistration", "applicationregistrations");
    pub const RULE: Self = Self::new(STORK, "v1alpha1", "Rule", "rules");
    pub const ROLE: Self = Self::new(RBAC, "v1", "Role", "roles");
    pub const ROLE_BINDING: Self = Self::new(RBAC, "v1", "RoleBinding", "rolebindings");
    pub const RUNTIME_CLASS: Self = Self::new("node.k8s.io", "v1", "RuntimeClass", "runtimeclasses");
    pub const SCHEDULE: Self = Self::new(STORK, "v1alpha1", "MigrationSchedule", "migrationschedules");
    pub const SECRET: Self = Self::new("", "v1", "Secret", "secrets");
    pub const SERVICE: Self = Self::new("", "v1", "Service", "services");
    pub const SERVICE_ACCOUNT: Self = Self::new("", "v1", "ServiceAccount", "serviceaccounts");
    pub const SNAPSHOT: Self = Self::new(SNAPSHOTS, "v1", "VolumeSnapshot", "volumesnapshots");
    pub const SNAPSHOT_CLASS: Self =
        Self::new(SNAPSHOTS, "v1", "VolumeSnapshotClass", "volumesnapshotclasses");
    pub const STORAGE_CLASS: Self = Self::new("storage.k8s.io", "v1", "StorageClass", "storageclasses");
    pub const TRANSFORMATION: Self =
        Self::new(STORK, "v1alpha1", "ResourceTransformation", "resourcetransformations");
    pub const VOLUME: Self = Self::new("", "v1", "PersistentVolume", "persistentvolumes");
    pub const WEBHOOKS: [Self; 2] = [
        Self::new(ADMISSION, "v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
        Self::new(ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations"),
    ];
}

impl Kind {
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
