package registry

import (
	"reflect"
	"slices"

	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
)

// Needed reports whether a server's entry has to outlast its Node: the others
// still have to reach its member, or would be left without a Kubernetes API.
func Needed(s serverapi.Standing, entry serverapi.Server) bool {
	if _, hasMember := s.Members.OfNode(entry.Node); hasMember {
		return true
	}
	otherAPI := slices.ContainsFunc(s.Current(), func(e serverapi.Server) bool { return e.Node != entry.Node && e.API != "" })
	return entry.API != "" && entry.Cluster == s.ClusterID && !otherAPI
}

// MayJoin reports whether a server may ask for a member: it is registered in
// that cluster, and its Node has not been deleted since it started.
func (r Records) MayJoin(self serverapi.Server, cluster membership.ID) bool {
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
func (r Records) Holds(entry serverapi.Server, d Details) bool {
	stored, _ := r.Details(entry.Node)
	return r.Servers[entry.Node].Value == entry && reflect.DeepEqual(stored, d)
}

// OwnNode is what a server has seen of its Node since it started.
type OwnNode struct {
	// Deleted stays set: a later Node of that name may be another host's.
	Deleted bool

	cluster membership.ID
	uid     string
}

// Saw returns what is known after a look at the Node in a cluster. uid is empty
// if there is no Node, or only one that is being deleted.
func (o OwnNode) Saw(cluster membership.ID, uid string) OwnNode {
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
func (o OwnNode) ExistedIn(cluster membership.ID) bool { return o.uid != "" && o.cluster == cluster }
