//! What a comparison of the two sides has found. Field comments become the CRD's descriptions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AuditStatus {
    /// Of the objects, after the mappings. Each volume has its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub objects: Option<Evidence>,
    /// As many as fit. The report has the rest.
    pub differences: Vec<Difference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Evidence {
    /// What was read at the source.
    pub source: Contents,
    /// What was read on the destination.
    pub destination: Contents,
    /// How many differences were found.
    pub differences: u64,
    /// When the reading began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_timestamp: Option<Time>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_timestamp: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Contents {
    /// Objects, or regular files.
    pub count: u64,
    pub bytes: u64,
    /// BLAKE3, of their names and contents.
    pub digest: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Difference {
    /// With its namespace at the source.
    pub object: String,
    /// In a claim's volume.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path: String,
    pub problem: String,
}

impl Difference {
    pub const MISSING: &str = "the destination lacks it";
    pub const EXTRA: &str = "only the destination has it";

    pub fn of(object: impl ToString, problem: impl ToString) -> Self {
        Self { object: object.to_string(), path: String::new(), problem: problem.to_string() }
    }
}
