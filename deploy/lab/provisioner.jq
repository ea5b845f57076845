# The provisioner's decisions. An order is one of its functions and the arguments, between tabs.

def provisioner: "lab.local/volumes";

def volume_name: "pvc-\(.metadata.uid)";

# A claim that no pod has placed goes to the first node.
def home: .metadata.annotations["volume.kubernetes.io/selected-node"] // (env.NODE | rtrimstr("-2"));

# A directory cannot be a block device, a clone or somebody's labelled volume.
def wants_an_empty_directory:
  .spec | .volumeMode == "Filesystem" and .dataSourceRef == null and .selector == null;

def order_for_claim:
  select(.metadata.deletionTimestamp == null and home == env.NODE)
  | select(.metadata.annotations["volume.kubernetes.io/storage-provisioner"] == provisioner)
  | .spec.resources.requests.storage as $size
  | if .spec.volumeName == null and wants_an_empty_directory then
      ["provision", .spec.storageClassName, tojson]
    elif .spec.volumeName == volume_name and .status.phase == "Bound" and .status.capacity.storage != $size then
      ["expand", .metadata.namespace, .metadata.name, volume_name, $size]
    else
      empty
    end
  | join("\t");

def order_for_volume:
  select(.metadata.annotations["pv.kubernetes.io/provisioned-by"] == provisioner)
  | select(.status.phase == "Released" and .spec.persistentVolumeReclaimPolicy == "Delete")
  | select(.spec.nodeAffinity.required.nodeSelectorTerms[0].matchExpressions[0].values == [env.NODE])
  | ["reclaim", .metadata.name]
  | join("\t");

# Takes a StorageClass. Gives the volume's name, cap and manifest, or nothing if it is not due yet.
def plan_volume($claim; $volumes):
  ($claim | volume_name) as $name
  | $claim.spec.resources.requests.storage as $size
  | $claim.metadata.annotations as $annotations
  | $annotations["volume.kubernetes.io/selected-node"] as $selected
  | select(.provisioner == provisioner)
  | select($selected != null or .volumeBindingMode == "Immediate")
  | ($annotations["lab.local/capped"] == "true" or .parameters.capped == "true") as $capped
  | {
      apiVersion: "v1",
      kind: "PersistentVolume",
      metadata: {name: $name, annotations: {"pv.kubernetes.io/provisioned-by": provisioner}},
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
  | "\($name) \(if $capped then $size else "uncapped" end) \(tojson)";
