//! What a Migration asks for. Field comments become the CRD's descriptions.

#![expect(clippy::duplicated_attributes, reason = "several columns have the same type")]

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BridgeOptions, Check, CutoverOptions, MigrationStatus, Reclass, Rehearsal};
use crate::capacity::quantity;

/// Copies the objects and volume data of some namespaces to another cluster, once.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "stork.libopenstorage.org",
    version = "v1alpha1",
    kind = "Migration",
    namespaced,
    status = "MigrationStatus",
    doc = "Copies the objects and volume data of some namespaces to another cluster, once.",
    printcolumn(name = "ClusterPair", type_ = "string", json_path = ".spec.clusterPair"),
    printcolumn(name = "Stage", type_ = "string", json_path = ".status.stage"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.status"),
    printcolumn(name = "Volumes", type_ = "integer", json_path = ".status.summary.numOfMigratedVolumes"),
    printcolumn(name = "Resources", type_ = "integer", json_path = ".status.summary.numOfMigratedResources"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason", priority = 1)
)]
#[serde(rename_all = "camelCase", default)]
pub struct MigrationSpec {
    /// The ClusterPair, in this namespace, that names the destination.
    pub cluster_pair: String,
    /// A ClusterPair in the admin namespace that carries namespaces and cluster-scoped objects.
    pub admin_cluster_pair: String,
    /// The namespaces to migrate. Outside the admin namespace, only this Migration's own.
    pub namespaces: Vec<String>,
    /// Also migrate each namespace that has any one of these labels.
    pub namespace_selectors: BTreeMap<String, String>,
    /// Whether to carry on when a listed namespace does not exist. Default: true.
    pub skip_deleted_namespaces: Option<bool>,
    /// Whether to copy the data of claims. Default: true.
    pub include_volumes: Option<bool>,
    /// Whether to migrate objects other than claims. Default: true.
    pub include_resources: Option<bool>,
    /// Start workloads on the destination. By default they arrive parked, for `drover activate`.
    pub start_applications: bool,
    /// With `startApplications`: end only once they are ready, and fail after the daemon's `cutover.ready_timeout`.
    /// Default: false, but true in a MigrationPlan.
    pub await_ready: bool,
    /// Copy while the source runs, then stop it, send the last changes, and start the destination.
    pub cutover: bool,
    /// Copy while the source runs, stop it for the last changes, and then start it again.
    pub brief_stop: bool,
    /// Move claims to another storage class or size, within this cluster and with no pair.
    pub reclass: Option<Reclass>,
    /// When to go, and when to give up. A brief stop takes the downtime limit too.
    pub cutover_options: CutoverOptions,
    /// With `cutover`: keep the Services that move reachable from the source, and those that they call reachable
    /// from the destination.
    pub bridge: bool,
    /// Services to bridge beside those that are found, and to leave out.
    pub bridge_options: BridgeOptions,
    /// Before a stop, pause the Argo CD and Flux resources that manage the namespaces, and their parents.
    pub pause_git_ops: bool,
    /// Operators, as NAMESPACE/NAME of a Deployment or StatefulSet, that a stop may scale to zero first. The copies of
    /// resources that nothing else could pause are then stashed.
    pub stop_operators: Vec<String>,
    /// Plan and check, and change nothing. The result is in `status.plan`.
    pub dry_run: bool,
    /// With `dryRun`: start movers for a moment, to measure the volumes and the network.
    pub probe: bool,
    /// Compare the two sides, every object and every file, and change neither. The result is in `status.audit`.
    pub audit: bool,
    /// With `audit`: instead read only these claims, at the source, and name a change to each since it was copied.
    pub audit_since_copy: Vec<String>,
    /// Start a throw-away copy on the destination, cut off from the world, check it, and remove it.
    pub rehearsal: Option<Rehearsal>,
    /// Checks whose blockers count only as warnings.
    pub waive_checks: Vec<Check>,
    /// Delete objects that earlier runs put on the destination and that the source has since lost.
    /// A cutover does so anyway, but for claims.
    pub purge_deleted_resources: bool,
    /// Keep the cluster and load balancer addresses of Services.
    pub skip_service_update: bool,
    /// Migrate only objects that have all of these labels.
    pub selectors: BTreeMap<String, String>,
    /// Leave out objects that have any one of these labels.
    pub exclude_selectors: BTreeMap<String, String>,
    /// Kinds to leave out, in any case.
    pub exclude_resource_types: Vec<String>,
    /// Kinds that move only on request: `Job`.
    pub include_optional_resource_types: Vec<String>,
    /// Also migrate NetworkPolicies that name address ranges.
    #[serde(rename = "includeNetworkPolicyWithCIDR")]
    pub include_network_policy_with_cidr: bool,
    /// Also migrate objects that their owners would rebuild.
    pub ignore_owner_references_check: bool,
    /// The Rule that quiesces the application before the final pass.
    pub pre_exec_rule: String,
    /// The Rule that runs once the application is released.
    pub post_exec_rule: String,
    /// ResourceTransformations to apply, in order.
    pub transform_specs: Vec<String>,
    /// Source storage class to destination storage class.
    pub storage_class_mapping: BTreeMap<String, String>,
    /// Source VolumeAttributesClass to destination class. The empty name stands for none, on either side.
    pub volume_attributes_class_mapping: BTreeMap<String, String>,
    /// A VolumeAttributesClass of the destination that claims have only while they are being copied.
    pub volume_attributes_class_during_copy: String,
    /// Source namespace to destination namespace.
    pub namespace_mapping: BTreeMap<String, String>,
    /// Source scheduler name to destination scheduler name, such as `stork: default-scheduler`.
    pub scheduler_name_mapping: BTreeMap<String, String>,
    /// What to do with a differing destination object that this source did not put there.
    /// Default: the daemon's `migration.on_conflict`.
    pub on_conflict: Option<OnConflict>,
    /// Objects, as KIND/NAME or NAMESPACE/KIND/NAME, that may be parked, overwritten or purged though
    /// they have run or been changed on the destination. What was written there is lost.
    pub overwrite_started: Vec<String>,
    /// On the way back to claims that took writes after they were last copied: discard those, if
    /// no snapshot can keep them.
    pub discard_stale_writes: bool,
    /// Copy a claim that is in use from a snapshot or clone, where its storage offers one. Default: true.
    pub point_in_time: Option<bool>,
    /// Keep an earlier copy whole until every change has arrived. Default: in a schedule, and on the way back to original claims.
    pub stage_changes: Option<bool>,
    /// In a schedule: leave the movers running between its runs, so that each costs little more than what has changed.
    pub keep_movers: bool,
    /// With `startApplications`: start even on a torn copy, or on reattached claims that source pods mount.
    pub force_start: bool,
    /// Read both copies of each volume back and compare them.
    pub verify: bool,
    /// Report owners and modes that the destination cannot keep, instead of failing the volume.
    pub waive_ownership: bool,
    /// The most bytes a second that this run's volumes may send in all, as a quantity such as `50Mi`.
    pub bandwidth_limit: Option<IntOrString>,
    // Kept by the API server instead of pruned, so that a misspelt field fails the run by name.
    #[serde(flatten)]
    pub unknown: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
pub enum OnConflict {
    #[default]
    Fail,
    Skip,
    Overwrite,
}

impl MigrationSpec {
    pub fn includes_volumes(&self) -> bool {
        self.include_volumes.unwrap_or(true)
    }

