# What no API says of a CSI driver, by its name. Any other is taken at the CSI specification's word.
#
#   copiesFiles   Its snapshots and clones are copies of the live files, and so of no one instant.
#   mountsOnce    It refuses a second mount of a volume, unless the storage class has these parameters.

# kubernetes-csi/csi-driver-nfs, pkg/nfs/tar.go. A restore also loses owners, hard links and attributes.
nfs.csi.k8s.io: {copiesFiles: true}

# kubernetes-csi/csi-driver-host-path, pkg/hostpath/hostpath.go.
hostpath.csi.k8s.io: {copiesFiles: true}

# openebs/zfs-localpv#152 and openebs/lvm-localpv#281.
zfs.csi.openebs.io: {mountsOnce: {unless: {shared: "yes"}}}
local.csi.openebs.io: {mountsOnce: {unless: {shared: "yes"}}}
