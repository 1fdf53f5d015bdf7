// Package v1alpha1 holds the EtcdCluster type.
//
// +groupName=quorate.dev
package v1alpha1

//go:generate go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0 crd paths=. output:crd:dir=.

import (
	_ "embed" // for the CRD

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// CRD is EtcdCluster's CustomResourceDefinition, in YAML.
//
//go:embed quorate.dev_etcdclusters.yaml
var CRD []byte

// Resource is where the API serves EtcdCluster.
var Resource = schema.GroupVersionResource{Group: "quorate.dev", Version: "v1alpha1", Resource: "etcdclusters"}

// Kind is EtcdCluster's kind, and Name that of the only one.
const (
	Kind = "EtcdCluster"
	Name = "default"
)

// EtcdCluster describes the cluster's embedded etcd.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster
// +kubebuilder:subresource:status
// +kubebuilder:subresource:scale:specpath=.spec.size,statuspath=.status.voters
// +kubebuilder:validation:XValidation:rule="!has(self.spec) || !has(self.spec.version) || !oldSelf.?status.?version.hasValue() || self.spec.version == oldSelf.?spec.?version.orValue('none') || !semver(self.spec.version, true).isLessThan(semver(oldSelf.status.version, true))",message="spec.version would be a downgrade: all servers have reached status.version"
// +kubebuilder:validation:XValidation:rule="!has(self.spec) || !has(self.spec.version) || !oldSelf.?status.?version.hasValue() || self.spec.version == oldSelf.?spec.?version.orValue('none') || [semver(self.spec.version, true)].all(v, [semver(oldSelf.status.version, true)].all(r, v.major() < r.major() || (v.major() == r.major() && v.minor() <= r.minor() + 1) || (v.major() == r.major() + 1 && v.minor() == 0)))",message="spec.version skips a minor version: go to the one after status.version first"
// +kubebuilder:validation:XValidation:rule="!has(self.spec) || !has(self.spec.members) || !oldSelf.?status.?version.hasValue() || (has(oldSelf.spec) && has(oldSelf.spec.members) && self.spec.members == oldSelf.spec.members) || self.spec.members.all(m, [semver(m.version, true)].all(v, [semver(oldSelf.status.version, true)].all(r, !v.isLessThan(r) && ((v.major() == r.major() && v.minor() <= r.minor() + 1) || (v.major() == r.major() + 1 && v.minor() == 0)))))",message="a version in spec.members is a downgrade from status.version, or skips a minor version after it"
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'default'",message="the only EtcdCluster is the one named default"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="All-Members-Ready",type=string,JSONPath=`.status.conditions[?(@.type=="AllMembersReady")].status`
// +kubebuilder:printcolumn:name="Backup-Ready",type=string,JSONPath=`.status.conditions[?(@.type=="BackupReady")].status`
// +kubebuilder:printcolumn:name="Voters",type=integer,JSONPath=`.status.voters`
// +kubebuilder:printcolumn:name="Size",type=integer,JSONPath=`.spec.size`
// +kubebuilder:printcolumn:name="Tolerates",type=integer,JSONPath=`.status.faultTolerance`
// +kubebuilder:printcolumn:name="Leader",type=string,JSONPath=`.status.leader`
// +kubebuilder:printcolumn:name="Version",type=string,JSONPath=`.status.version`
// +kubebuilder:printcolumn:name="Progress",type=string,JSONPath=`.status.conditions[?(@.type=="Progressing")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type EtcdCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:default={}
	Spec   Spec   `json:"spec,omitzero"`
	Status Status `json:"status,omitzero"`
}

// Spec is what an operator asks for. With nothing set, every server is a voter and none is upgraded.
type Spec struct {
	// Size is the number of voters. Further servers are standbys.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=7
	Size int32 `json:"size,omitempty"`
	// Version is the quorate release that the servers are to run.
	Version Version `json:"version,omitempty"`
	// Digests pins the SHA-256 of that release's archive, by architecture.
	Digests Digests `json:"digests,omitempty"`
	// Members overrides the version for some servers.
	//
	// +listType=map
	// +listMapKey=name
	// +kubebuilder:validation:MaxItems=32
	Members []MemberSpec `json:"members,omitempty"`
	// Paused stops growing, shrinking, repair and upgrades.
	Paused bool `json:"paused,omitempty"`
	// Agents says whether and how agents follow Version.
	//
	// +optional
	Agents AgentsSpec `json:"agents,omitzero"`
	// Witness lets either of two voters go on without the other. With any other number it has no effect.
	//
	// +optional
	Witness WitnessSpec `json:"witness,omitzero"`
}

// WitnessSpec says who breaks the tie between two voters.
//
// +kubebuilder:validation:XValidation:rule="!(has(self.name) && has(self.s3) && self.s3)",message="a witness is either a name or s3; set the other to null"
type WitnessSpec struct {
	// Name is that of an agent's Node, or the --node-name of a `quorate witness`.
	//
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name,omitempty"`
	// S3 keeps the witness's record in the bucket of the backups.
	S3 bool `json:"s3,omitempty"`
}

