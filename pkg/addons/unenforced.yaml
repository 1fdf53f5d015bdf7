apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quorate-network-policy-unenforced
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - apiGroups: [networking.k8s.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [networkpolicies]
  validations:
    - expression: "false"
      message: $MESSAGE
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quorate-network-policy-unenforced
spec:
  policyName: quorate-network-policy-unenforced
  validationActions: [Warn]
