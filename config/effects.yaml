# Kinds that act on the world as soon as they exist, and what keeps a parked copy from that. A copy has no status, so
# finished work looks new. Each comment gives the repository, and the part of it, that the entry follows.
#
#   kinds      As KIND.GROUP. A * stands for any kind, or for the beginning of a group.
#   when       Only objects of which all these signs hold. Signs and fields are as in an ApplicationRegistration.
#   skip       They stay behind, for this reason, unless they are annotated include-resource.
#   lasts      Though they are skipped, their pods do not end by themselves, and count as their owner's.
#   hold       They wait in a ConfigMap until activation. This is for the whole kind.
#   park       Fields to set until activation, and at the source when that is stopped. Guards alone leave the source be.
#   set        Fields that the copy has for good.
#   remark     What their entries say.

# kubernetes-sigs/aws-load-balancer-controller: docs/guide/targetgroupbinding
- kinds: [TargetGroupBinding.elbv2.k8s.aws]
  when: [{label: ingress.k8s.aws/stack-name}]
  skip: its controller makes one for each Ingress
- kinds: [TargetGroupBinding.elbv2.k8s.aws]
  when: [{label: service.k8s.aws/stack-name}]
  skip: its controller makes one for each Service
- kinds: [TargetGroupBinding.elbv2.k8s.aws]
  when: [{path: spec.multiClusterTargetGroup, values: ["true"], not: true}]
  hold: true
  remark: once it is activated, it and the source's deregister each other's targets, so delete the source's then

# tektoncd/pipeline: docs/pipelineruns.md; argoproj/argo-workflows: pkg/apis; vmware-tanzu/velero: pkg/controller
- kinds:
    - PipelineRun.tekton.dev
    - TaskRun.tekton.dev
    - CustomRun.tekton.dev
    - Workflow.argoproj.io
    - WorkflowTaskResult.argoproj.io
    - Backup.velero.io
    - Restore.velero.io
    - DeleteBackupRequest.velero.io
    - PodVolumeBackup.velero.io
    - PodVolumeRestore.velero.io
    - DataUpload.velero.io
    - DataDownload.velero.io
  skip: it is one run of some work, which its copy would do again
- kinds: [CronWorkflow.argoproj.io, ScheduledBackup.postgresql.cnpg.io]
  park: [{path: spec.suspend, type: bool}]
- kinds: [Schedule.velero.io]
  park: [{path: spec.paused, type: bool}]

# Their operators' controllers. Deleting a copy of Percona's would also erase the backup that both share.
- kinds:
    - Backup.postgresql.cnpg.io
    - PerconaXtraDBClusterBackup.pxc.percona.com
    - PerconaXtraDBClusterRestore.pxc.percona.com
    - PerconaServerMongoDBBackup.psmdb.percona.com
    - PerconaServerMongoDBRestore.psmdb.percona.com
    - PerconaPGBackup.pgv2.percona.com
    - PerconaPGRestore.pgv2.percona.com
    - Restore.k8s.mariadb.com
    - CouchbaseBackupRestore.couchbase.com
    - VirtualMachineSnapshot.snapshot.kubevirt.io
    - VirtualMachineRestore.snapshot.kubevirt.io
  skip: it is one backup or restore, which its copy would do again
- kinds: [Backup.k8s.mariadb.com]
  when: [{path: spec.schedule, not: true}]
  skip: it is one backup, which its copy would do again
- kinds: [Backup.k8s.mariadb.com]
  park: [{path: spec.schedule.suspend, type: bool, when: [{path: spec.schedule}]}]

# strimzi/strimzi-kafka-operator: proc-cluster-recovery-volume.adoc
- kinds: [StrimziPodSet.core.strimzi.io]
  skip: its operator makes it again, and its copy would start its pods at once
  lasts: true

