# A patch for a driver's controller, whose volume socket-dir holds csi.sock:
#   kubectl patch deployment csi-controller -n kube-system --patch-file deploy/resizer/sidecar.yaml
spec:
  template:
    spec:
      containers:
        - name: csi-resizer
          image: drover:0.1.0
          command: [drover, resizer]
          args:
            - --csi-address=/csi/csi.sock
            - --leader-election
            - --http-endpoint=:8080
          livenessProbe:
            httpGet: {path: /healthz/leader-election, port: 8080}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsUser: 0 # Most drivers let only root connect to their socket.
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: socket-dir
              mountPath: /csi
