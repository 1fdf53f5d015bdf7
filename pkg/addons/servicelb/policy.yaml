apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quorate-servicelb-ports
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [services]
  matchConditions:
    - name: served
      expression: >-
        object.spec.type == 'LoadBalancer' &&
        oldObject.?status.?loadBalancer.?ingress.orValue([]).exists(i, has(i.ports) && has(i.ip) && i.?ipMode.orValue('') == 'VIP') &&
        dyn(oldObject.metadata).?managedFields.orValue([]).exists(f, f.manager == '$MANAGER')
  validations:
    - expression: >-
        object.spec.ports.all(p, !(string(p.port) + '/' + p.protocol in [$PORTS]))
      message: the cluster needs that port on the Nodes' addresses; choose another
    - expression: >-
        object.metadata.?annotations[?'$SSH'].orValue('') == 'true' || object.spec.ports.all(p, p.port != 22 || p.protocol != 'TCP')
      message: port 22 would cut off SSH to the Nodes; choose another, or move SSH and annotate the Service with $SSH=true
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quorate-servicelb-ports
spec:
  policyName: quorate-servicelb-ports
  validationActions: [Deny]
