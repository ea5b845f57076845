//! Labels, annotations and finalizers. Anybody who can edit an object can forge these, so none
//! of them grants authority.

pub const FINALIZER: &str = "stork.libopenstorage.org/finalizer-cleanup";

pub const DROVER_PREFIX: &str = "drover.io/";

pub const MIGRATED: &str = "stork.libopenstorage.org/migrated";
pub const MIGRATION_NAME: &str = "stork.libopenstorage.org/migrationName";
pub const MIGRATION_NAMESPACE: &str = "stork.libopenstorage.org/migrationNamespace";
pub const MIGRATION_TIME: &str = "stork.libopenstorage.org/migrationTime";
pub const REPLICAS: &str = "stork.libopenstorage.org/migrationReplicas";
pub const RESOURCE_HASH: &str = "stork.libopenstorage.org/resource-hash";

pub const RECLAIM_POLICY: &str = "stork.libopenstorage.org/reclaimPolicy";

/// A registered resource's saved value: the older form, and the prefix of the newer, one per path.
pub const CRD_ACTIVATE: &str = "stork.libopenstorage.org/migrationCRDActivate";
pub const CRD_DEACTIVATE: &str = "stork.libopenstorage.org/migrationCRDDeactivate";
pub const STORK_PREFIX: &str = "stork.libopenstorage.org/";

pub const CREATED_BY_STORK: &str = "stork.libopenstorage.org/created-by-stork";
pub const INCLUDE_RESOURCE: &str = "stork.libopenstorage.org/include-resource";
pub const SKIP_MODIFY: &str = "stork.libopenstorage.org/skip-modify-resource";
pub const SKIP_OWNER_CHECK: &str = "stork.libopenstorage.org/skip-owner-ref-check";
pub const SKIP_RESOURCE: &str = "stork.libopenstorage.org/skip-resource";
pub const SKIP_RESOURCE_OLD: &str = "stork.libopenstorage.org/skipresource";

/// The UID of the source cluster's `kube-system` namespace. Movers have it as a label.
pub const SOURCE_CLUSTER: &str = "drover.io/source-cluster";
pub const SOURCE_NAMESPACE: &str = "drover.io/source-namespace";
/// The UID of the object that this is a copy of.
pub const SOURCE_UID: &str = "drover.io/source-uid";
/// Together these say where an object came from.
pub const STAMPS: [&str; 4] = [MIGRATED, SOURCE_CLUSTER, SOURCE_NAMESPACE, SOURCE_UID];

/// Of the source's object when it was copied, and of this one when Drover last wrote it.
pub const SOURCE_DIGEST: &str = "drover.io/source-digest";
pub const DIGEST: &str = "drover.io/digest";
/// The annotations that those leave out, since controllers kept them at the source, between commas.
pub const NOTES: &str = "drover.io/controller-annotations";
/// On a CronJob's copy: the last slot that its source has run.
pub const LAST_SCHEDULED: &str = "drover.io/last-schedule-time";

/// What parking overwrote, as a JSON map of pointer to value.
pub const PARKED: &str = "drover.io/parked";
/// The `managedFields` entries for what parking overwrote, as JSON. They are given back after the start.
pub const LENT_FIELDS: &str = "drover.io/lent-fields";
/// On a workload's copy: the claims that it must not be started without, as JSON.
pub const NEEDED_CLAIMS: &str = "drover.io/needed-claims";
/// Begins the labels that hold Drover's annotations, on an object that has no room for them.
pub const OVERFLOW_PREFIX: &str = "drover.io/annotations-";
/// On an operator or a GitOps resource that has been paused: for which runs, as a JSON list of `NAMESPACE/UID`.
pub const PAUSED_FOR: &str = "drover.io/paused-for";
/// The label by which those are found.
pub const PAUSED: &str = "drover.io/paused";
/// On a schedule's copy: its `status.lastWholeState`, which storkctl erases.
pub const LAST_WHOLE_STATE: &str = "drover.io/last-whole-state";
/// On a Job that had finished at the source, and so has never run here.
pub const ARRIVED_FINISHED: &str = "drover.io/arrived-finished";
/// On a holder: what it holds has been created, so if that is missing, somebody has deleted it.
pub const OPENED: &str = "drover.io/opened";
/// This copy has run, so its side may hold newer data than the source.
pub const STARTED: &str = "drover.io/started";
/// On a standby's copy: the source has lost it, so nothing starts it or takes it back.
pub const RETIRED: &str = "drover.io/retired";
/// Label of a ConfigMap that holds a bare Pod until activation.
pub const HELD_POD: &str = "drover.io/held-pod";

/// The UID of the cutover that stopped this at the source, or that is to start it on the destination.
pub const CUTOVER: &str = "drover.io/cutover";
/// On a parked workload: the UID of the run, failover or activation that has stopped it for another side.
pub const STOPPED_FOR: &str = "drover.io/stopped-for";
/// On a StatefulSet, for a moment: any change makes its controller look at it again.
pub const PROMPTED: &str = "drover.io/prompted";
/// On a workload: changed by each stop, and by the start after it. See [`may_switch`](crate::handover::may_switch).
pub const FENCING_TOKEN: &str = "drover.io/fencing-token";
/// On a Migration: its UID, a slash, and which way its cutover has been decided.
pub const CUTOVER_STATE: &str = "drover.io/cutover-state";

