package pair

import (
	"fmt"
	"io"
	"log"
	"math"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/etcd/standin"
)

// founders are the voters in the snapshot from which every log begins.
var founders = [2]quorum.ID{1, 2}

type host struct {
	*world
	place
	disk
	// run is nil while the host is off.
	run *member
}

type disk struct {
	// id is zero without a member.
	id    quorum.ID
	log   *raft.MemoryStorage
	saved pairing.Saved
}

func newDisk(id quorum.ID) disk {
	d := disk{id: id, log: raft.NewMemoryStorage()}
	must(d.log.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{
		Index: new(uint64(1)), Term: new(uint64(1)), ConfState: &raftpb.ConfState{Voters: []uint64{uint64(founders[0]), uint64(founders[1])}},
	}}))
	must(d.log.SetHardState(&raftpb.HardState{Term: new(uint64(1)), Commit: new(uint64(1))}))
	return d
}

func (d disk) entries() []*raftpb.Entry {
	last, _ := d.log.LastIndex()
	entries, _ := d.log.Entries(2, last+1, math.MaxUint64) // it fails only if there are none
	return entries
}

func (d disk) has(e *raftpb.Entry) bool {
	term, err := d.log.Term(e.GetIndex())
	return err == nil && term == e.GetTerm()
}

func (d disk) clone() disk {
	c := newDisk(d.id)
	state, _, _ := d.log.InitialState()
	must(c.log.SetHardState(proto.CloneOf(state)))
	must(c.log.Append(d.entries()))
	c.saved = d.saved
	return c
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

// A member is one run of etcd.
type member struct {
	*host
	node    *raft.RawNode
	tail    standin.Tail
	applied uint64
	members quorum.Members
	removed []quorum.ID
	// heard is when a leader was last heard from. muted is the member to which nothing is sent.
	heard time.Duration
	muted quorum.ID
	// written holds the index of each of this run's own writes that it has applied.
	written map[string]uint64
	ready   bool
	due     bool

	voter *pairing.Voter
	own   []*task
	// holds is what the last Keep returned.
	holds string
}

var quiet = &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)}

func (h *host) start() {
	if h.run != nil || h.id == 0 || h == h.wasReset {
		return
	}
	m := &member{host: h, applied: 1, members: quorum.Members{{ID: founders[0]}, {ID: founders[1]}}, written: map[string]uint64{}, heard: h.now}
	var err error
	// raft's own timeouts are random beyond the seed's reach, so tick starts the elections.
	m.node, err = raft.NewRawNode(&raft.Config{
		ID: uint64(h.id), Storage: h.log, ElectionTick: 5, HeartbeatTick: 1, PreVote: true, CheckQuorum: true,
		MaxSizePerMsg: 64, MaxInflightMsgs: 64, Logger: quiet,
	})
	must(err)
	for _, e := range h.entries() {
		m.tail.Take(e)
	}
	h.run = m
	h.logf("%s starts member %s", h.name, h.id)
	m.persist()
	m.voter = pairing.NewVoter(h.id, edges{m}, h.saved)
	m.spawn(m.watch)
	m.tick()
}

func (h *host) crash() {
	if m := h.run; m != nil {
		h.run = nil
		h.logf("%s stops", h.name)
		for _, t := range m.own {
			t.dead = true
		}
	}
}

func (m *member) running() bool { return m.run == m }

func (m *member) spawn(body func(*task)) { m.own = append(m.own, m.world.spawn(&m.place, body)) }

func (m *member) leads() bool { return m.node.BasicStatus().RaftState == raft.StateLeader }

func (m *member) pair() standin.Pair { return standin.PairOf(m.members, len(m.removed)) }

func (m *member) tick() {
	if !m.running() {
		return
	}
	if m.leads() {
		m.node.Tick()
		m.lead()
	} else if m.now-m.heard > time.Second+m.upTo(2*time.Second) {
		m.heard = m.now
		_ = m.node.Campaign() // it refuses for a learner
	}
	if !m.ready || m.random.IntN(3) == 0 {
		m.write()
	}
	m.soon()
	m.after(200*time.Millisecond, &m.place, m.tick)
}

// write proposes a new value, which is acknowledged once it shows in written.
func (m *member) write() string {
	value := fmt.Sprint(m.newID())
	if m.node.Propose([]byte(value)) == nil {
		m.written[value] = 0
		m.soon()
	}
	return value
}

func (m *member) step(message *raftpb.Message) {
	defer func() {
		if cause := recover(); cause != nil {
			panic(broken{fmt.Errorf("raft panics on %s: %v", m.name, cause)})
		}
	}()
	_ = m.node.Step(message) // it refuses strangers' answers, and proposals without a leader
	m.soon()
}

