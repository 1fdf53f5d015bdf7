apiVersion: apps/v1
kind: StatefulSet
metadata: {name: shop}
spec:
  serviceName: shop
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      nodeSelector: {kubernetes.io/hostname: "{{.Values.node}}"}
      securityContext: {runAsUser: 1000, fsGroup: 2000}
      containers:
        - name: shop
          image: "{{.Values.image}}"
          ports: [{name: web, containerPort: 8080}]
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}
---
apiVersion: v1
kind: Service
metadata: {name: shop}
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector: {app: shop}
  ports: [{port: 8000, targetPort: web}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: shop}
spec:
  podSelector: {matchLabels: {app: shop}}
  ingress:
    - from: [{ipBlock: {cidr: "{{.Values.customer}}/32"}}, {podSelector: {matchLabels: {role: friend}}}]
      ports: [{port: web}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: confined}
spec:
  podSelector: {matchLabels: {role: confined}}
  policyTypes: [Egress]
