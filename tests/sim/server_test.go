package sim

import (
	"fmt"
	"reflect"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/membership/own/ownplan"
	"quorate.dev/quorate/pkg/recovery/migrate/fence"
)

// The parts of a server, each of which takes turns.
const (
	partBoot = iota
	partMember
	partTrack
	partEpoch
	partAnnounce
	partEntry
	partLead
	partGossip
	partRollOut
	partCatchUp
	partOrders
	parts
)

// never is a pause that no schedule outlasts.
const never = 1000 * time.Hour

// A server is one run of the process.
type server struct {
	*host
	started time.Time
	due     [parts]time.Time
	// rest is the work that a part has left for its next turn, and pause what follows that work.
	rest   [parts]func()
	pause  [parts]time.Duration
	booted bool

	peers            epoch.Memory
	checked, serving bool
	servingSince     time.Time
	rivals           []string
	fence            model.Migration

	plan ownplan.Memory
	// pending is the action that has been decided on, and is yet to be carried out.
	pending ownplan.Action
	member  *member

	ownNode              registry.OwnNode
	registered, nodeMade bool

	restarts
}

// start is an operator's start, or the init system's after a crash.
func (h *host) start() {
	h.stop()
	h.history = history{}
	h.launch()
}

func (h *host) launch() {
	h.server, h.failure = &server{host: h, started: h.now, restarts: restarts{running: h.disk.program}}, nil
	for part := range parts {
		h.server.due[part] = h.now.Add(never)
	}
	h.server.wake(partBoot)
}

func (h *host) stop() {
	if h.server != nil {
		h.server, h.upAt = nil, h.now
	}
}

// restartItself is what an upgrade or a change of the fence does.
func (s *server) restartItself() {
	s.logf("%s restarts itself", s.node)
	if text, store := s.plan.Status.AcrossRestart(); store {
		s.must(s.store().StayOut(text))
	} else if !s.fence.Export.Fenced || s.plan.Status.Phase != "" {
		s.removed = false // it was between two members, and keeps no record of that
	}
	s.nodeDeleted = false
	s.stop()
	s.launch()
}

func (s *server) fail(err error) time.Duration {
	s.logf("%s exits: %v", s.node, err)
	s.failure = err
	s.stop()
	return never
}

func (s *server) wake(parts ...int) {
	for _, part := range parts {
		if at := s.now.Add(s.latency()); at.Before(s.due[part]) {
			s.due[part] = at
		}
	}
}

func (h *host) turn(part int) {
	s := h.server
	s.due[part] = h.now.Add(never)
	if rest := s.rest[part]; rest != nil {
		s.rest[part] = nil
		h.survive(rest)
	} else {
		s.pause[part] = time.Second // if another host crashes in a call from this one
		h.survive(func() {
			s.pause[part] = [parts]func(*server) time.Duration{
				(*server).boot, (*server).keepMember, (*server).track, (*server).compareEpochs, (*server).announce,
				(*server).keepEntry, (*server).lead, (*server).gossip, (*server).rollOut, (*server).catchUp, (*server).takeOrders,
			}[part](s)
		})
	}
	if h.server == s && !s.stopping && s.takesCalls() {
		h.restarting = 0
	}
	pause := s.pause[part]
	if s.rest[part] != nil {
		pause = 0
	}
	if at := h.now.Add(pause + h.latency()); at.Before(s.due[part]) {
		s.due[part] = at
	}
}