    pub fn includes_resources(&self) -> bool {
        self.include_resources.unwrap_or(true)
    }

    pub fn stops_the_source(&self) -> bool {
        self.cutover || self.brief_stop || self.reclass.is_some()
    }

    /// The field by which it leaves both sides as they are, if it has one.
    pub fn only_looks(&self) -> Option<&'static str> {
        let fields =
            [("dryRun", self.dry_run), ("audit", self.audit), ("rehearsal", self.rehearsal.is_some())];
        fields.into_iter().find_map(|(field, is_set)| is_set.then_some(field))
    }

    pub fn purges(&self) -> bool {
        self.purge_deleted_resources || self.cutover
    }

    pub fn skips_deleted_namespaces(&self) -> bool {
        self.skip_deleted_namespaces.unwrap_or(true)
    }

    /// `None` also if the limit is not a quantity of 1Ki or more.
    pub fn bytes_per_second(&self) -> Option<u64> {
        let limit = match self.bandwidth_limit.as_ref()? {
            IntOrString::Int(number) => u64::try_from(*number).ok(),
            IntOrString::String(text) => u64::try_from(quantity::parse(text)?).ok(),
        };
        // `10m` is a hundredth of a byte, and was meant as `10M`.
        limit.filter(|limit| *limit >= 1024)
    }

    pub fn destination_namespace<'a>(&'a self, source: &'a str) -> &'a str {
        self.namespace_mapping.get(source).map_or(source, String::as_str)
    }
}
