# PostgreSQL on a claim, for the tests and benchmarks of cutovers. `lab postgres` loads its image.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  replicas: 1
  # Scaling to zero would delete the claim, unless Drover saw to it.
  persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      securityContext: {runAsUser: 999, runAsGroup: 999}
      containers:
        - name: postgres
          image: lab.local/postgres:1
          env:
            - {name: PGDATA, value: /data/postgres}
          command:
            - sh
            - -c
            - |
              if [ ! -e "$PGDATA" ]; then
                initdb --auth trust --no-locale --no-sync
                echo 'host all all all trust' >>"$PGDATA/pg_hba.conf"
              fi
              postgres -c 'listen_addresses=*' -c unix_socket_directories=/tmp &
              # On TERM it would wait for its clients to leave. INT is what its own images send.
              trap 'kill -INT $!; wait $!' TERM
              wait
          readinessProbe:
            exec:
              command: [pg_isready, --host, /tmp]
            periodSeconds: 1
            timeoutSeconds: 10
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  type: NodePort
  selector: {app: postgres}
  ports:
    - port: 5432
