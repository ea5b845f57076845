apiVersion: v2
name: drover
description: Moves running, stateful applications between Kubernetes clusters
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [migration, disaster-recovery, stork, appwrapper]
annotations:
  artifacthub.io/license: Apache-2.0