// AgentsSpec says whether and how agents follow the declared version.
type AgentsSpec struct {
	// Upgrade has them follow it, once all servers have reached it.
	Upgrade bool `json:"upgrade,omitempty"`
	// MaxUnavailable is how many are upgraded at a time. The default is 1.
	//
	// +kubebuilder:validation:Minimum=1
	MaxUnavailable int32 `json:"maxUnavailable,omitempty"`
	// Drain evicts an agent's Pods first, within their disruption budgets.
	Drain bool `json:"drain,omitempty"`
}

// MemberSpec is the version of one server.
type MemberSpec struct {
	// Name is that of its Node.
	//
	// +kubebuilder:validation:MaxLength=253
	Name    string  `json:"name"`
	Version Version `json:"version"`
	Digests Digests `json:"digests,omitempty"`
}

// Version names a release.
//
// +kubebuilder:validation:MaxLength=64
// +kubebuilder:validation:XValidation:rule="self.startsWith('v') && isSemver(self.substring(1))",message="a version looks like v0.2.0"
type Version string

// Digests holds a SHA-256 for each architecture.
//
// +kubebuilder:validation:MaxProperties=2
// +kubebuilder:validation:XValidation:rule="self.all(arch, arch in ['amd64', 'arm64'])",message="the architectures are amd64 and arm64"
type Digests map[string]Digest

// Digest is a SHA-256 in hexadecimal.
//
// +kubebuilder:validation:MaxLength=64
// +kubebuilder:validation:Pattern=`^[0-9a-fA-F]{64}$`
type Digest string

