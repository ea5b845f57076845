//! A change of storage class within one cluster, and its status. Field comments become the CRD's descriptions.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Reclass {
    /// The claims to move, by name.
    pub claims: Vec<String>,
    /// In place of `claims`: every bound claim of the namespace that has this storage class.
    pub from_class: String,
    /// The storage class to move to. Default: each claim's own.
    pub to_class: String,
    /// The size to ask for, such as `20Gi`, which may be smaller. Default: each claim's own.
    pub size: String,
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ReclassStatus {
    /// The namespace of all that is named here.
    pub namespace: String,
    /// The claims that are on their new volumes, by name.
    pub claims: BTreeMap<String, Reclassed>,
    /// The StatefulSets whose templates have followed.
    pub stateful_sets: BTreeSet<String>,
    /// The workloads that are ready on the new volumes, as KIND/NAME.
    pub workloads: BTreeSet<String>,
    /// The temporary claims that are left, from which the next run goes on.
    pub copies: BTreeSet<String>,
    /// What is left to a person once the claims have moved.
    pub to_do: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Reclassed {
    pub class: String,
    pub size: String,
    /// Its PersistentVolume.
    pub volume: String,
    /// The one that it had, which is kept, with the data as it was at the stop.
    pub old_volume: String,
}