func (s *server) boot() time.Duration {
	stored := s.read(s.disk.identity)
	boot, err := ownplan.Begin(dir, stored, s.memberDisk(), s.joinURL)
	if err != nil {
		return s.fail(err)
	}
	own := state.Server{Node: s.node, Founding: boot == ownplan.Found}
	switch boot {
	case ownplan.Found:
		s.establish(own, s.next(), model.Roster{})
	case ownplan.Join:
		via := s.at(s.joinURL, s.host, 0)
		if via == nil || !via.registered || via.quorum() == nil {
			return 500 * time.Millisecond
		}
		s.establish(own, via.disk.keys, via.list(via.quorum()))
		s.disk.program.digest = via.disk.program.digest
		s.running = s.disk.program
	default:
		s.must(s.store().Started(stored.Settings))
	}
	stored = s.read(s.disk.identity)
	s.booted, s.peers, s.fence = true, epoch.NewMemory(stored.Peers, stored.Epochs), stored.Fence
	if s.wake(partGossip); boot == ownplan.Fenced {
		return never
	}
	s.unstage(stored.Peers.ClusterID)
	s.checkIdentity()
	s.plan = ownplan.NewMemory(ownplan.Config{
		Node: s.node, PeerURL: s.peerURL, Leave: s.disableEtcd, Founding: stored.Founding,
		StaysOut: stored.StayOut, WasVoter: stored.SelfRestart && stored.StayOut == "", Nonce: s.random.Uint32(),
	}, s.memberDisk())
	s.must(s.store().EndStayOut())
	s.wake(partMember, partEpoch, partAnnounce, partEntry, partLead, partCatchUp)
	return never
}

func secrets() model.Secrets {
	return model.Secrets{Tokens: model.Tokens{Passwords: map[model.Access]string{model.ServerToken: "token"}}}
}

func (h *host) establish(own state.Server, keys uint64, peers model.Roster) {
	h.write()
	h.disk.keys = keys
	h.must(h.store().Establish(own, peers, secrets()))
}

func (s *server) fenced() bool { return s.fence.Export.Fenced }

// urls returns those of all servers that this one knows of.
func (s *server) urls() []string {
	urls := s.peers.Peers.URLs("")
	if s.joinURL != "" && !slices.Contains(urls, s.joinURL) {
		urls = append(urls, s.joinURL)
	}
	return urls
}

// call returns the server at a URL, if it answers.
func (s *server) call(url string) *server {
	if s.lossy && s.chance(30) {
		return nil
	}
	return s.at(url, s.host, s.disk.keys)
}

// callOwn is call for the routes that refuse a caller from another cluster.
func (s *server) callOwn(url string) *server {
	other, own := s.call(url), s.peers.Peers.ClusterID
	if other != nil && (own == 0 || other.peers.Peers.ClusterID == 0 || other.peers.Peers.ClusterID == own) {
		return other
	}
	return nil
}

func (s *server) remember() { s.must(s.peers.Save(s.store().RememberPeers)) }

func (s *server) track() time.Duration {
	c := s.quorum()
	if !s.serving {
		s.servingSince = s.now
	}
	if s.serving = c != nil; s.serving {
		if s.peers.Confirm(s.list(c), s.now) {
			s.wake(partEntry)
		}
		s.remember()
		return time.Second
	}
	for _, url := range s.urls() {
		if other := s.callOwn(url); other != nil && other.quorum() != nil {
			s.peers.Confirm(other.list(other.quorum()), s.now)
			s.remember()
			break
		}
	}
	return 500 * time.Millisecond
}

// compare is the route on which two servers exchange their claims.
func (s *server) compare(url string) (theirs epoch.Claim, answered bool) {
	other := s.call(url)
	if other == nil || other.fenced() {
		return theirs, false
	}
	if other.peers.Hear(s.peers.Claim(s.serving, s.now), s.now) {
		other.wake(partEpoch)
	}
	theirs = other.peers.Claim(other.serving, s.now)
	theirs.URL = url
	return theirs.Received(s.now), true
}

func (s *server) reset() epoch.Reset { return s.peers.Claim(false, s.now).Record.Reset }

// askedURLs returns those at which this server asks for other clusters.
func (s *server) askedURLs() []string {
	return slices.Compact(slices.Sorted(slices.Values(append(s.urls(), s.reset().Former...))))
}

func (s *server) compareEpochs() time.Duration {
	var claims []epoch.Claim
	for _, url := range s.askedURLs() {
		if theirs, answered := s.compare(url); answered {
			claims = append(claims, theirs)
		}
	}
	var left quorum.ID
	hadQuorum := s.quorum() != nil
	if s.rivals, left = s.peers.Weigh(claims, s.now); left != 0 {
		s.logf("%s leaves cluster %s for %s, epoch %d", s.node, left, s.peers.Peers.ClusterID, s.peers.Peers.Epoch)
		s.checkLeaving(left, hadQuorum)
		s.serving = false
	}
	s.remember()
	if !s.checked || left != 0 {
		s.wake(partTrack, partMember)
	}
	s.checked = true
	return epoch.Interval
}

