# The provisioner's decisions. An order is one of its functions and the arguments, between tabs.

def makes_disks: . == "lab.local/disks" or . == "lab.local/pool";

def is_ours: . == "lab.local/volumes" or makes_disks;

# The object of a watch's event, unless it has gone.
def present: select(.type == "ADDED" or .type == "MODIFIED") | .object;

def volume_name: "pvc-\(.metadata.uid)";

# A claim that no pod has placed goes to the first node.
def home: .metadata.annotations["volume.kubernetes.io/selected-node"] // (env.NODE | rtrimstr("-2"));

# Only a disk can be made from a snapshot or from another claim.
def can_be_made:
  (.spec.dataSourceRef == null or (.metadata.annotations["volume.kubernetes.io/storage-provisioner"] | makes_disks))
  and .spec.volumeMode == "Filesystem" and .spec.selector == null;

def order_for_claim:
  select(.metadata.deletionTimestamp == null and home == env.NODE)
  | select(.metadata.annotations["volume.kubernetes.io/storage-provisioner"] | is_ours)
  | .spec.resources.requests.storage as $size
  | if .spec.volumeName == null and can_be_made then
      ["provision", .spec.storageClassName, tojson]
    elif .spec.volumeName == volume_name and .status.phase == "Bound" and .status.capacity.storage != $size then
      ["expand", .metadata.namespace, .metadata.name, volume_name, $size]
    else
      empty
    end
  | join("\t");

def order_for_volume:
  select(.metadata.annotations["pv.kubernetes.io/provisioned-by"] | is_ours)
  | select(.status.phase == "Released" and .spec.persistentVolumeReclaimPolicy == "Delete")
  | select(.spec.nodeAffinity.required.nodeSelectorTerms[0].matchExpressions[0].values == [env.NODE])
  | ["reclaim", .metadata.name]
  | join("\t");

def order_for_snapshot:
  if .type == "DELETED" then
    .object.metadata | ["forget_snapshot", .namespace, .name]
  else
    present | select(.status == null) | ["snapshot", .metadata.namespace, .metadata.name, .spec.source.persistentVolumeClaimName]
  end
  | join("\t");

# Takes a claim. The status of its snapshots is left for a test to write.
def has_manual_snapshots: .metadata.annotations["lab.local/manual-snapshots"] == "true";

def order_for_group:
  select(.status == null)
  | (.spec.source.selector.matchLabels | to_entries | map("\(.key)=\(.value)") | join(",") | @uri) as $selector
  | ["group_snapshot", .metadata.namespace, .metadata.name, .metadata.uid, $selector]
  | join("\t");

def member($arguments):
  $arguments as [$group, $uid, $claim]
  | {apiVersion: "groupsnapshot.storage.k8s.io/v1beta2", kind: "VolumeGroupSnapshot", name: $group, uid: $uid} as $owner
  | {
      apiVersion: "snapshot.storage.k8s.io/v1",
      kind: "VolumeSnapshot",
      metadata: {name: "\($uid)-\($claim)", ownerReferences: [$owner]},
      spec: {source: {persistentVolumeClaimName: $claim}}
    }
  | tojson;

# Takes a StorageClass. Gives the volume's name, cap, source and manifest, or nothing if it is not due yet.
def plan_volume($claim; $volumes):
  ($claim | volume_name) as $name
  | $claim.spec.resources.requests.storage as $size
  | $claim.metadata.annotations as $annotations
  | $annotations["volume.kubernetes.io/selected-node"] as $selected
  | select(.provisioner | is_ours)
  | select($selected != null or .volumeBindingMode == "Immediate")
  | ($annotations["lab.local/capped"] == "true" or .parameters.capped == "true" or (.provisioner | makes_disks)) as $capped
  | (if .provisioner == "lab.local/pool" then "pooled" else "blank" end) as $new
  | ($claim | .spec.dataSourceRef as $from | if $from then "\($from.kind)/\(.metadata.namespace)/\($from.name)" else $new end) as $source
  | {
      apiVersion: "v1",
      kind: "PersistentVolume",
      metadata: {name: $name, annotations: {"pv.kubernetes.io/provisioned-by": .provisioner}},
      spec: {
        storageClassName: .metadata.name,
        persistentVolumeReclaimPolicy: .reclaimPolicy,
        capacity: {storage: $size},
        accessModes: $claim.spec.accessModes,
        claimRef: ({apiVersion: "v1", kind: "PersistentVolumeClaim"} + ($claim.metadata | {namespace, name, uid})),
        local: {path: "\($volumes)/\($name)"},
        nodeAffinity: {required: {nodeSelectorTerms: [
          {matchExpressions: [{key: "kubernetes.io/hostname", operator: "In", values: [env.NODE]}]}
        ]}}
      }
    }
  | "\($name) \(if $capped then $size else "uncapped" end) \($source) \(tojson)";
