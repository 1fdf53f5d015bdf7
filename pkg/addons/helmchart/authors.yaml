apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: quorate-helm-authors
spec:
  failurePolicy: Fail
  # A later webhook or policy may change the contents.
  reinvocationPolicy: IfNeeded
  matchConstraints:
    resourceRules:
      - apiGroups: [helm.cattle.io]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [helmcharts, helmchartconfigs]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [secrets, configmaps]
  matchConditions:
    # Helm reads a ConfigMap only as a record or for CAs. Kubernetes publishes the cluster's own CA in every namespace.
    - name: helm-could-read-it
      expression: >-
        request.resource.resource != 'configmaps' ||
        object.metadata.?labels.owner.orValue('') == 'helm' ||
        'quorate.dev/authors' in object.metadata.?annotations.orValue({}) ||
        (request.userInfo.username != 'system:serviceaccount:kube-system:root-ca-cert-publisher' &&
         object.?data.orValue({}).exists(key, object.data[key].contains('-----BEGIN')))
    # An administrator's writes pass as they are, so that an object which is put back keeps its authors.
    # The dry run is how the controller finds out that this policy is in force.
    - name: no-administrator
      expression: >-
        (request.dryRun && object.metadata.?annotations[?'quorate.dev/authors'].orValue('') == 'check') ||
        !authorizer.group('*').resource('*').check('*').allowed()
  variables:
    - name: annotations
      expression: object.metadata.?annotations.orValue({})
    - name: oldAnnotations
      expression: "oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})"
    - name: before
      expression: variables.oldAnnotations[?'quorate.dev/authors'].orValue('')
    - name: annotated
      expression: "'quorate.dev/authors' in variables.annotations"
    - name: changed
      expression: >-
        oldObject == null || (request.resource.group == ''
          ? object.?data.orValue({}) != oldObject.?data.orValue({}) ||
            (object.metadata.?labels.owner.orValue('') == 'helm' && object.metadata.labels != oldObject.metadata.?labels.orValue({}))
          : object.?spec.orValue({}) != oldObject.?spec.orValue({}) ||
            ['quorate.dev/adopt-release', 'quorate.dev/trusted-authors', 'quorate.dev/recovered', 'helmcharts.helm.cattle.io/unmanaged'].exists(key,
              variables.annotations[?key] != variables.oldAnnotations[?key]))
    - name: extra
      expression: "has(request.userInfo.extra) ? request.userInfo.extra : {}"
    # What tells one credential of a user from the next is left out.
    - name: writer
      expression: >-
        '{"v":1,"username":' + strings.quote(request.userInfo.username) +
        ',"groups":[' + request.userInfo.?groups.orValue([]).map(group, strings.quote(group)).join(',') +
        '],"extra":{' + variables.extra.filter(key, key != 'quorate.dev/authors' && !key.startsWith('authentication.kubernetes.io/')).map(key,
          strings.quote(key) + ':[' + variables.extra[key].map(value, strings.quote(value)).join(',') + ']').sort().join(',') + '}}'
    # Whoever removes the annotation answers for all of the object. A list that is too long gives way
    # to a line which Helm refuses, so that it never keeps the object from being written.
    - name: earlier
      expression: >-
        !variables.annotated || variables.before == '' ? [] :
        size(variables.before) > 32768 ? ['too many to list'] : variables.before.split('\n')
    # When Helm acts for several authors, it names the others in its user's extra.
    - name: after
      expression: >-
        variables.changed || (variables.before != '' && !variables.annotated)
          ? ([variables.writer] + variables.extra[?'quorate.dev/authors'].orValue([]) + variables.earlier).distinct().join('\n')
          : variables.before
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.after == ''
            ? (variables.annotated ? [JSONPatch{op: 'remove', path: '/metadata/annotations/quorate.dev~1authors'}] : [])
            : size(variables.annotations) == 0
              ? [JSONPatch{op: 'add', path: '/metadata/annotations', value: {'quorate.dev/authors': variables.after}}]
              : [JSONPatch{op: 'add', path: '/metadata/annotations/quorate.dev~1authors', value: variables.after}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: quorate-helm-authors
spec:
  policyName: quorate-helm-authors
---
# A write of the status cannot be given an author, and it says which release to uninstall and which version to keep.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: quorate-helm-status
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [helm.cattle.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [helmcharts/status]
  validations:
    - expression: >-
        ['release', 'digest', 'chart'].all(key, object.?status[?key] == oldObject.?status[?key]) ||
        authorizer.group('*').resource('*').check('*').allowed()
      message: only quorate and administrators may change a HelmChart's status; change its spec
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: quorate-helm-status
spec:
  policyName: quorate-helm-status
  validationActions: [Deny]
