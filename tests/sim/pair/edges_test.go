package pair

import (
	"context"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/etcd/standin"
)

type taskKey struct{}

func (t *task) context() context.Context {
	return context.WithValue(context.Background(), taskKey{}, t)
}

func taskOf(ctx context.Context) *task { return ctx.Value(taskKey{}).(*task) }

// watch is the server's loop. The real one goes alone only after it has lost the other server.
func (m *member) watch(t *task) {
	for ; ; t.sleep(m.upTo(600 * time.Millisecond)) {
		other := m.hostOf(m.pair().Other(m.id))
		lost := other == nil || other.run == nil || other.frozenUntil > m.now || m.cut[[2]*place{&other.place, &m.place}]
		if m.holds = ""; m.pair().Has(m.id) && (m.voter.Won() || !m.ready || lost || m.oneIn(25)) {
			m.logf("%s goes alone: %v", m.name, m.voter.GoAlone(t.context()))
		} else if m.ready {
			holds, err := m.voter.Keep(t.context(), m.wanted)
			m.logf("%s keeps %q: %v", m.name, holds, err)
			m.holds = holds
		}
	}
}

// edges is the pairing.World of one member.
type edges struct{ *member }

func (e edges) Pair() standin.Pair        { return e.pair() }
func (e edges) Log() (standin.Log, error) { return e.tail.Log(e.applied, e.pair()) }
func (e edges) NewID() string             { return fmt.Sprint("id-", e.newID()) }

func (e edges) Save(s pairing.Saved) error {
	if !e.running() {
		return errTimeout
	}
	if e.saved = s; s.Claimed {
		e.upsets++
	}
	return nil
}

func (e edges) poll(ctx context.Context, done func() bool) error {
	for range 10 {
		if taskOf(ctx).sleep(e.upTo(100 * time.Millisecond)); done() {
			return nil
		}
	}
	return errTimeout
}

func (e edges) Commit(ctx context.Context) (int64, error) {
	value := e.write()
	err := e.poll(ctx, func() bool { return e.written[value] > 0 })
	return int64(e.written[value]), err
}

func (e edges) Await(ctx context.Context, revision int64) error {
	return e.poll(ctx, func() bool { return int64(e.applied) >= revision })
}

func (e edges) StandIn(ctx context.Context, p standin.Pair) error {
	other := p.Other(e.id)
	err := standin.Run(ctx, raftOf{e, other}, e.id, p)
	if err != nil && e.running() {
		e.crash()
		e.after(time.Second, &e.place, e.start)
	}
	return err
}

// raftOf is the standin.Member of one member.
type raftOf struct {
	edges
	other quorum.ID
}

func (r raftOf) Mute()                                     { r.muted = r.other }
func (r raftOf) Status() raft.Status                       { return r.node.Status() }
func (r raftOf) Step(_ context.Context, m *raftpb.Message) { r.step(m) }
func (r raftOf) Announce(context.Context) bool             { return r.random.IntN(3) == 0 }

func (r raftOf) Pause(ctx context.Context) error {
	taskOf(ctx).sleep(r.upTo(40 * time.Millisecond))
	return nil
}

func (r raftOf) Lists(id quorum.ID) bool {
	_, listed := r.members.ByID(id)
	return listed
}

func (e edges) Offer(ctx context.Context, other quorum.ID) (pairing.Offer, error) {
	return e.ask(ctx, other, func(_ *task, m *member) (pairing.Offer, error) { return m.voter.Offer(), nil })
}

func (e edges) Propose(ctx context.Context, other quorum.ID, p pairing.Proposal) (pairing.Offer, error) {
	return e.ask(ctx, other, func(t *task, m *member) (pairing.Offer, error) { return m.voter.Propose(t.context(), p) })
}

func (e edges) ask(ctx context.Context, other quorum.ID, serve func(*task, *member) (pairing.Offer, error)) (pairing.Offer, error) {
	h := e.hostOf(other)
	if h == nil {
		return pairing.Offer{}, errTimeout
	}
	return call(taskOf(ctx), &h.place, func(reply func(pairing.Offer, error)) {
		if m := h.run; m != nil {
			m.spawn(func(t *task) { reply(serve(t, m)) })
		}
	})
}

func (e edges) Witness(a pairing.Address) pairing.Witness { return e.witnesses[a] }

type witness struct {
	*world
	place
	register *pairing.Register
	// stored holds every record that it has had on disk, the present one last.
	stored []pairing.Record
}

func (w *witness) restart() {
	w.register = pairing.NewRegister(w.stored[len(w.stored)-1], fmt.Sprint(w.newID()), func(r pairing.Record) error {
		w.logf("%s stores %+v", w.name, r)
		w.stored = append(w.stored, r)
		return nil
	})
}

func (w *witness) Read(ctx context.Context) (pairing.Record, string, error) {
	type read struct {
		record pairing.Record
		tag    string
	}
	got, err := call(taskOf(ctx), &w.place, func(reply func(read, error)) {
		record, tag, err := w.register.Read(ctx)
		reply(read{record, tag}, err)
	})
	return got.record, got.tag, err
}

func (w *witness) Swap(ctx context.Context, tag string, next pairing.Record) error {
	_, err := call(taskOf(ctx), &w.place, func(reply func(struct{}, error)) { reply(struct{}{}, w.register.Swap(ctx, tag, next)) })
	return err
}