# mariadb-operator/mariadb-operator: docs/galera.md
- kinds: [MariaDB.k8s.mariadb.com]
  when: [{path: spec.galera.enabled, values: ["true"]}]
  remark: Galera starts on old claims only by its recovery, so leave that enabled

# kubevirt/containerized-data-importer: doc/datavolume-claim-adoption.md
- kinds: [PersistentVolumeClaim]
  when: [{path: metadata.ownerReferences.0.kind, values: [DataVolume]}]
  set: [{annotation: cdi.kubevirt.io/allowClaimAdoption, type: string, value: "true"}]
  remark: a DataVolume of its name may adopt it

# cert-manager/website: devops-tips/backup.md. A Certificate finds its Secret there, since Secrets go first.
- kinds: [Order.acme.cert-manager.io, Challenge.acme.cert-manager.io, CertificateRequest.cert-manager.io]
  skip: its copy would order a certificate again

# argoproj/argo-cd: docs/user-guide/auto_sync.md, docs/operator-manual/applicationset. The guards keep the deletion of a
# paused one from taking its claims along.
- kinds: [Application.argoproj.io]
  hold: true
  park:
    - {path: spec.syncPolicy.automated, type: absent, when: [{path: spec.syncPolicy.automated.enabled, values: ["false"], not: true}]}
    - {path: metadata.finalizers, type: without, value: resources-finalizer.argocd.argoproj.io, guard: true}
    - {path: metadata.finalizers, type: without, value: resources-finalizer.argocd.argoproj.io/background, guard: true}
    - {path: metadata.finalizers, type: without, value: resources-finalizer.argocd.argoproj.io/foreground, guard: true}
- kinds: [ApplicationSet.argoproj.io]
  hold: true
  park:
    - {path: spec.ignoreApplicationDifferences, type: with, value: '{"jsonPointers": ["/spec/syncPolicy"]}'}
    - {path: spec.syncPolicy.preserveResourcesOnDeletion, type: bool, guard: true}

# fluxcd/kustomize-controller, helm-controller, image-automation-controller: docs/spec
- kinds: [Kustomization.kustomize.toolkit.fluxcd.io, HelmRelease.helm.toolkit.fluxcd.io, ImageUpdateAutomation.image.toolkit.fluxcd.io]
  park: [{path: spec.suspend, type: bool}]

# crossplane/docs: managed-resources.md. Two that are live would both own one thing.
- kinds: ["*.*.upbound.io", "*.*.crossplane.io"]
  when: [{path: spec.forProvider}]
  park: [{annotation: crossplane.io/paused, type: string, value: "true"}]

# kubernetes-sigs/external-dns: docs/annotations. The second key is that of 0.22 and later.
- kinds: [Ingress.networking.k8s.io]
  park: &dns
    - {annotation: external-dns.alpha.kubernetes.io/controller, type: string, value: none, guard: true}
    - {annotation: external-dns.kubernetes.io/controller, type: string, value: none, guard: true}
- kinds: [Service]
  when: [{annotation: external-dns.alpha.kubernetes.io/hostname}]
  park: *dns
- kinds: [Service]
  when: [{annotation: external-dns.kubernetes.io/hostname}]
  park: *dns

# external-secrets/external-secrets: docs/guides/generator.md, docs/api/pushsecret.md
- kinds: [PushSecret.external-secrets.io, ExternalSecret.external-secrets.io]
  hold: true
- kinds: [ExternalSecret.external-secrets.io]
  when:
    - {path: spec.dataFrom.*.sourceRef.generatorRef.kind}
    - {path: spec.target.immutable, values: ["true"], not: true}
    # One that is meant to be renewed, such as a registry's token, must go on changing.
    - {path: spec.dataFrom.*.sourceRef.generatorRef.kind, values: ["", Password, UUID, SSHKey]}
  set: [{path: spec.target.immutable, type: bool, guard: true}]
  remark: spec.target.immutable is set, since its generator would replace the Secret that the data was made with
