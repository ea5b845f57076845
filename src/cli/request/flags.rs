//! The flags that make a Migration's spec. Only what was asked for is set, so that the daemon's defaults apply.

use serde_json::{Value, json};

use super::local;
use crate::api::{Check, Object, OnConflict};

/// What moves, and what it is called on the destination.
#[derive(clap::Args)]
pub struct SpecFlags {
    /// The namespaces to migrate; by default, the one given with -n
    #[arg(value_name = "NAMESPACE")]
    pub namespaces: Vec<String>,

    /// The ClusterPair that names the destination
    #[arg(long, short, required_unless_present_any = ["local", "to", "filename"], conflicts_with_all = ["local", "to"])]
    pair: Option<String>,

    /// A ClusterPair in the admin namespace, for namespaces and cluster-scoped objects
    #[arg(long, value_name = "PAIR", conflicts_with = "to")]
    admin_pair: Option<String>,

    /// Use another storage class on the destination
    #[arg(long = "storage-class", value_name = "FROM=TO", value_parser = assignment)]
    storage_classes: Vec<(String, String)>,

    /// Use another VolumeAttributesClass on the destination; an empty name stands for none
    #[arg(long = "attributes-class", value_name = "FROM=TO", value_parser = assignment)]
    attributes_classes: Vec<(String, String)>,

    /// Use another namespace on the destination
    #[arg(long = "map-namespace", value_name = "FROM=TO", value_parser = assignment)]
    namespace_mappings: Vec<(String, String)>,

    /// Use another scheduler on the destination, such as stork=default-scheduler
    #[arg(long = "map-scheduler", value_name = "FROM=TO", value_parser = assignment)]
    schedulers: Vec<(String, String)>,

    /// Migrate only objects that have this label
    #[arg(long = "selector", short = 'l', value_name = "KEY=VALUE", value_parser = assignment, value_delimiter = ',')]
    selectors: Vec<(String, String)>,

    /// Copy no data: reattach volumes that both clusters reach
    #[arg(long)]
    no_volumes: bool,

    /// Migrate only claims and their data
    #[arg(long)]
    no_resources: bool,

    /// Also migrate Jobs that have not finished
    #[arg(long)]
    jobs: bool,

    /// A ResourceTransformation to apply to the objects
    #[arg(long = "transform", value_name = "NAME", value_delimiter = ',')]
    transformations: Vec<String>,
}

/// How a run goes.
#[derive(clap::Args)]
#[group(conflicts_with = "filename")]
pub struct RunFlags {
    /// A VolumeAttributesClass that the destination's claims have only during the copy
    #[arg(long, value_name = "CLASS")]
    class_during_copy: Option<String>,

    /// Start the applications on the destination, instead of parking them
    #[arg(long)]
    start: bool,

    /// Accept a torn copy; with --start, also a disk that the source is using
    #[arg(long)]
    force: bool,

    /// Stop the source for the last changes, and then start it again, so that a busy application's copy is whole
    #[arg(long, group = "stop")]
    brief_stop: bool,

    /// Stop the source once the copy is warm, send the last changes, and start the destination
    #[arg(long, group = "stop")]
    cutover: bool,

    /// Keep the copy warm, and stop the source only after `drover proceed`
    #[arg(long, requires = "stop")]
    wait_for_go: bool,

    /// Keep the Services that move reachable from the source, and those that they call reachable from the destination
    #[arg(long, requires = "cutover")]
    bridge: bool,

    /// Also bridge this Service, which stays behind
    #[arg(long, requires = "bridge", value_name = "NAMESPACE/NAME", value_delimiter = ',')]
    bridge_back: Vec<String>,

    /// Do not bridge this Service
    #[arg(long, requires = "bridge", value_name = "NAMESPACE/NAME", value_delimiter = ',')]
    no_bridge: Vec<String>,

    /// Bring the source back if it has been down this long, such as 90s
    #[arg(long, requires = "stop", value_name = "DURATION")]
    downtime_limit: Option<String>,

    /// Before the stop, pause the Argo CD and Flux resources that manage the namespaces
    #[arg(long, requires = "stop")]
    pause_gitops: bool,

    /// Before the stop, scale this operator to zero, for resources that no registration can pause
    #[arg(long = "stop-operator", value_name = "NAMESPACE/NAME", value_delimiter = ',')]
    stop_operators: Vec<String>,

    /// Count this check's blockers as warnings
    #[arg(long, ignore_case = true, value_name = "CHECK", value_delimiter = ',')]
    waive: Vec<Check>,

