package registry

import (
	"cmp"
	"reflect"
	"slices"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Needed reports whether a server's entry has to outlast its Node: the others
// still have to reach its member, or would be left without a Kubernetes API.
func Needed(s model.Roster, entry model.Server) bool {
	if _, hasMember := s.Members.OfNode(entry.Node); hasMember {
		return true
	}
	otherAPI := slices.ContainsFunc(s.Current(), func(e model.Server) bool { return e.Node != entry.Node && e.API != "" })
	return entry.API != "" && entry.Cluster == s.ClusterID && !otherAPI
}

// Dispensable returns the entries that the leader drops if their servers have no Node and do not answer.
func Dispensable(s model.Roster) []model.Server {
	return slices.DeleteFunc(s.Current(), func(entry model.Server) bool { return Needed(s, entry) })
}

// MayJoin reports whether a server may ask for a member: it is registered in
// that cluster, and its Node has not been deleted since it started.
func (r Records) MayJoin(self model.Server, cluster quorum.ID) bool {
	entry := r.Servers[self.Node].Value
	return entry.ID == self.ID && entry.Cluster == cluster && !r.Released(self.Node)
}

// Released reports whether a server has no entry, or only one that has outlasted its Node.
func (r Records) Released(node string) bool {
	_, listed := r.Servers[node]
	details, _ := r.Details(node)
	return !listed || details.NodeDeleted
}

// Holds reports whether a server's entry and details are on record as they are.
func (r Records) Holds(entry model.Server, d Details) bool {
	stored, _ := r.Details(entry.Node)
	return r.Servers[entry.Node].Value == entry && reflect.DeepEqual(stored, d)
}

// OwnNode is what a server has seen of its Node since it started.
type OwnNode struct {
	// Deleted stays set: a later Node of that name may be another host's.
	Deleted bool

	cluster quorum.ID
	uid     string
}

// Saw returns what is known after a look at the Node in a cluster. uid is empty
// if there is no Node, or only one that is being deleted.
func (o OwnNode) Saw(cluster quorum.ID, uid string) OwnNode {
	switch {
	case o.Deleted:
	case o.ExistedIn(cluster):
		o.Deleted = uid != o.uid
	case uid != "":
		o.cluster, o.uid = cluster, uid
	}
	return o
}

// ExistedIn reports whether the Node has been seen in a cluster. A restore
// makes another cluster, which may lack the Node although nobody deleted it.
func (o OwnNode) ExistedIn(cluster quorum.ID) bool { return o.uid != "" && o.cluster == cluster }

// An Update is what to do with a server's entry.
type Update int

// The updates.
const (
	Keep Update = iota
	Write
	Drop
	// MarkDeleted keeps the entry, and notes in its details that the Node is gone.
	MarkDeleted
)

// AfterDeletion returns what the leader does with the entry under the name of a deleted Node.
func (r Records) AfterDeletion(list model.Roster, node string) Update {
	entry, listed := r.Servers[node]
	details, known := r.Details(node)
	_, hasMember := list.Members.OfNode(node)
	switch {
	case !listed:
		return Keep
	case !Needed(list, entry.Value):
		return Drop
	case hasMember, !known, details.NodeDeleted:
		return Keep
	}
	return MarkDeleted
}

// OwnView is all that a server goes by in keeping its own entry.
type OwnView struct {
	Self    model.Server
	Known   model.Roster
	Records Records
	// Registered is set once the server has written its entry in this run.
	Registered bool
	Node       OwnNode
	// NodeUnknown is set if the server suspects that its Node was deleted, and cannot find out.
	NodeUnknown bool
}

// SuspectsDeletion reports whether the server has to read its Node afresh. The leader
// releases the entry of a deleted Node, perhaps before this server's cache shows the deletion.
func (v OwnView) SuspectsDeletion() bool {
	return v.Registered && v.Records.Released(v.Self.Node) && v.Node.ExistedIn(v.Known.ClusterID)
}

// Next returns what to do, and the entry as it should be.
func (v OwnView) Next() (Update, model.Server) {
	stored, listed := v.Records.Servers[v.Self.Node]
	entry, self := stored.Value, v.Self
	self.Cluster, self.Member = v.Known.ClusterID, cmp.Or(self.Member, entry.Member)
	switch needed := Needed(v.Known, self); {
	case !v.Registered:
	case v.Node.Deleted && listed && entry.ID != self.ID: // another server has the name now
		return Keep, self
	case v.Node.Deleted && !needed && listed:
		return Drop, self
	case v.Node.Deleted && !needed, v.NodeUnknown && (listed || !needed):
		return Keep, self
	case entry == self && v.Records.Released(self.Node) == v.Node.Deleted:
		return Keep, self
	}
	return Write, self
}
