//! Changes to objects on their way. Field comments become the CRD's descriptions.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "ResourceTransformation",
    namespaced,
    status = "TransformationStatus",
    printcolumn(name = "Status", type_ = "string", json_path = ".status.status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = 1),
    doc = "Changes to make to objects as they are migrated."
)]
#[serde(rename_all = "camelCase", default)]
pub struct TransformationFields {
    /// The changes.
    pub specs: TransformSpecs,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct TransformSpecs {
    /// Applied in order.
    pub transform_specs: Vec<TransformSpec>,
    /// For the containers of every kind, afterwards. The first that matches an image applies.
    pub image_registries: Vec<RegistryRewrite>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct TransformSpec {
    /// As `group/version/Kind`, such as `apps/v1/Deployment` or `/v1/Service`.
    pub resource: String,
    /// Labels that an object must all have.
    pub selectors: BTreeMap<String, String>,
    pub paths: Vec<TransformPath>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct TransformPath {
    /// Dotted, such as `spec.template.spec.containers.0.image`.
    pub path: String,
    /// A slice is `a,b`, and a keypair `k:v,k2:v2`. For `jsonpatch`, the patch, as JSON or YAML.
    pub value: String,
    /// `int`, `string`, `bool`, `slice` or `keypair`.
    pub r#type: String,
    /// `add`, `modify`, `delete` or `jsonpatch`.
    pub operation: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RegistryRewrite {
    /// A registry, perhaps with a path, such as `docker.io` or `example.com/team`.
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TransformationStatus {
    /// `Ready` or `Failed`.
    pub status: String,
    pub reason: String,
}
