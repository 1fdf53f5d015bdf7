apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "{{.}}"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "{{.}}"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "{{.}}"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "{{.}}"}
