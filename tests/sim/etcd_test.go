package sim

import (
	"maps"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/rollout/restart"
)

// etcd is one cluster. It commits while a majority of its voters runs on one side of the network.
type etcd struct {
	id   quorum.ID
	keys uint64
	*contents
	leadership
	// exported is set from the writing of its bundle until an abort.
	exported bool
}

// contents is what a cluster holds at one revision. It never changes.
type contents struct {
	members quorum.Members
	ledger  quorum.Ledger
	records registry.Records
	// servers is the records' entries, in order.
	servers []model.Server
	nodes   []quorum.Node
	// spec is EtcdCluster's, and specOf the cluster that has last looked at it.
	spec   quorum.Declaration
	specOf quorum.ID
	epoch  uint64
	// version is the spec's too.
	version string
	ring    ring
	turns   restart.Records
	// index counts the commits. It stands for both the log's last entry and the revision.
	index uint64
}

// member is a running one.
type member struct {
	*data
	name           string
	started        time.Time
	ready, stopped bool
}

// newCluster makes a cluster of one on a host, from what another cluster held.
func (h *host) newCluster(name string, keys uint64, from contents) *data {
	first := quorum.Member{ID: h.newID(), Name: name, PeerURL: h.peerURL}
	from.members, from.index = quorum.Members{first}, from.index+1
	c := &etcd{id: h.newID(), keys: keys, contents: &from}
	h.clusters = append(h.clusters, c)
	return &data{cluster: c, id: first.ID, contents: c.contents}
}

// memberOf returns the member of a cluster that runs on a host, or nil.
func (h *host) memberOf(c *etcd) *member {
	if h.server == nil || h.server.member == nil || h.server.member.stopped || h.server.member.cluster != c {
		return nil
	}
	return h.server.member
}

// majority returns the side on which a cluster has a quorum.
func (w *world) majority(c *etcd) (side int, ok bool) {
	var votes [2]int
	voters := 0
	for _, listed := range c.members {
		if listed.Learner {
			continue
		}
		voters++
		if h := w.hostOf(c, listed.ID); h != nil {
			votes[h.side]++
		}
	}
	for side, n := range votes {
		if n >= quorum.Majority(voters) {
			return side, true
		}
	}
	return 0, false
}

func (w *world) hostOf(c *etcd, id quorum.ID) *host {
	for _, h := range w.hosts {
		if m := h.memberOf(c); m != nil && m.id == id {
			return h
		}
	}
	return nil
}

// commit changes a cluster's contents, on every member that can hear of it.
func (w *world) commit(c *etcd, change func(*contents)) {
	side, ok := w.majority(c)
	w.require(ok, "the simulation commits without a quorum")
	next := *c.contents
	next.members, next.nodes = slices.Clone(next.members), slices.Clone(next.nodes)
	next.records.Servers = cloneMap(next.records.Servers)
	next.records.Extra = cloneMap(next.records.Extra)
	change(&next)
	next.index++
	next.servers = nil
	for _, node := range slices.Sorted(maps.Keys(next.records.Servers)) {
		entry := next.records.Servers[node].Value
		entry.Retired = next.ledger.IsRetired(node)
		next.servers = append(next.servers, entry)
	}
	for _, listed := range c.members {
		if h := w.hostOf(c, listed.ID); h != nil && h.side == side {
			h.server.member.contents = &next
		}
	}
	c.contents = &next
}

func cloneMap[T any](m map[string]cluster.Stored[T]) map[string]cluster.Stored[T] {
	clone := map[string]cluster.Stored[T]{}
	maps.Copy(clone, m)
	return clone
}

// replicate lets a server's member hear from its cluster: it catches up, or learns that it was removed.
func (s *server) replicate() {
	m := s.member
	if m == nil || m.stopped {
		return
	}
	if side, ok := s.majority(m.cluster); !ok || side != s.side {
		return
	}
	if listed, ok := m.cluster.members.ByID(m.id); !ok {
		m.stopped = s.chance(50)
	} else if m.contents = m.cluster.contents; !m.ready {
		m.ready = s.chance(50) && (!listed.Learner || !s.neverReady)
	}
}

// takesCalls reports whether a server's member lets clients in.
func (s *server) takesCalls() bool {
	return s.member != nil && s.member.ready && s.checked && !s.hasLeft(s.member.cluster)
}

// hasLeft reports whether a server now belongs to another cluster than c, as after a restore elsewhere.
func (s *server) hasLeft(c *etcd) bool {
	known := s.peers.Peers.ClusterID
	return known != 0 && known != c.id
}

// quorum returns the cluster that answers through a server's etcd proxy, or nil.
func (s *server) quorum() *etcd {
	if !s.checked {
		return nil
	}
	for _, h := range s.hosts {
		other := h.server
		if other == nil || h.side != s.side || !other.takesCalls() || other.member.stopped {
			continue
		}
		c, known := other.member.cluster, s.peers.Peers.Members
		_, remembered := known.ByID(other.member.id)
		listed, ok := c.members.ByID(other.member.id)
		inReach := remembered || other == s
		if !ok || listed.Learner || !inReach {
			continue
		}
		if side, ok := s.majority(c); ok && side == s.side {
			s.checkServes(c)
			return c
		}
	}
	return nil
}

// list returns a cluster's members and servers, as this server would pass them on.
func (s *server) list(c *etcd) model.Roster {
	known := s.peers.Peers
	return model.Roster{Epoch: known.Epoch, Origin: known.Origin, ClusterID: c.id, Members: c.members, Servers: c.servers}
}

func (c *contents) node(name string) (node quorum.Node, i int) {
	if i = slices.IndexFunc(c.nodes, func(n quorum.Node) bool { return n.Name == name }); i >= 0 {
		node = c.nodes[i]
	}
	return node, i
}

func (c *contents) dropServer(node string) {
	delete(c.records.Servers, node)
	delete(c.records.Extra, node)
}
