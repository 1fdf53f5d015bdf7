---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: helmchartconfigs.helm.cattle.io
spec:
  group: helm.cattle.io
  names:
    kind: HelmChartConfig
    listKind: HelmChartConfigList
    plural: helmchartconfigs
    shortNames:
    - hcc
    singular: helmchartconfig
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: HelmChartConfig overrides the HelmChart of the same name and
          namespace.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            description: Settings are what a HelmChartConfig can override.
            properties:
              failurePolicy:
                description: |-
                  FailurePolicy says what follows a failed release: retry, the default, upgrades it again; abort leaves it until the
                  HelmChart changes; reinstall uninstalls it first, which may delete its data.
                enum:
                - retry
                - abort
                - reinstall
                type: string
              forceConflicts:
                type: boolean
              serverSide:
                description: ServerSide says whether objects are applied on the server.
                  With auto, the default, a release keeps its method.
                enum:
                - "true"
                - "false"
                - auto
                type: string
              values:
                description: Values overrides valuesContent.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              valuesContent:
                description: ValuesContent holds values as YAML text.
                type: string
              valuesSecrets:
                description: ValuesSecrets override both.
                items:
                  description: A ValuesSecret names keys of a Secret in the same namespace
                    that hold values as YAML.
                  properties:
                    ignoreUpdates:
                      description: IgnoreUpdates makes the Secret optional, and a
                        change of it no reason to upgrade.
                      type: boolean
                    keys:
                      items:
                        type: string
                      type: array
                    name:
                      type: string
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: true
