//! How to pause a custom resource. Field comments become the CRD's descriptions.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Kind, Object};

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "ApplicationRegistration",
    root = "Registration",
    shortname = "appreg",
    doc = "Says how to park the custom resources of an application."
)]
#[serde(default)]
pub struct RegistrationFields {
    /// One entry for each kind.
    pub resources: Vec<RegisteredKind>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RegisteredKind {
    pub group: String,
    pub version: String,
    pub kind: String,
    /// Carry the resource's status to the destination.
    pub keep_status: bool,
    /// Carry only these fields of its status, and have them there before it starts.
    pub kept_status: Vec<String>,
    /// The dotted path of a list of pod names, which a stop deletes.
    pub pods_path: String,
    /// The field that pauses the resource.
    pub suspend_options: Suspend,
    /// More fields to set beside it.
    pub custom_suspend_options: Vec<Suspend>,
    pub stash_strategy: StashStrategy,
    /// The operator has acted on the pause once all of these hold. Until then its workloads are left alone.
    pub stopped_when: Vec<Sign>,
    /// The operator stops the pods itself. Its workloads are left alone until none of them mounts a claim.
    pub stops_its_pods: bool,
    /// It is serving once all of these hold. Default: its `Ready` condition, if it has one.
    pub ready_when: Vec<Sign>,
    /// A label that has the resource's name for its value on the pods and workloads that belong to it.
    pub member_label: String,
    /// Kinds, as KIND.GROUP, whose objects with that label a stop deletes. The operator makes them again.
    pub deletes: Vec<String>,
    /// The operator takes over only claims that have no owner, so a stashed resource's get none.
    pub adopts_ownerless_claims: bool,
    /// What Stork parks this kind by, where that is wrong. It is only ever undone.
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub storks: Option<Suspend>,
}

/// A place in a resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Field {
    /// A dotted path, such as `spec.replicas`. A number is an item of a list, and `*` every item.
    pub path: String,
    /// In place of a path: the key of an annotation.
    pub annotation: String,
    /// In place of a path: the key of a label.
    pub label: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Suspend {
    #[serde(flatten)]
    pub field: Field,
    /// An `int`, `string` or `bool` is set, and what is `absent` is removed. A list is kept `with` or `without` an item.
    pub r#type: SuspendType,
    /// The paused value of a string, or of a bool if that is not true, or the item, as text or JSON. An int is paused at 0.
    pub value: String,
    /// Only for a resource of which all of these hold.
    pub when: Vec<Sign>,
    /// It is set for safety, and stops nothing.
    pub guard: bool,
}

/// Something that shows in a resource.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sign {
    #[serde(flatten)]
    pub field: Field,
    /// In place of a path: the type of a condition, whose status is meant.
    pub condition: String,
    /// It is one of these wherever the path leads, with the empty text for absent. Default: a condition is `True`, and
    /// a field is set.
    pub values: Vec<String>,
    /// The opposite.
    pub not: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SuspendType {
    #[default]
    #[serde(rename = "")]
    Unset,
    Int,
    String,
    Bool,
    Absent,
    With,
    Without,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StashStrategy {
    /// Keep the resource in a ConfigMap, and create it only on activation.
    #[serde(rename = "stashCR")]
    pub stash_cr: bool,
}

impl RegisteredKind {
    pub fn suspends(&self) -> impl Iterator<Item = &Suspend> {
        let all = std::iter::once(&self.suspend_options).chain(&self.custom_suspend_options);
        all.filter(|suspend| suspend.field != Field::default())
    }

    /// Whether its operator must have its turn between the pause and the stop of its workloads.
    pub fn awaits_its_operator(&self) -> bool {
        self.stops_its_pods || !self.stopped_when.is_empty()
    }

    /// Whether it says no more than which kind it is, which one field to set, and which pods to delete.
    pub fn is_bare(&self) -> bool {
        let Self {
            group,
            version,
            kind,
            pods_path,
            suspend_options: Suspend { field, r#type, value, .. },
            ..
        } = self.clone();
        let field = Field { path: field.path, ..Field::default() };
        let suspend_options = Suspend { field, r#type, value, ..Suspend::default() };
        *self == Self { group, version, kind, pods_path, suspend_options, ..Self::default() }
    }

    /// The part that storkctl understands.
    fn for_stork(&self) -> Value {
        let mut entry =
            Object::from(json!({"group": self.group, "version": self.version, "kind": self.kind}));
        let suspend @ Suspend { field, r#type, value, .. } = &self.suspend_options;
        if suspend.is_storks_kind() {
            entry.set("/suspendOptions", json!({"path": field.path, "type": r#type, "value": value}));
        }
        entry.set("/podsPath", Some(&*self.pods_path).filter(|path| !path.is_empty()));
        entry.into()
    }
}

impl Suspend {
    pub fn is_storks_kind(&self) -> bool {
        let is_a_value = matches!(self.r#type, SuspendType::Int | SuspendType::String | SuspendType::Bool);
        is_a_value && !self.guard && !self.field.path.is_empty() && !self.field.path.contains('*')
    }
}

/// By name.
pub static BUILT_IN_KINDS: LazyLock<BTreeMap<String, Vec<RegisteredKind>>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../config/registrations.yaml"))
        .expect("the built-in registrations are YAML")
});

/// As they are put in a cluster. That is only for storkctl: Drover goes by [`BUILT_IN_KINDS`], which a release may correct.
pub fn built_in_registrations() -> Vec<Object> {
    let registration = |(name, kinds): (&String, &Vec<RegisteredKind>)| {
        let resources: Value = kinds.iter().map(RegisteredKind::for_stork).collect();
        Object::new(&Kind::REGISTRATION.named(name), json!({"resources": resources}))
    };
    BUILT_IN_KINDS.iter().map(registration).collect()
}
