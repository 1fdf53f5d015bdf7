apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quorate-etcd-node-metadata
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [nodes, nodes/status]
  matchConditions:
    - name: kubelet
      expression: "'system:nodes' in request.userInfo.groups"
  variables:
    - name: after
      expression: "object.metadata.?annotations.orValue({})"
    - name: before
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
  validations:
    - expression: >-
        variables.after.all(k, !k.startsWith('{{.Prefix}}') || (k in variables.before && variables.before[k] == variables.after[k])) &&
        variables.before.all(k, !k.startsWith('{{.Prefix}}') || k in variables.after)
      message: a kubelet may not set or change the {{.Prefix}}* annotations; use an administrator's kubeconfig
      reason: Forbidden
    - expression: >-
        ('{{.Finalizer}}' in object.metadata.?finalizers.orValue([])) ==
        (oldObject != null && '{{.Finalizer}}' in oldObject.metadata.?finalizers.orValue([]))
      message: a kubelet may not add or remove the finalizer {{.Finalizer}}
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quorate-etcd-node-metadata
spec:
  policyName: quorate-etcd-node-metadata
  validationActions: [Deny]