// Status is the state of etcd, as its leader last wrote it.
type Status struct {
	// ObservedGeneration is that of the spec which the Progressing condition answers.
	ObservedGeneration int64 `json:"observedGeneration,omitempty"`
	// ClusterID is etcd's cluster ID, in hexadecimal.
	ClusterID string `json:"clusterID"`
	// Epoch counts the resets.
	Epoch int64 `json:"epoch"`
	// Leader is the name of the member that leads.
	Leader string `json:"leader,omitempty"`
	// Voters is the number of members that vote, healthy or not.
	Voters int32 `json:"voters"`
	// DesiredVoters is spec.size.
	DesiredVoters int32 `json:"desiredVoters,omitempty"`
	// ReadyVoters is the number that are Ready and healthy.
	//
	// +optional
	ReadyVoters int32 `json:"readyVoters"`
	// Version is the release that all servers have reached.
	//
	// +kubebuilder:validation:MaxLength=64
	Version string `json:"version,omitempty"`
	// Servers lists every server, with a member or without.
	Servers []Server `json:"servers,omitempty"`
	// ServerProblems lists what is wrong with the servers' programs, certificates and disks.
	ServerProblems []ServerProblem `json:"serverProblems,omitempty"`
	// APIVIPs names the holder of each --api-vip address.
	APIVIPs []VIP `json:"apiVIPs,omitempty"`
	// Drills holds the latest restore drill of each backup store.
	Drills []Drill `json:"drills,omitempty"`
	// FaultTolerance is how many more voters can fail before quorum is lost.
	FaultTolerance int32 `json:"faultTolerance"`
	// Witness is spec.witness, as the servers follow it.
	//
	// +optional
	Witness WitnessSpec `json:"witness,omitzero"`
	// Members lists every member, with a Node or without.
	Members []Member `json:"members,omitempty"`
	// Conditions holds Ready, AllMembersReady, BackupReady and Progressing.
	//
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// The conditions of an EtcdCluster.
const (
	// ConditionReady is true while etcd has a quorum and takes writes.
	ConditionReady = "Ready"
	// ConditionAllMembersReady is true while every member is a voter, Ready and healthy.
	ConditionAllMembersReady = "AllMembersReady"
	// ConditionBackupReady is true while the store that the snapshot Leases describe is being kept up to date.
	ConditionBackupReady = "BackupReady"
	// ConditionProgressing is true until the spec is met. Its reason names the step, or what blocks it.
	ConditionProgressing = "Progressing"
)

// Server is one quorate server.
type Server struct {
	Node string     `json:"node"`
	Role ServerRole `json:"role"`
	// Version is the release that it runs.
	Version string `json:"version"`
}

// ServerRole says whether a server has a member, and if not why.
type ServerRole string

// The roles of servers.
const (
	ServerVoter   ServerRole = "Voter"
	ServerLearner ServerRole = "Learner"
	ServerStandby ServerRole = "Standby"
	ServerRetired ServerRole = "Retired"
	// ServerNoMember has had its member removed, runs with --disable-etcd, or is off.
	ServerNoMember ServerRole = "NoMember"
)

// VIP is one --api-vip address.
type VIP struct {
	Address string `json:"address"`
	// Node is that of the server that holds it, and absent while none does.
	Node string `json:"node,omitempty"`
}

// ServerProblem is something that a server has found wrong with itself.
type ServerProblem struct {
	// Node is the name of the server's Node.
	Node   string        `json:"node"`
	Reason ProblemReason `json:"reason"`
	// Subject is the program, the certificate or the folder.
	Subject string `json:"subject"`
	Message string `json:"message"`
}

// ProblemReason is the kind of a server's problem.
type ProblemReason string

// The kinds of problem.
const (
	ProblemCrashLoop             ProblemReason = "CrashLoop"
	ProblemNotResponding         ProblemReason = "NotResponding"
	ProblemCertificateExpiring   ProblemReason = "CertificateExpiring"
	ProblemCertificateUnreadable ProblemReason = "CertificateUnreadable"
	ProblemCAExpiring            ProblemReason = "CAExpiring"
	ProblemLowDiskSpace          ProblemReason = "LowDiskSpace"
	ProblemSlowDisk              ProblemReason = "SlowDisk"
	ProblemHungDisk              ProblemReason = "HungDisk"
	ProblemLossyLink             ProblemReason = "LossyLink"
	ProblemVIPUnusable           ProblemReason = "VIPUnusable"
	ProblemCAsOutdated           ProblemReason = "CAsOutdated"
	// ProblemWitnessUnusable is one of two voters that could not go on alone, and ProblemCannotGoOnAlone one that has to and cannot.
	ProblemWitnessUnusable ProblemReason = "WitnessUnusable"
	ProblemCannotGoOnAlone ProblemReason = "CannotGoOnAlone"
	// ProblemOutvoted is one of two voters that lacks the writes which the other has made alone, and ProblemAlone that other one.
	ProblemOutvoted ProblemReason = "Outvoted"
	ProblemAlone    ProblemReason = "Alone"
	// ProblemMoveRefused is a server that will not go on with the others at their new addresses.
	ProblemMoveRefused ProblemReason = "MoveRefused"
	// ProblemContentsDiffer is found by the leader, and not by the server itself.
	ProblemContentsDiffer ProblemReason = "ContentsDiffer"
	// ProblemEventsRefused is found by the leader too.
	ProblemEventsRefused ProblemReason = "EventsRefused"
)

// Drill is a rehearsed restore of the latest point in one backup store.
type Drill struct {
	// Node is that of the server that ran it.
	Node string `json:"node"`
	// Store is the URL of the folder or the bucket.
	Store string `json:"store"`
	// Time is when it ended.
	Time   metav1.Time `json:"time"`
	Result DrillResult `json:"result"`
	// Revision is the one that it tried to restore.
	Revision int64  `json:"revision,omitempty"`
	Message  string `json:"message"`
}

// DrillResult is Passed, Partial, Failed or Skipped.
type DrillResult string

// The results of a drill.
const (
	// DrillPassed means that the restored data equals the live data at that revision.
	DrillPassed DrillResult = "Passed"
	// DrillPartial means that nothing is wrong with what could be checked.
	DrillPartial DrillResult = "Partial"
	DrillFailed  DrillResult = "Failed"
	// DrillSkipped means that it could not run, as for lack of disk space. That says nothing about the store.
	DrillSkipped DrillResult = "Skipped"
)

// Member is one member of etcd.
type Member struct {
	Name string `json:"name"`
	// ID is the member's ID, in hexadecimal.
	ID string `json:"id"`
	// Node is the name of its Node, and absent if it has none.
	Node string `json:"node,omitempty"`
	Role Role   `json:"role"`
	// State follows the member's Lease, but is never Ready while the member does not answer.
	State State `json:"state"`
	// Reason explains the state, or what else is wrong.
	Reason Reason `json:"reason"`
	// Healthy is whether it answers probes, knows the leader and has caught up.
	Healthy bool `json:"healthy"`
	// Version is its etcd version.
	Version string `json:"version,omitempty"`
	// DBSize is the size of its database file in bytes. The status is not rewritten for small changes.
	DBSize int64 `json:"dbSize,omitempty"`
}

// Role is a member's part in raft.
//
// +kubebuilder:validation:Enum=Leader;Member;Learner
type Role string

// The roles, which also end a member Lease's holder.
const (
	RoleLeader  Role = "Leader"
	RoleMember  Role = "Member"
	RoleLearner Role = "Learner"
)

// State says how recently a member renewed its Lease.
//
// +kubebuilder:validation:Enum=Ready;Unknown;NotReady
type State string

// The states.
const (
	StateReady    State = "Ready"
	StateUnknown  State = "Unknown"
	StateNotReady State = "NotReady"
)

// Reason explains a member's state.
type Reason string

// The reasons.
const (
	ReasonLeaseRenewed Reason = "LeaseRenewed"
	ReasonLeaseExpired Reason = "LeaseExpired"
	ReasonNoLease      Reason = "NoLease"
	// ReasonNoAPI means that Leases can be neither renewed nor read.
	ReasonNoAPI        Reason = "NoKubernetesAPI"
	ReasonNotAnswering Reason = "NotAnswering"
	ReasonLeaderless   Reason = "Leaderless"
	ReasonLagging      Reason = "Lagging"
	ReasonNoNode       Reason = "NoNode"
)
