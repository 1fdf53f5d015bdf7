apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {team: tea}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: default, namespace: shop}
imagePullSecrets: [{name: registry}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: prices, namespace: shop}
data: {tea: "3"}
---
apiVersion: v1
kind: Secret
metadata: {name: till, namespace: shop}
stringData: {pin: open-sesame}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: v1
kind: Service
metadata: {name: admin, namespace: shop}
spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, nodePort: 30099}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: "web:1"}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: stocktaking, namespace: shop}
spec:
  template:
    spec: {restartPolicy: Never, containers: [{name: count, image: "web:1"}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: opening, namespace: shop}
spec:
  completions: 0
  template:
    spec: {restartPolicy: Never, containers: [{name: open, image: "web:1"}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: orders}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], persistentVolumeReclaimPolicy: Retain, hostPath: {path: /srv/orders}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: orders, namespace: shop}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: example.com/v1
kind: Teapot
metadata: {name: brown, namespace: shop}
spec: {cups: 6}