/// On a Migration: end it as `Failed`, for this reason.
pub const CANCEL: &str = "drover.io/cancel";

/// Label of a plan's runs: its name.
pub const PLAN: &str = "drover.io/plan";
/// On those: what each was made for, as JSON; when it was told to go; and that the plan has called it off.
pub const PLAN_TICKET: &str = "drover.io/plan-ticket";
pub const PLAN_GO: &str = "drover.io/plan-go";
pub const PLAN_DROPPED: &str = "drover.io/plan-dropped";
/// On a plan, between commas: the waves that are approved, the groups to skip, and the failed runs to try again.
pub const APPROVED: &str = "drover.io/approved";
pub const SKIPPED: &str = "drover.io/skipped";
pub const RETRIED: &str = "drover.io/retried";

/// On the record of a local run: the address of its destination, and the context that led there.
pub const DESTINATION_SERVER: &str = "drover.io/destination-server";
pub const DESTINATION_CONTEXT: &str = "drover.io/destination-context";

/// On a schedule's runs: its name, and as a label its UID.
pub const SCHEDULE_NAME: &str = "stork.libopenstorage.org/migration-schedule-name";
pub const LAST_MILE_OF: &str = "stork.libopenstorage.org/lastmile-migration-schedule-name";
pub const SCHEDULE: &str = "drover.io/schedule";
/// Label of a schedule's rehearsals: its UID.
pub const REHEARSAL_OF: &str = "drover.io/rehearsal-of";
/// Label of a rehearsal's namespaces: its UID.
pub const REHEARSAL: &str = "drover.io/rehearsal";
/// On a run: the part of the policy that started it.
pub const SCHEDULE_TYPE: &str = "drover.io/schedule-type";
/// On a schedule: each new value asks for one run.
pub const RUN_NOW: &str = "drover.io/run-now";
/// On a schedule: the fields of its template that storkctl would drop, as JSON.
pub const TEMPLATE_FIELDS: &str = "drover.io/template-fields";
/// On a schedule: it was suspended by a failover, and so is resumed by the way back.
pub const SUSPENDED_BY_FAILOVER: &str = "drover.io/suspended-by-failover";
/// On that schedule, until its Action is known to have ended: the Action's type, name and UID, between slashes.
pub const SUSPENDED_FOR: &str = "drover.io/suspended-for";
/// On a schedule's copy on the destination.
pub const STATIC_COPY: &str = "stork.libopenstorage.org/static-copy";
/// On that copy: the source namespaces that have failed over, as a JSON map to their Actions' UIDs.
pub const FAILOVERS: &str = "drover.io/failovers";
/// On that copy: the namespaces that have been started by hand, between commas.
pub const ACTIVATED: &str = "drover.io/activated";
/// On a source's storage class: its claims can be cloned.
pub const CLONES: &str = "drover.io/clones";
/// On a source's storage class: a filesystem is frozen while its snapshot or clone is taken.
pub const FROZEN_SNAPSHOTS: &str = "drover.io/frozen-snapshots";
/// On a source's claim: its files may be from different moments, and need agree with no other claim's.
pub const INDEPENDENT_FILES: &str = "drover.io/independent-files";
/// Begins the label by which a run chooses claims for a VolumeGroupSnapshot.
pub const SNAPSHOT_GROUP_PREFIX: &str = "drover.io/snapshot-group-";

/// Label of a volume that is `Retain` while its application is parked: the UID of its claim's namespace.
pub const SAFEGUARDED: &str = "drover.io/safeguarded";
/// On that volume: the policy to give back to it, and its claim as JSON.
pub const OWN_RECLAIM_POLICY: &str = "drover.io/own-reclaim-policy";
pub const SAVED_CLAIM: &str = "drover.io/saved-claim";

/// On the new volume of a reclass, during the swap: the run's UID as a label, and the record as JSON.
pub const SWAPPED_BY: &str = "drover.io/swapped-by";
pub const SWAP: &str = "drover.io/swap";
/// Label of the old volume, afterwards.
pub const REPLACED: &str = "drover.io/replaced";
/// On a claim or a StatefulSet that a swap has made again: the UIDs that it has had, between commas.
pub const FORMER_UIDS: &str = "drover.io/former-uids";

/// On a merged object: the list items that Drover added, so that it can take them out again.
pub const MERGED: &str = "drover.io/merged";
/// On a Service: fail rather than take other node ports.
pub const PIN_NODE_PORTS: &str = "drover.io/pin-node-ports";
/// On a Service: the source's node ports that the destination could not give it.
pub const REASSIGNED_PORTS: &str = "drover.io/reassigned-ports";

