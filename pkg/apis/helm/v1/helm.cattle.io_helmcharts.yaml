---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: helmcharts.helm.cattle.io
spec:
  group: helm.cattle.io
  names:
    kind: HelmChart
    listKind: HelmChartList
    plural: helmcharts
    shortNames:
    - hc
    singular: helmchart
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.repo
      name: Repo
      type: string
    - jsonPath: .spec.chart
      name: Chart
      type: string
    - jsonPath: .spec.version
      name: Version
      type: string
    - jsonPath: .status.release.namespace
      name: TargetNamespace
      type: string
    - jsonPath: .status.conditions[?(@.type=="Failed")].reason
      name: State
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: HelmChart is a Helm release of the same name. Deleting it uninstalls
          the release.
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
            description: Spec says which chart to install, and how.
            properties:
              authPassCredentials:
                description: AuthPassCredentials sends the password also to other
                  hosts than the repository's.
                type: boolean
              authSecret:
                description: AuthSecret has the keys username and password.
                properties:
                  name:
                    type: string
                type: object
              backOffLimit:
                description: BackOffLimit has no effect.
                format: int32
                type: integer
              bootstrap:
                description: Bootstrap has no effect.
                type: boolean
              chart:
                description: Chart is a name in repo, the URL of an archive, or an
                  oci:// reference.
                type: string
              chartContent:
                description: ChartContent is an archive in base64. It is used in place
                  of chart.
                type: string
              createNamespace:
                type: boolean
              dockerRegistrySecret:
                description: DockerRegistrySecret has the key .dockerconfigjson, for
                  an OCI registry.
                properties:
                  name:
                    type: string
                type: object
              driver:
                description: Driver is the kind of object in which Helm records a
                  release. The default is secret.
                enum:
                - secret
                - configmap
                type: string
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
              helmVersion:
                description: HelmVersion has no effect.
                type: string
              insecureSkipTLSVerify:
                type: boolean
              jobImage:
                description: JobImage has no effect.
                type: string
              plainHTTP:
                type: boolean
              podSecurityContext:
                description: PodSecurityContext has no effect.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              repo:
                description: Repo is the URL of a chart repository.
                type: string
              repoCA:
                description: RepoCA holds the repository's CAs in PEM.
                type: string
              repoCAConfigMap:
                description: RepoCAConfigMap holds more of them.
                properties:
                  name:
                    type: string
                type: object
              securityContext:
                description: SecurityContext has no effect.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              serverSide:
                description: ServerSide says whether objects are applied on the server.
                  With auto, the default, a release keeps its method.
                enum:
                - "true"
                - "false"
                - auto
                type: string
              set:
                additionalProperties:
                  anyOf:
                  - type: integer
                  - type: string
                  x-kubernetes-int-or-string: true
                description: Set holds single values, which override all others.
                type: object
              takeOwnership:
                description: TakeOwnership takes over objects that exist already.
                type: boolean
              targetNamespace:
                description: TargetNamespace is the release's. The default is this
                  object's own.
                type: string
              timeout:
                description: Timeout bounds each hook. The default is 300s.
                pattern: ^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$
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
              version:
                description: Version is the chart's. Without it, the latest is installed,
                  and kept until repo or chart changes.
                type: string
            type: object
          status:
            description: Status says how the last run of Helm went.
            properties:
              chart:
                description: Chart is the one that was last installed.
                properties:
                  source:
                    description: Source is a digest of where it came from.
                    type: string
                  version:
                    type: string
                type: object
              conditions:
                description: Conditions are JobCreated, which is true once Helm has
                  been run, and Failed.
                items:
                  description: A Condition is one fact about a HelmChart.
                  properties:
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              digest:
                description: Digest is that of the chart and the values that were
                  last installed.
                type: string
              release:
                description: Release is set before Helm first runs.
                properties:
                  driver:
                    description: Driver is the kind of object in which Helm records
                      a release. The default is secret.
                    enum:
                    - secret
                    - configmap
                    type: string
                  namespace:
                    type: string
                required:
                - driver
                - namespace
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