    /// Delete what earlier runs put on the destination and the source has since lost
    #[arg(long)]
    purge: bool,

    /// Read both copies of each volume back, and compare them
    #[arg(long)]
    verify: bool,

    /// Report owners and modes that the destination cannot keep, instead of failing
    #[arg(long)]
    waive_ownership: bool,

    /// The most bytes a second to send, such as 50Mi
    #[arg(long, value_name = "QUANTITY")]
    bandwidth_limit: Option<String>,

    /// The Rule that quiesces the application for the final pass
    #[arg(long, value_name = "RULE")]
    pre_rule: Option<String>,

    /// The Rule that runs once the application is released
    #[arg(long, value_name = "RULE")]
    post_rule: Option<String>,

    /// What to do with a differing destination object that this source did not put there
    #[arg(long, ignore_case = true, value_name = "ACTION")]
    on_conflict: Option<OnConflict>,

    /// Park or overwrite this object, though it has run on the destination; what it wrote is lost
    #[arg(long, value_name = "[NAMESPACE/]KIND/NAME", value_delimiter = ',')]
    overwrite_started: Vec<String>,

    /// On the way back to claims that took writes after they were last copied: discard those, if no snapshot can keep them
    #[arg(long)]
    discard_stale_writes: bool,

    /// Copy claims live, even where their storage offers a snapshot or a clone
    #[arg(long)]
    no_snapshots: bool,

    /// On the way back to original claims: write straight into them, so that they are torn until it has ended
    #[arg(long)]
    in_place: bool,
}

impl SpecFlags {
    pub fn spec(&self, namespace: &str) -> Value {
        let map = |pairs: &[(String, String)]| pairs.iter().cloned().collect::<Value>();
        given(json!({
            "clusterPair": self.pair.as_deref().unwrap_or(local::PAIR),
            "adminClusterPair": self.admin_pair,
            "namespaces": if self.namespaces.is_empty() { json!([namespace]) } else { json!(self.namespaces) },
            "storageClassMapping": map(&self.storage_classes),
            "volumeAttributesClassMapping": map(&self.attributes_classes),
            "namespaceMapping": map(&self.namespace_mappings),
            "schedulerNameMapping": map(&self.schedulers),
            "selectors": map(&self.selectors),
            "includeVolumes": flag(self.no_volumes, false),
            "includeResources": flag(self.no_resources, false),
            "includeOptionalResourceTypes": self.jobs.then_some(["Job"]),
            "transformSpecs": self.transformations,
            // Whoever types a name means it.
            "skipDeletedNamespaces": false,
        }))
    }
}

impl RunFlags {
    pub fn fields(&self) -> Value {
        let mut options = Object::default();
        options.set("/waitForGo", flag(self.wait_for_go, true));
        options.set("/downtimeLimit", self.downtime_limit.clone());
        let mut bridges = Object::default();
        for (field, services) in [("/include", &self.bridge_back), ("/exclude", &self.no_bridge)] {
            bridges.set(field, (!services.is_empty()).then(|| services.clone()));
        }
        given(json!({
            "volumeAttributesClassDuringCopy": self.class_during_copy,
            "startApplications": flag(self.start, true),
            "forceStart": flag(self.force, true),
            "briefStop": flag(self.brief_stop, true),
            "stageChanges": flag(self.in_place, false),
            "cutover": flag(self.cutover, true),
            "cutoverOptions": options,
            "bridge": flag(self.bridge, true),
            "bridgeOptions": bridges,
            "pauseGitOps": flag(self.pause_gitops, true),
            "stopOperators": self.stop_operators,
            "waiveChecks": self.waive,
            "purgeDeletedResources": flag(self.purge, true),
            "verify": flag(self.verify, true),
            "waiveOwnership": flag(self.waive_ownership, true),
            "bandwidthLimit": self.bandwidth_limit,
            "preExecRule": self.pre_rule,
            "postExecRule": self.post_rule,
            "onConflict": self.on_conflict,
            "overwriteStarted": self.overwrite_started,
            "discardStaleWrites": flag(self.discard_stale_writes, true),
            "pointInTime": flag(self.no_snapshots, false),
        }))
    }
}

fn flag(is_set: bool, value: bool) -> Option<bool> {
    is_set.then_some(value)
}

fn given(mut fields: Value) -> Value {
    let is_given = |_: &String, value: &mut Value| ![json!(null), json!({}), json!([])].contains(value);
    fields.as_object_mut().into_iter().for_each(|fields| fields.retain(is_given));
    fields
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(left, right)| (left.to_owned(), right.to_owned())).ok_or("it needs an = in it")
}
