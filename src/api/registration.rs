//! How to pause a custom resource. Field comments become the CRD's descriptions.

use std::collections::BTreeMap;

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

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RegisteredKind {
    pub group: String,
    pub version: String,
    pub kind: String,
    /// Carry the resource's status to the destination.
    pub keep_status: bool,
    /// The dotted path of a list of pod names, which deactivation deletes.
    pub pods_path: String,
    /// The field that pauses the resource.
    pub suspend_options: Suspend,
    /// More fields to set beside it.
    pub custom_suspend_options: Vec<Suspend>,
    pub stash_strategy: StashStrategy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Suspend {
    /// A dotted path of two segments or more, such as `spec.replicas`.
    pub path: String,
    pub r#type: SuspendType,
    /// The paused value of a string, or of a bool if that is not true. An int is paused at 0.
    pub value: String,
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
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StashStrategy {
    /// Keep the resource in a ConfigMap, and create it only on activation.
    #[serde(rename = "stashCR")]
    pub stash_cr: bool,
}

impl RegisteredKind {
    pub fn suspends(&self) -> impl Iterator<Item = &Suspend> {
        let all = std::iter::once(&self.suspend_options).chain(&self.custom_suspend_options);
        all.filter(|suspend| !suspend.path.is_empty())
    }
}

pub fn built_in_registrations() -> Vec<Object> {
    let by_name: BTreeMap<String, Value> =
        serde_saphyr::from_str(include_str!("../../config/registrations.yaml"))
            .expect("the built-in registrations are YAML");
    let registration = |(name, resources): (String, Value)| {
        Object::new(&Kind::REGISTRATION.named(&name), json!({"resources": resources}))
    };
    by_name.into_iter().map(registration).collect()
}
