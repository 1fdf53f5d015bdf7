apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quorate-etcd-even-size
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [quorate.dev]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [etcdclusters, etcdclusters/scale]
  variables:
    - name: size
      expression: "object.?spec.?size.orValue(object.?spec.?replicas.orValue(1))"
  validations:
    - expression: "variables.size % 2 == 1 || variables.size == 2 && object.?spec.?witness.hasValue()"
      message: an even size survives no more failures than the odd size below it, and needs more voters for a quorum, unless it is 2 and spec.witness is set
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quorate-etcd-even-size
spec:
  policyName: quorate-etcd-even-size
  validationActions: [Warn]
