# An account that may read the metrics of Kubernetes's programs, and no objects.
apiVersion: v1
kind: ServiceAccount
metadata: {name: quorate-metrics, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: quorate-metrics}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:monitoring"}
subjects: [{kind: ServiceAccount, name: quorate-metrics, namespace: kube-system}]
---
# Kubernetes fills in a token that lasts until this Secret is deleted.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: quorate-metrics
  namespace: kube-system
  annotations: {kubernetes.io/service-account.name: quorate-metrics}
