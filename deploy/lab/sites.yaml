# What `deploy/demo --waves` moves beside the shop: a front page, and the catalogue that it calls.
apiVersion: v1
kind: Namespace
metadata: {name: catalogue}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: catalogue, namespace: catalogue, labels: {demo: waves}}
spec:
  selector: {matchLabels: {app: catalogue}}
  template:
    metadata: {labels: {app: catalogue}}
    spec:
      containers:
        - name: server
          image: lab.local/busybox:1
          command: [sh, -c, 'trap exit TERM; cd /tmp; echo "the catalogue, from $NODE" >index.html; httpd -f -p 8080 & wait']
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          ports: [{containerPort: 8080}]
---
apiVersion: v1
kind: Service
metadata: {name: catalogue, namespace: catalogue}
spec:
  selector: {app: catalogue}
  ports: [{port: 80, targetPort: 8080}]
---
apiVersion: v1
kind: Namespace
metadata: {name: front}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: front, namespace: front, labels: {demo: waves}}
spec:
  selector: {matchLabels: {app: front}}
  template:
    metadata: {labels: {app: front}}
    spec:
      containers:
        - name: page
          image: lab.local/busybox:1
          command: [sh, -c, 'trap exit TERM; sleep infinity & wait']
          env: [{name: CATALOGUE, value: 'http://catalogue.catalogue.svc.cluster.local/'}]
