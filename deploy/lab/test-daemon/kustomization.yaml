# The daemon that the integration tests share.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../../manifests

patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: drover
        namespace: drover-system
      spec:
        replicas: 1
        template:
          spec:
            containers:
              - name: drover
                env:
                  # Objects with this label belong to a test that runs a daemon of its own.
                  - {name: DROVER_WATCH_SELECTOR, value: "!test-daemon"}
                  - {name: DROVER_APPWRAPPERS__SELECTOR, value: "!test-daemon"}
                  # So that every cutover of the tests goes by a journal, where it can.
                  - {name: DROVER_MOVER__JOURNAL_FROM_FILES, value: "0"}
                  # Nearly all that the tests call from is a node with a relay.
                  - {name: DROVER_BRIDGE__SETTLE, value: 1s}
                  # Tests of bad input wait these out.
                  - {name: DROVER_RETRY__GIVE_UP_AFTER, value: 15s}
                  - {name: DROVER_TIMEOUTS__REFERENCE, value: 5s}
                  - {name: DROVER_TIMEOUTS__MOVER_START, value: 60s}
