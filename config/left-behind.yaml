# Kinds that never move, as KIND.GROUP, with * for every kind of a group.
#
#   reason      What a run says of their objects.
#   uncounted   They are not listed, being records, or other views of objects that are.

- reason: it records what happened at the source
  uncounted: true
  kinds: [Event, "*.events.k8s.io", Migration.stork.libopenstorage.org]

- reason: it is a view, and is not stored
  uncounted: true
  kinds:
    - "*.authentication.k8s.io"
    - "*.authorization.k8s.io"
    - "*.authorization.openshift.io"
    - "*.metrics.k8s.io"
    - "*.custom.metrics.k8s.io"
    - "*.external.metrics.k8s.io"
    - Ingress.extensions
    - ImageStreamTag.image.openshift.io
    - ImageTag.image.openshift.io

- reason: it is held by a process of the source
  kinds: ["*.coordination.k8s.io"]

- reason: it is a snapshot in the source's storage
  kinds: ["*.snapshot.storage.k8s.io", "*.groupsnapshot.storage.k8s.io", "*.volumesnapshot.external-storage.k8s.io"]

- reason: it directs the source's own Drover, Stork or Portworx
  kinds: ["*.drover.io", "*.stork.libopenstorage.org", "*.autopilot.libopenstorage.org", "*.core.libopenstorage.org", "*.kdmp.portworx.com"]

- reason: it would import its disk again, which arrives as a claim
  kinds: [DataVolume.cdi.kubevirt.io]

- reason: the destination's controllers make their own
  kinds:
    - ControllerRevision.apps
    - PodCertificateRequest.certificates.k8s.io
    - CiliumEndpoint.cilium.io
    - VirtualMachineInstance.kubevirt.io
    - VirtualMachineInstanceMigration.kubevirt.io
    - CSIStorageCapacity.storage.k8s.io
    - PolicyReport.wgpolicyk8s.io
    - EphemeralReport.reports.kyverno.io