func (s *server) announce() time.Duration {
	pause := epoch.Interval
	for _, url := range s.reset().Missing(s.peers.Peers) {
		if _, answered := s.compare(url); !answered {
			pause = 250 * time.Millisecond
		}
	}
	return pause
}

func (s *server) gossip() time.Duration {
	var others []model.Migration
	for _, url := range s.peers.Peers.URLs(s.node) {
		if other := s.callOwn(url); other != nil {
			others = append(others, other.fence)
		}
	}
	s.learn(others...)
	return 2 * time.Second
}

func (s *server) learn(others ...model.Migration) {
	after := s.fence.Merge(s.peers.Peers.ClusterID, others...)
	if reflect.DeepEqual(after, s.fence) {
		return
	}
	s.must(s.store().SetFence(after))
	if fence.NeedsRestart(s.fence, after) {
		s.restartItself()
	} else {
		s.fence = after
	}
}

func (s *server) self() model.Server {
	return model.Server{Node: s.node, ID: s.disk.id, URL: s.url, API: s.node, Member: s.plan.Status.Name, Version: s.running.version}
}

// keepEntry keeps the server's entry in the registry, and registers its Node once.
func (s *server) keepEntry() time.Duration {
	c := s.quorum()
	if c == nil || s.peers.Peers.ClusterID == 0 {
		return time.Second
	}
	view := registry.OwnView{Self: s.self(), Known: s.peers.Peers, Records: c.records, Registered: s.registered, Node: s.ownNode}
	node, at := c.node(s.node)
	if node.Deleting {
		node.UID = ""
	}
	// Its cache may be behind for a long time.
	if view.SuspectsDeletion() || s.chance(20) || (node.UID != "" && !s.ownNode.ExistedIn(c.id)) {
		s.ownNode = s.ownNode.Saw(c.id, node.UID)
	}
	view.Node = s.ownNode
	switch update, self := view.Next(); update {
	case registry.Drop:
		if c.records.AfterDeletion(s.list(c), s.node) == registry.Drop {
			s.commit(c, func(next *contents) { next.dropServer(s.node) })
		}
	case registry.Write:
		s.commit(c, func(next *contents) {
			next.records.Servers[s.node] = cluster.Stored[model.Server]{Value: self}
			next.records.Extra[s.node] = cluster.Stored[registry.Details]{Value: registry.Details{ID: self.ID, NodeDeleted: s.ownNode.Deleted}}
			next.epoch = max(next.epoch, s.peers.Peers.Epoch)
		})
		s.registered = true
		s.wake(partTrack)
	}
	s.registerNode(c, at)
	if len(s.backups) == 0 {
		s.backUp(c)
	}
	return time.Second
}

func (s *server) registerNode(c *etcd, at int) {
	status := s.plan.Status
	_, listed := c.members.ByName(status.Name)
	etcdRole := status.Phase != ownplan.Disabled
	switch {
	case c.records.Servers[s.node].Value.ID != s.disk.id:
	case at >= 0:
		if s.nodeMade = s.nodeMade || !c.nodes[at].Deleting; !c.nodes[at].Deleting && c.nodes[at].Etcd != etcdRole {
			s.commit(c, func(next *contents) { next.nodes[at].Etcd = etcdRole })
		}
	case !s.nodeMade && (!etcdRole || status.Phase == ownplan.Standby || (status.Phase == ownplan.Voter && listed)):
		node := quorum.Node{Name: s.node, UID: fmt.Sprint(s.next()), Etcd: etcdRole}
		s.commit(c, func(next *contents) { next.nodes = append(next.nodes, node) })
		s.nodeMade, s.ownNode = true, s.ownNode.Saw(c.id, node.UID)
	}
}