/// On a destination claim: how far its data has come.
pub const COPY_STATE: &str = "drover.io/copy-state";
pub const COPY_CONSISTENCY: &str = "drover.io/copy-consistency";
/// When the source was as the copy is.
pub const COPY_TIME: &str = "drover.io/copy-time";
/// The same on copies that were made together, and so agree with each other.
pub const COPY_INSTANT: &str = "drover.io/copy-instant";
/// The instant of the last run that had no selector. Claims with the same one belong together.
pub const COPY_SET: &str = "drover.io/copy-set";
/// Drover created this claim for a block device, and no pass has begun.
pub const COPY_BLANK: &str = "drover.io/copy-blank";
/// Somebody counts on this copy being whole, so every run stages its changes unless told not to.
pub const COPY_STANDBY: &str = "drover.io/copy-standby";
/// Changes that may be waiting in its volume, as JSON.
pub const COPY_STAGE: &str = "drover.io/copy-stage";
/// The mover's record of the last pass that ended.
pub const COPY_CHECKPOINT: &str = "drover.io/copy-checkpoint";

/// On a claim whose author did not name its volume.
pub const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

/// On a destination claim that was not made for its source, and so keeps its class: an empty one of somebody else's, or
/// the copy from before a reclass.
pub const ADOPTED: &str = "drover.io/adopted";

/// On a claim that has the copy's attributes class: the one to give it afterwards.
pub const FINAL_CLASS: &str = "drover.io/final-attributes-class";

/// What a resizer shares with the provisioner and the kubelet. All but the last are on volumes.
pub const MODIFY_SECRET_NAME: &str = "volume.kubernetes.io/controller-modify-secret-name";
pub const MODIFY_SECRET_NAMESPACE: &str = "volume.kubernetes.io/controller-modify-secret-namespace";
pub const PRE_RESIZE_CAPACITY: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
pub const NODE_EXPANSION_NOT_REQUIRED: &str = "volume.kubernetes.io/node-expansion-not-required";

/// Label of Drover's own objects, which never move: `api`, `bridge`, `cutover`, `daemon`, `domains`, `local`,
/// `mover`, `pair`, `reclass`, `rehearsal` or `report`.
pub const COMPONENT: &str = "drover.io/component";
/// Labels of movers: the Migration's UID, the mover's name, and the keys it was given.
pub const RUN: &str = "drover.io/run";
pub const MOVER: &str = "drover.io/mover";
pub const TRANSFER: &str = "drover.io/transfer";
/// On a mover that a schedule keeps: a digest of the settings that it was made by.
pub const MOVER_SETTINGS: &str = "drover.io/mover-settings";

/// Labels of a bridge's parts: its ID, which end they belong to, and that end's namespace and Service.
pub const BRIDGE: &str = "drover.io/bridge";
pub const BRIDGE_END: &str = "drover.io/bridge-end";
pub const BRIDGE_NAMESPACE: &str = "drover.io/bridge-namespace";
pub const BRIDGE_SERVICE: &str = "drover.io/bridge-service";
/// Label of a relay: which of the exit's targets it stands for.
pub const BRIDGE_TARGET: &str = "drover.io/bridge-target";
/// On a relay that has replaced another, since its Service had gained ports or pods: a digest of those.
pub const BRIDGE_SHAPE: &str = "drover.io/bridge-shape";
/// Label of a bridge's NetworkPolicy: the one namespace whose calls it lets through.
pub const BRIDGE_CALLER: &str = "drover.io/bridge-caller";
/// Label of a bridge's record, if it has no direct path.
pub const TUNNELLED: &str = "drover.io/tunnelled";
/// On a Service that leads to a bridge: that bridge, and its own selector.
pub const BRIDGED: &str = "drover.io/bridged";

/// Changing this on a ClusterPair asks for a probe; `status.observedProbe` answers it.
pub const PROBE: &str = "drover.io/probe";
/// On a ClusterPair: the destination namespace in which to probe its rights, if not its own.
pub const DESTINATION_NAMESPACE: &str = "drover.io/destination-namespace";

/// Labels of a wrapper's items and their pods: its name, and the item's.
pub const WRAPPER: &str = "appwrapper.mcad.ibm.com";
pub const WRAPPED_ITEM: &str = "resourceName";
/// On a wrapper: while `true`, it stays out of the queue and has no item but its claims.
pub const HELD: &str = "drover.io/held";
/// On a migrated wrapper: its final state at the source, and its finished items, between commas.
pub const FINISHED: &str = "drover.io/finished";
pub const FINISHED_ITEMS: &str = "drover.io/finished-items";
/// On a wrapper's copy in another cluster: the original's UID.
pub const DISPATCHED_FROM: &str = "drover.io/dispatched-from";
pub const REMOTE_FINALIZER: &str = "drover.io/remote-copy";

/// Whether a label, annotation or finalizer is Drover's or Stork's.
pub fn is_a_migrators(key: &str) -> bool {
    key.starts_with(DROVER_PREFIX) || key.starts_with(STORK_PREFIX)
}

/// Whether an annotation says yes, in any spelling that Stork accepts.
pub fn is_true(value: Option<&str>) -> bool {
    matches!(value, Some("1" | "t" | "T" | "true" | "TRUE" | "True"))
}
