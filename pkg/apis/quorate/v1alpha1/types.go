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
// +kubebuilder:validation:XValidation:rule="self.metadata.name == 'default'",message="the only EtcdCluster is the one named default"
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="All-Members-Ready",type=string,JSONPath=`.status.conditions[?(@.type=="AllMembersReady")].status`
// +kubebuilder:printcolumn:name="Backup-Ready",type=string,JSONPath=`.status.conditions[?(@.type=="BackupReady")].status`
// +kubebuilder:printcolumn:name="Voters",type=integer,JSONPath=`.status.voters`
// +kubebuilder:printcolumn:name="Tolerates",type=integer,JSONPath=`.status.faultTolerance`
// +kubebuilder:printcolumn:name="Leader",type=string,JSONPath=`.status.leader`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type EtcdCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Status Status `json:"status,omitzero"`
}

// Status is the state of etcd, as its leader last wrote it.
type Status struct {
	// ClusterID is etcd's cluster ID, in hexadecimal.
	ClusterID string `json:"clusterID"`
	// Epoch counts the resets.
	Epoch int64 `json:"epoch"`
	// Leader is the name of the member that leads.
	Leader string `json:"leader,omitempty"`
	// Voters is the number of members that vote, healthy or not.
	Voters int32 `json:"voters"`
	// FaultTolerance is how many more voters can fail before quorum is lost.
	FaultTolerance int32 `json:"faultTolerance"`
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
)

// Member is one member of etcd.
type Member struct {
	Name string `json:"name"`
	// ID is the member's ID, in hexadecimal.
	ID string `json:"id"`
	// Node is the name of its Node, and absent if it has none.
	Node string `json:"node,omitempty"`
	Role Role   `json:"role"`
	// State follows the member's Lease.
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
