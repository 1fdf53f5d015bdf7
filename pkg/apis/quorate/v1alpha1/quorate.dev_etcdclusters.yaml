---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: etcdclusters.quorate.dev
spec:
  group: quorate.dev
  names:
    kind: EtcdCluster
    listKind: EtcdClusterList
    plural: etcdclusters
    singular: etcdcluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="AllMembersReady")].status
      name: All-Members-Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="BackupReady")].status
      name: Backup-Ready
      type: string
    - jsonPath: .status.voters
      name: Voters
      type: integer
    - jsonPath: .spec.size
      name: Size
      type: integer
    - jsonPath: .status.faultTolerance
      name: Tolerates
      type: integer
    - jsonPath: .status.leader
      name: Leader
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Progressing")].reason
      name: Progress
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: EtcdCluster describes the cluster's embedded etcd.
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
            default: {}
            description: Spec is what an operator asks for. With nothing set, every
              server is a voter and none is upgraded.
            properties:
              agents:
                description: Agents says whether and how agents follow Version.
                properties:
                  drain:
                    description: Drain evicts an agent's Pods first, within their
                      disruption budgets.
                    type: boolean
                  maxUnavailable:
                    description: MaxUnavailable is how many are upgraded at a time.
                      The default is 1.
                    format: int32
                    minimum: 1
                    type: integer
                  upgrade:
                    description: Upgrade has them follow it, once all servers have
                      reached it.
                    type: boolean
                type: object
              digests:
                additionalProperties:
                  description: Digest is a SHA-256 in hexadecimal.
                  maxLength: 64
                  pattern: ^[0-9a-fA-F]{64}$
                  type: string
                description: Digests pins the SHA-256 of that release's archive, by
                  architecture.
                maxProperties: 2
                type: object
                x-kubernetes-validations:
                - message: the architectures are amd64 and arm64
                  rule: self.all(arch, arch in ['amd64', 'arm64'])
              members:
                description: Members overrides the version for some servers.
                items:
                  description: MemberSpec is the version of one server.
                  properties:
                    digests:
                      additionalProperties:
                        description: Digest is a SHA-256 in hexadecimal.
                        maxLength: 64
                        pattern: ^[0-9a-fA-F]{64}$
                        type: string
                      description: Digests holds a SHA-256 for each architecture.
                      maxProperties: 2
                      type: object
                      x-kubernetes-validations:
                      - message: the architectures are amd64 and arm64
                        rule: self.all(arch, arch in ['amd64', 'arm64'])
                    name:
                      description: Name is that of its Node.
                      maxLength: 253
                      type: string
                    version:
                      description: Version names a release.
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: a version looks like v0.2.0
                        rule: self.startsWith('v') && isSemver(self.substring(1))
                  required:
                  - name
                  - version
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              paused:
                description: Paused stops growing, shrinking, repair and upgrades.
                type: boolean
              size:
                description: Size is the number of voters. Further servers are standbys.
                format: int32
                maximum: 7
                minimum: 1
                type: integer
              version:
                description: Version is the quorate release that the servers are to
                  run.
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: a version looks like v0.2.0
                  rule: self.startsWith('v') && isSemver(self.substring(1))
              witness:
                description: Witness lets either of two voters go on without the other.
                  With any other number it has no effect.
                properties:
                  name:
                    description: Name is that of an agent's Node, or the --node-name
                      of a `quorate witness`.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  s3:
                    description: S3 keeps the witness's record in the bucket of the
                      backups.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: a witness is either a name or s3; set the other to null
                  rule: '!(has(self.name) && has(self.s3) && self.s3)'
            type: object
          status:
            description: Status is the state of etcd, as its leader last wrote it.
            properties:
              apiVIPs:
                description: APIVIPs names the holder of each --api-vip address.
                items:
                  description: VIP is one --api-vip address.
                  properties:
                    address:
                      type: string
                    node:
                      description: Node is that of the server that holds it, and absent
                        while none does.
                      type: string
                  required:
                  - address
                  type: object
                type: array
              clusterID:
                description: ClusterID is etcd's cluster ID, in hexadecimal.
                type: string
              conditions:
                description: Conditions holds Ready, AllMembersReady, BackupReady
                  and Progressing.
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              desiredVoters:
                description: DesiredVoters is spec.size.
                format: int32
                type: integer
              drills:
                description: Drills holds the latest restore drill of each backup
                  store.
                items:
                  description: Drill is a rehearsed restore of the latest point in
                    one backup store.
                  properties:
                    message:
                      type: string
                    node:
                      description: Node is that of the server that ran it.
                      type: string
                    result:
                      description: DrillResult is Passed, Partial, Failed or Skipped.
                      type: string
                    revision:
                      description: Revision is the one that it tried to restore.
                      format: int64
                      type: integer
                    store:
                      description: Store is the URL of the folder or the bucket.
                      type: string
                    time:
                      description: Time is when it ended.
                      format: date-time
                      type: string
                  required:
                  - message
                  - node
                  - result
                  - store
                  - time
                  type: object
                type: array
              epoch:
                description: Epoch counts the resets.
                format: int64
                type: integer
              faultTolerance:
                description: FaultTolerance is how many more voters can fail before
                  quorum is lost.
                format: int32
                type: integer
              leader:
                description: Leader is the name of the member that leads.
                type: string
              members:
                description: Members lists every member, with a Node or without.
                items:
                  description: Member is one member of etcd.
                  properties:
                    dbSize:
                      description: DBSize is the size of its database file in bytes.
                        The status is not rewritten for small changes.
                      format: int64
                      type: integer
                    healthy:
                      description: Healthy is whether it answers probes, knows the
                        leader and has caught up.
                      type: boolean
                    id:
                      description: ID is the member's ID, in hexadecimal.
                      type: string
                    name:
                      type: string
                    node:
                      description: Node is the name of its Node, and absent if it
                        has none.
                      type: string
                    reason:
                      description: Reason explains the state, or what else is wrong.
                      type: string
                    role:
                      description: Role is a member's part in raft.
                      enum:
                      - Leader
                      - Member
                      - Learner
                      type: string
                    state:
                      description: State follows the member's Lease, but is never
                        Ready while the member does not answer.
                      enum:
                      - Ready
                      - Unknown
                      - NotReady
                      type: string
                    version:
                      description: Version is its etcd version.
                      type: string
                  required:
                  - healthy
                  - id
                  - name
                  - reason
                  - role
                  - state
                  type: object
                type: array
              observedGeneration:
                description: ObservedGeneration is that of the spec which the Progressing
                  condition answers.
                format: int64
                type: integer
              readyVoters:
                description: ReadyVoters is the number that are Ready and healthy.
                format: int32
                type: integer
              serverProblems:
                description: ServerProblems lists what is wrong with the servers'
                  programs, certificates and disks.
                items:
                  description: ServerProblem is something that a server has found
                    wrong with itself.
                  properties:
                    message:
                      type: string
                    node:
                      description: Node is the name of the server's Node.
                      type: string
                    reason:
                      description: ProblemReason is the kind of a server's problem.
                      type: string
                    subject:
                      description: Subject is the program, the certificate or the
                        folder.
                      type: string
                  required:
                  - message
                  - node
                  - reason
                  - subject
                  type: object
                type: array
              servers:
                description: Servers lists every server, with a member or without.
                items:
                  description: Server is one quorate server.
                  properties:
                    node:
                      type: string
                    role:
                      description: ServerRole says whether a server has a member,
                        and if not why.
                      type: string
                    version:
                      description: Version is the release that it runs.
                      type: string
                  required:
                  - node
                  - role
                  - version
                  type: object
                type: array
              version:
                description: Version is the release that all servers have reached.
                maxLength: 64
                type: string
              voters:
                description: Voters is the number of members that vote, healthy or
                  not.
                format: int32
                type: integer
              witness:
                description: Witness is spec.witness, as the servers follow it.
                properties:
                  name:
                    description: Name is that of an agent's Node, or the --node-name
                      of a `quorate witness`.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                  s3:
                    description: S3 keeps the witness's record in the bucket of the
                      backups.
                    type: boolean
                type: object
                x-kubernetes-validations:
                - message: a witness is either a name or s3; set the other to null
                  rule: '!(has(self.name) && has(self.s3) && self.s3)'
            required:
            - clusterID
            - epoch
            - faultTolerance
            - voters
            type: object
        type: object
        x-kubernetes-validations:
        - message: 'spec.version would be a downgrade: all servers have reached status.version'
          rule: '!has(self.spec) || !has(self.spec.version) || !oldSelf.?status.?version.hasValue()
            || self.spec.version == oldSelf.?spec.?version.orValue(''none'') || !semver(self.spec.version,
            true).isLessThan(semver(oldSelf.status.version, true))'
        - message: 'spec.version skips a minor version: go to the one after status.version
            first'
          rule: '!has(self.spec) || !has(self.spec.version) || !oldSelf.?status.?version.hasValue()
            || self.spec.version == oldSelf.?spec.?version.orValue(''none'') || [semver(self.spec.version,
            true)].all(v, [semver(oldSelf.status.version, true)].all(r, v.major()
            < r.major() || (v.major() == r.major() && v.minor() <= r.minor() + 1)
            || (v.major() == r.major() + 1 && v.minor() == 0)))'
        - message: a version in spec.members is a downgrade from status.version, or
            skips a minor version after it
          rule: '!has(self.spec) || !has(self.spec.members) || !oldSelf.?status.?version.hasValue()
            || (has(oldSelf.spec) && has(oldSelf.spec.members) && self.spec.members
            == oldSelf.spec.members) || self.spec.members.all(m, [semver(m.version,
            true)].all(v, [semver(oldSelf.status.version, true)].all(r, !v.isLessThan(r)
            && ((v.major() == r.major() && v.minor() <= r.minor() + 1) || (v.major()
            == r.major() + 1 && v.minor() == 0)))))'
        - message: the only EtcdCluster is the one named default
          rule: self.metadata.name == 'default'
    served: true
    storage: true
    subresources:
      scale:
        specReplicasPath: .spec.size
        statusReplicasPath: .status.voters
      status: {}
