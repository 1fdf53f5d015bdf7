package quorum

import (
	"slices"
	"strings"
	"time"
)

// ViewLife is how long a view is good for answering standbys and for writing to Nodes. No step rests on an old one.
const ViewLife = 3 * time.Second

// View is everything that a decision rests on.
type View struct {
	Cluster ID
	Leader  ID
	Members Members
	// Nodes holds at least every Node that asks for something or has a Removal.
	Nodes []Node
	// NodesKnown is false while the Kubernetes API is out of reach: Nodes may
	// then lack some that exist.
	NodesKnown bool
	Requests   []Request
	Ledger     Ledger
	// Compared is the latest comparison of the members' contents.
	Compared Comparison
	// Declared is what EtcdCluster asks for, or nil if that is not known. Decisions rest on the ledger's copy.
	Declared *Declaration
	// Standbys and Pending are the joins and the other requests that are being asked for, in any call.
	Standbys []Standby
	Pending  []Request
	// NewLeader is set until the leader has had time to hear them all.
	NewLeader bool
	// Memberless counts the servers that have no member, and so may be standbys.
	Memberless int
	// Unregistered lists the Nodes of the Standbys that the registry lacks, or has marked as deleted.
	Unregistered []string
}

// Node is what a Kubernetes Node says about its member. It leaves out the
// node-name and node-address annotations, which a kubelet could forge.
type Node struct {
	Name, UID string
	// Etcd is set if the Node has the etcd role label.
	Etcd     bool
	Deleting bool
	// Remove is the value of the remove annotation.
	Remove string
	// RemovedName is the value of the removed-node-name annotation.
	RemovedName string
	// LastMember is the member name that the Node's server last registered.
	LastMember string
	Zone       string
	// Maintenance is set if its member must never be replaced.
	Maintenance bool
}

// Annotated reports whether the remove annotation says true.
func (n Node) Annotated() bool { return strings.EqualFold(n.Remove, "true") }

// Cancelled reports whether the remove annotation says false, or nothing.
func (n Node) Cancelled() bool { return n.Remove == "" || strings.EqualFold(n.Remove, "false") }

func (v View) node(name string) (Node, bool) {
	if i := slices.IndexFunc(v.Nodes, func(n Node) bool { return n.Name == name }); i >= 0 {
		return v.Nodes[i], true
	}
	return Node{}, false
}

// deleted reports whether a Node is being deleted, or has been since its server started.
func (v View) deleted(name string) bool {
	n, _ := v.node(name)
	return n.Deleting || slices.Contains(v.Unregistered, name)
}

// A Request is something that a server or an operator asks of the leader
// directly. Whoever asks keeps asking, so requests need not outlive a leader.
type Request struct {
	Want Want `json:"want"`
	// Name is the member that is to join, or ID the one that is meant.
	Name    string `json:"name,omitempty"`
	ID      ID     `json:"id,omitempty"`
	PeerURL string `json:"peerURL,omitempty"`
	// Node is the Node to retire or allow.
	Node string `json:"node,omitempty"`
	// Cause says why a member should go.
	Cause Cause `json:"cause,omitempty"`
}

// Want is the kind of a Request.
type Want string

// What can be asked.
const (
	// WantJoin asks for a learner called Name at PeerURL.
	WantJoin Want = "Join"
	// WantVote asks that learner ID be promoted. Only the learner itself asks, once it is ready.
	WantVote Want = "Vote"
	// WantAddress asks that member ID be reached at PeerURL.
	WantAddress Want = "Address"
	// WantRemove asks that member ID go.
	WantRemove Want = "Remove"
	// WantRetire asks that Node's member go, and that it get no other.
	WantRetire Want = "Retire"
	// WantAllow lets a retired Node have a member again.
	WantAllow Want = "Allow"
)

// Cause says why a member is removed.
type Cause string

// The causes of a removal.
const (
	CauseAnnotation  Cause = "Annotation"
	CauseNodeDeleted Cause = "NodeDeleted"
	CauseOperator    Cause = "Operator"
	CauseDisabled    Cause = "EtcdDisabled"
	CauseReplaced    Cause = "Replaced"
	CauseStalled     Cause = "Stalled"
	CauseContents    Cause = "ContentsDiffer"
	CauseResized     Cause = "Resized"
	CauseRepaired    Cause = "Repaired"
)

// Ordered reports whether a person asked for the removal, so that it is kept on
// record and shown on the Node.
func (c Cause) Ordered() bool {
	return c == CauseAnnotation || c == CauseNodeDeleted || c == CauseOperator
}
