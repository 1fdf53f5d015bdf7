# What K3s and its controllers would have written.
apiVersion: v1
kind: Node
metadata:
  name: a
  finalizers: [wrangler.cattle.io/node, wrangler.cattle.io/managed-etcd-controller]
  labels: {kubernetes.io/hostname: a, node-role.kubernetes.io/control-plane: "true", node-role.kubernetes.io/etcd: "true"}
  annotations:
    etcd.k3s.cattle.io/node-name: a-1a2b3c4d
    etcd.k3s.cattle.io/node-address: $IP
    k3s.io/node-args: '["server", "--service-cidr", "10.53.0.0/16", "--token", "********", "--secrets-encryption", "true", "--disable", "traefik"]'
spec: {podCIDR: 10.42.7.0/24, providerID: "k3s://a"}
status: {addresses: [{type: InternalIP, address: $IP}], nodeInfo: {kubeletVersion: $VERSION}}
---
apiVersion: v1
kind: Node
metadata:
  name: b
  finalizers: [wrangler.cattle.io/node]
  labels: {kubernetes.io/hostname: b}
  annotations: {volumes.kubernetes.io/controller-managed-attach-detach: "true"}
spec: {podCIDR: 10.42.9.0/24, providerID: "k3s://b", taints: [{key: node.cloudprovider.kubernetes.io/uninitialized, effect: NoSchedule}]}
status: {nodeInfo: {kubeletVersion: $VERSION}}
---
{apiVersion: v1, kind: Secret, metadata: {name: b.node-password.k3s, namespace: kube-system}, immutable: true, stringData: {hash: "$HASH"}}
---
apiVersion: v1
kind: Secret
metadata:
  name: k3s-serving
  namespace: kube-system
  annotations: {listener.cattle.io/cn-k3s.example.com: k3s.example.com, listener.cattle.io/cn-localhost: localhost, listener.cattle.io/cn-b: b}
---
{apiVersion: k3s.cattle.io/v1, kind: ETCDSnapshotFile, metadata: {name: local-old, finalizers: [wrangler.cattle.io/managed-etcd-snapshots-controller]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: coredns, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: kube-dns}}
  template: {metadata: {labels: {k8s-app: kube-dns}}, spec: {containers: [{name: coredns, image: rancher/mirrored-coredns-coredns}]}}
---
apiVersion: v1
kind: Service
metadata:
  name: kube-dns
  namespace: kube-system
  labels: {objectset.rio.cattle.io/hash: bce283298811743a0386ab510f2f67ef74240c57}
  annotations:
    objectset.rio.cattle.io/id: ""
    objectset.rio.cattle.io/owner-gvk: k3s.cattle.io/v1, Kind=Addon
    objectset.rio.cattle.io/owner-name: coredns
    objectset.rio.cattle.io/owner-namespace: kube-system
spec: {clusterIP: 10.53.0.10, selector: {k8s-app: kube-dns}, ports: [{name: dns, port: 53, protocol: UDP}, {name: dns-tcp, port: 53}, {name: metrics, port: 9153}]}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec: {group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: kube-system, name: metrics-server}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "system:aggregated-metrics-reader"}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: "system:k3s-controller"}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: svclb-shop-12345678, namespace: kube-system, labels: {svccontroller.k3s.cattle.io/svcname: shop}}
spec:
  selector: {matchLabels: {app: svclb}}
  template: {metadata: {labels: {app: svclb}}, spec: {containers: [{name: lb, image: rancher/klipper-lb}]}}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local-path, annotations: {storageclass.kubernetes.io/is-default-class: "true", defaultVolumeType: local, objectset.rio.cattle.io/id: ""}}
provisioner: rancher.io/local-path
volumeBindingMode: WaitForFirstConsumer
---
apiVersion: v1
kind: ConfigMap
metadata: {name: local-path-config, namespace: kube-system}
data: {config.json: '{"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": ["/var/lib/rancher/k3s/storage"]}]}'}
---
# The user's.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mine
  labels: {objectset.rio.cattle.io/hash: 0e1f9d5c1b0c4f7a8a3f2a6f0f1c2d3e4f5a6b7c}
  annotations: {objectset.rio.cattle.io/id: "", objectset.rio.cattle.io/owner-gvk: "k3s.cattle.io/v1, Kind=Addon", objectset.rio.cattle.io/owner-name: mine, objectset.rio.cattle.io/owner-namespace: kube-system}
data: {from: k3s}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}
---
apiVersion: v1
kind: Service
metadata: {name: shop, finalizers: [service.kubernetes.io/load-balancer-cleanup]}
spec: {type: LoadBalancer, clusterIP: 10.53.1.2, selector: {app: shop}, ports: [{port: 8000, targetPort: 8080}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: pvc-1, annotations: {pv.kubernetes.io/provisioned-by: rancher.io/local-path}}
spec:
  storageClassName: local-path
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Mi}
  persistentVolumeReclaimPolicy: Delete
  local: {path: /var/lib/rancher/k3s/storage/pvc-1_default_data}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [b]}]}]}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
spec: {storageClassName: local-path, volumeName: pvc-1, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: shop, labels: {app: shop}}
spec:
  nodeName: b
  terminationGracePeriodSeconds: 1
  containers: [{name: shop, image: "localhost/test/app:1", volumeMounts: [{name: data, mountPath: /data}]}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata: {name: app, finalizers: [wrangler.cattle.io/on-helm-chart-remove]}
spec: {chart: "https://%{KUBERNETES_API}%/static/charts/app.tgz"}
status: {jobName: helm-install-app, conditions: [{type: Failed, status: "False"}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: helm-install-app, labels: {helmcharts.helm.cattle.io/chart: app}}
spec: {template: {spec: {restartPolicy: OnFailure, containers: [{name: helm, image: rancher/klipper-helm}]}}}