func (m *member) soon() {
	if !m.due {
		m.due = true
		m.after(m.upTo(10*time.Millisecond), &m.place, m.persist)
	}
}

// persist stores, sends and applies what raft has ready.
func (m *member) persist() {
	if m.due = false; !m.running() || !m.node.HasReady() {
		return
	}
	ready := m.node.Ready()
	if !raft.IsEmptyHardState(ready.HardState) {
		must(m.log.SetHardState(ready.HardState))
	}
	must(m.log.Append(ready.Entries))
	for _, e := range ready.Entries {
		m.tail.Take(e)
	}
	m.splitIfPromoting(ready.CommittedEntries)
	for _, message := range ready.Messages {
		m.transmit(message)
	}
	for _, e := range ready.CommittedEntries {
		m.apply(e)
	}
	m.node.Advance(ready)
	m.soon()
}

func (m *member) transmit(message *raftpb.Message) {
	from, to := m.id, m.hostOf(quorum.ID(message.GetTo()))
	if to == nil || to.run == nil || to.id == m.muted {
		return
	}
	r := to.run // a connection ends with its process
	m.send(&m.place, &to.place, 50, 3*time.Second, func() {
		if r.running() && !slices.Contains(r.removed, from) {
			if kind := message.GetType(); kind == raftpb.MsgApp || kind == raftpb.MsgHeartbeat {
				r.heard = r.now
			}
			r.step(message)
		}
	})
}

func (w *world) hostOf(id quorum.ID) *host {
	if i := slices.IndexFunc(w.hosts, func(h *host) bool { return h.id == id }); i >= 0 {
		return w.hosts[i]
	}
	return nil
}

func (m *member) apply(e *raftpb.Entry) {
	m.applied = e.GetIndex()
	m.checkApplied(e)
	if _, own := m.written[string(e.GetData())]; own {
		m.written[string(e.GetData())], m.ready = e.GetIndex(), true
	}
	if e.GetType() != raftpb.EntryConfChange {
		return
	}
	change := &raftpb.ConfChange{}
	must(proto.Unmarshal(e.GetData(), change))
	id := quorum.ID(change.GetNodeId())
	old, listed := m.members.ByID(id)
	switch kind := change.GetType(); {
	case kind == raftpb.ConfChangeAddLearnerNode && !listed && !slices.Contains(m.removed, id):
		m.members = append(m.members, quorum.Member{ID: id, Learner: true})
	case kind == raftpb.ConfChangeAddNode && old.Learner:
		m.members = append(m.members.Without(id), quorum.Member{ID: id})
	case kind == raftpb.ConfChangeRemoveNode && listed && len(m.members.Without(id).Voters()) > 0:
		m.members, m.removed = m.members.Without(id), append(m.removed, id)
		m.gone[id], m.headless = true, m.headless || (id == m.id && m.leads())
		if m.behind != nil && m.behind.id == id {
			m.behind = nil
		}
	default:
		change.NodeId = new(raft.None)
	}
	m.logf("%s applies %s of %s at %d", m.name, change.GetType(), id, m.applied)
	m.node.ApplyConfChange(change)
}

// change proposes a change of the members, with none of quorate's checks.
func (m *member) change(kind raftpb.ConfChangeType, id quorum.ID) {
	if m.behind == nil { // with three voters, raft itself does not survive a disk that was rolled back
		m.upsets++
		_ = m.node.ProposeConfChange(&raftpb.ConfChange{Type: kind.Enum(), NodeId: new(uint64(id))}) // it refuses without a leader
		m.soon()
	}
}

// lead takes the cluster to its size, in the place of the leader's controller.
func (m *member) lead() {
	if log, _ := m.tail.Log(m.applied, m.pair()); len(log.Changes) > 0 || m.gone[m.id] || m.random.IntN(3) > 0 {
		return
	}
	for _, listed := range m.members {
		if h := m.hostOf(listed.ID); listed.Learner && (h == nil || len(m.members) > m.size || m.oneIn(20)) {
			m.change(raftpb.ConfChangeRemoveNode, listed.ID)
			return
		} else if listed.Learner {
			if h.run != nil && h.run.applied > 1 {
				m.change(raftpb.ConfChangeAddNode, listed.ID)
			}
			return
		}
	}
	if len(m.members) > m.size {
		others := m.members.Without(m.id)
		m.change(raftpb.ConfChangeRemoveNode, others[m.random.IntN(len(others))].ID)
		return
	}
	for _, h := range m.hosts {
		if _, listed := m.members.ByID(h.id); listed || len(m.members) == m.size || h == m.wasReset {
			continue
		}
		if h.id == 0 || m.gone[h.id] {
			h.crash()
			h.disk = newDisk(m.newID())
			h.start()
		}
		m.change(raftpb.ConfChangeAddLearnerNode, h.id)
		return
	}
}
