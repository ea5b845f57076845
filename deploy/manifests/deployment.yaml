apiVersion: apps/v1
kind: Deployment
metadata:
  name: drover
  namespace: drover-system
  labels:
    app.kubernetes.io/name: drover
spec:
  replicas: 1
  # Only the leader works, and it resumes any run, so an overlap would gain nothing.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: drover
      app.kubernetes.io/component: daemon
  template:
    metadata:
      labels:
        app.kubernetes.io/name: drover
        app.kubernetes.io/component: daemon
      annotations:
        mover-image: drover # Kustomize keeps this equal to the image below.
    spec:
      serviceAccountName: drover
      # A Service named drover would add DROVER_* variables, which the daemon reads as settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: drover
          image: drover
          imagePullPolicy: IfNotPresent
          command: [drover, daemon, --config, /etc/drover/drover.toml]
          env:
            - name: DROVER_MOVER__IMAGE
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['mover-image']
          ports:
            - name: http
              containerPort: 8099
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/drover
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: drover
