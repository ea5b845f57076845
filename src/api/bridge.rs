//! What a Migration says about bridges. Field comments become the CRD's descriptions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BridgeOptions {
    /// Services that stay behind, as NAMESPACE/NAME, to bridge though nothing that moves names them.
    pub include: Vec<String>,
    /// Services, as NAMESPACE/NAME, to bridge in neither direction.
    pub exclude: Vec<String>,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedBridge {
    /// As NAMESPACE/NAME, at the source.
    pub service: String,
    pub direction: Direction,
    /// For a Service that stays behind: what names it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub evidence: String,
}

// `Forward` leads to a Service that moves, and `Back` to one that stays.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Direction {
    Forward,
    Back,
}
