package pair

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"

	"quorate.dev/quorate/pkg/cluster/witness/pairing"
)

var addresses = []pairing.Address{{Name: "w"}, {Name: "x"}, {S3: true}}

// faults happen to a host. Some are listed twice, to come more often.
var faults = []struct {
	name string
	do   func(*host)
}{
	{"crash", (*host).crashAWhile},
	{"crash", (*host).crashAWhile},
	{"freeze", func(h *host) { h.frozenUntil = h.now + h.upTo(4*time.Second) }},
	{"split", func(h *host) { h.sever(&h.place, &h.anyHost().place) }},
	{"split", func(h *host) { h.sever(&h.place, &h.anyHost().place) }},
	{"lose the witness", func(h *host) { h.sever(&h.place, &h.anyWitness().place) }},
	{"freeze the witness", func(h *host) { h.anyWitness().frozenUntil = h.now + h.upTo(3*time.Second) }},
	{"restart the witness", func(h *host) { h.anyWitness().restart() }},
	{"roll the witness back", (*host).rollWitnessBack},
	{"change the witness", func(h *host) { h.wanted = append(addresses, pairing.Address{})[h.random.IntN(len(addresses)+1)] }},
	{"change the size", func(h *host) { h.size = []int{2, 2, 3}[h.random.IntN(3)] }},
	{"grow, and split as a voter is added", func(h *host) { h.size, h.splitAtPromotion = 5-h.size, true }},
	{"etcdctl member remove", (*host).removeByHand},
	{"copy the disk", (*host).copyDisk},
	{"roll the disk back", (*host).rollBack},
	{"reset", (*host).reset},
}

func (w *world) anyHost() *host { return w.hosts[w.random.IntN(len(w.hosts))] }

func (w *world) anyWitness() *witness {
	if wanted := w.witnesses[w.wanted]; wanted != nil && w.random.IntN(4) > 0 {
		return wanted
	}
	return w.witnesses[addresses[w.random.IntN(len(addresses))]]
}

func (h *host) crashAWhile() {
	h.crash()
	h.after(h.upTo(4*time.Second), &h.place, h.start)
}

// sever cuts a link for a while, at times in one direction only.
func (w *world) sever(a, b *place) {
	w.cut[[2]*place{a, b}], w.cut[[2]*place{b, a}] = true, !w.oneIn(4)
	w.after(w.upTo(6*time.Second), &place{}, func() { w.cut[[2]*place{a, b}], w.cut[[2]*place{b, a}] = false, false })
}

// splitIfPromoting keeps the other of two voters from hearing that a third has been committed.
func (m *member) splitIfPromoting(committed []*raftpb.Entry) {
	if !m.splitAtPromotion || m.calm || !m.leads() || !m.pair().Has(m.id) || len(m.members) < 3 ||
		!slices.ContainsFunc(committed, func(e *raftpb.Entry) bool { return e.GetType() == raftpb.EntryConfChange && e.GetIndex() > m.applied }) {
		return
	}
	if other := m.hostOf(m.pair().Other(m.id)); other != nil {
		m.splitAtPromotion = false
		m.sever(&m.place, &other.place)
	}
}

// rollWitnessBack may go back as far as an empty disk.
func (h *host) rollWitnessBack() {
	w := h.anyWitness()
	w.stored = w.stored[:max(1, len(w.stored)-1-h.random.IntN(3))]
	w.restart()
	h.forgetful = true
}

func (h *host) removeByHand() {
	if m := h.run; m != nil && len(m.members) > 1 {
		m.change(raftpb.ConfChangeRemoveNode, m.members[h.random.IntN(len(m.members))].ID)
	}
}

// settled returns the two voters, if all their logs agree on them, and neither has asked to win.
func (w *world) settled() (voters []*member) {
	for _, h := range w.hosts {
		if m := h.run; m != nil && m.pair().Has(m.id) {
			if log, _ := m.tail.Log(m.applied, m.pair()); m.ready && len(log.Changes) == 0 && !m.saved.Claimed {
				voters = append(voters, m)
			}
		}
	}
	if len(voters) != 2 || voters[0].pair() != voters[1].pair() || w.behind != nil {
		return nil
	}
	return voters
}

func (h *host) copyDisk() {
	if slices.Contains(h.settled(), h.run) {
		h.copied = diskCopy{h, h.clone(), h.upsets}
	}
}

// rollBack puts back only a disk whose writes the other voter has too. No design survives the loss of the only copy.
func (h *host) rollBack() {
	c, voters := h.copied, h.settled()
	if c.of == nil || c.upsets != h.upsets || voters == nil || !slices.Contains(voters, c.of.run) {
		return
	}
	for _, m := range voters {
		if !m.has(h.last()) {
			return
		}
	}
	c.of.crash()
	c.of.disk, h.behind, h.missed, h.forgetful = c.disk.clone(), c.of, h.last(), true
	for _, m := range voters {
		if m.persist(); m.running() { // it has stopped leading while the other was off, and so forgotten what that one acknowledged
			m.step(&raftpb.Message{Type: raftpb.MsgAppResp.Enum(), From: new(uint64(c.of.id)), Term: new(m.node.BasicStatus().GetTerm() + 1)})
		}
	}
	h.after(h.upTo(time.Second), &c.of.place, c.of.start)
}

// reset does what `quorate server --cluster-reset` does about the witness. The host never runs in the old cluster again.
func (h *host) reset() {
	if h.id == 0 || h.forgetful || h.wasReset != nil || !h.oneIn(4) {
		return
	}
	h.crash()
	h.wasReset = h
	h.spawn(&h.place, func(t *task) {
		if p := h.saved.Pairing; p.ID != "" && pairing.Close(t.context(), h.witnesses[p.Witness], h.saved) != nil {
			h.wasReset = nil
			h.start()
			return
		}
		h.logf("%s is reset", h.name)
		h.resetDone = !h.forgetful
		h.checkReset()
	})
}
