// Package names defines, once, every label, annotation, finalizer, taint and
// condition that quorate reads or writes. Operators' scripts rely on them.
package names

// Role labels. They are written as "true" where absent; only presence counts.
const (
	LabelEtcd         = "node-role.kubernetes.io/etcd"
	LabelControlPlane = "node-role.kubernetes.io/control-plane"
)

// Node annotations.
const (
	// AnnotationRemove, set to "true", asks for the Node's member to be removed.
	AnnotationRemove = "etcd.k3s.cattle.io/remove"
	// AnnotationMemberName and AnnotationMemberAddress describe the Node's member.
	// They are output only: nothing picks a member by them.
	AnnotationMemberName    = "etcd.k3s.cattle.io/node-name"
	AnnotationMemberAddress = "etcd.k3s.cattle.io/node-address"
	// AnnotationRemovedName holds the name of the member that was removed.
	AnnotationRemovedName = "etcd.k3s.cattle.io/removed-node-name"
	// AnnotationRemovedNameOriginal is the spelling in K3s's first instructions.
	AnnotationRemovedNameOriginal = "etcd.k3s.io/removed-node-name"
)

// Finalizer keeps a deleted etcd Node until its member is gone.
const Finalizer = "wrangler.cattle.io/managed-etcd-controller"

// TaintNoAgent marks the Node of a server that runs no Pods.
const TaintNoAgent = "quorate.dev/no-agent"

// TaintSilent marks a Node whose host has fallen silent. Its value says how much has been moved.
const TaintSilent = "quorate.dev/silent"

// ConditionMemberRemoved is the Node condition that answers a removal request.
const ConditionMemberRemoved = "EtcdMemberRemoved"

// ConditionIsVoter is the Node condition that says whether its member votes.
const ConditionIsVoter = "EtcdIsVoter"

// The reasons of ConditionIsVoter, which are K3s's.
const (
	ReasonVoter      = "MemberNotLearner"
	ReasonLearner    = "MemberIsLearner"
	ReasonUnhealthy  = "Unhealthy"
	ReasonNotAMember = "NotAMember"
)

// LabelMemberLease marks the Leases that members renew.
const LabelMemberLease = "quorate.dev/etcd-member"

// AnnotationPrefix begins all annotations that no kubelet may write.
const AnnotationPrefix = "etcd.k3s."

// GroupFlannel is the group of the certificates with which flannel reads all Nodes.
const GroupFlannel = "quorate:flannel"

// The Leases whose holders are the last revisions saved, and the label that they carry.
const (
	LeaseFullSnapshot  = "etcd-full-snap"
	LeaseDeltaSnapshot = "etcd-delta-snap"
	LabelSnapshotLease = "quorate.dev/etcd-snapshot"
)

// AnnotationMaintenance keeps self-repair from replacing a Node's member, while it is "true".
const AnnotationMaintenance = "quorate.dev/maintenance"

// AnnotationCordoned marks a Node that quorate has cordoned for an upgrade, and will uncordon.
const AnnotationCordoned = "quorate.dev/cordoned-for-upgrade"
