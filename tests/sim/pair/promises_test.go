package pair

import (
	"bytes"
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"

	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// record is what only the checks and the faults know.
type record struct {
	// committed holds each entry that any member has applied, from index 2 on.
	committed []*raftpb.Entry
	gone      map[quorum.ID]bool
	// alone holds, for each member, the last entry that the other voter committed without it.
	alone map[quorum.ID]*raftpb.Entry

	splitAtPromotion bool

	copied diskCopy
	// upsets counts the claims and the changes of members.
	upsets int
	// behind is the host that was rolled back, until it has the entry that it missed.
	behind *host
	missed *raftpb.Entry
	// forgetful is set once any disk has been rolled back, which a reset cannot tell.
	forgetful bool

	// headless is set once a leader has removed itself. The other of two voters may then never hear of that.
	headless bool

	wasReset  *host
	resetDone bool
}

type diskCopy struct {
	of     *host
	disk   disk
	upsets int
}

func (r *record) last() *raftpb.Entry { return r.committed[len(r.committed)-1] }

// A write is acknowledged by the member that applies it. So a second entry at its index is a lost write, and a second writer.
func (m *member) checkApplied(e *raftpb.Entry) {
	if i := int(e.GetIndex()) - 2; i < len(m.committed) {
		first := m.committed[i]
		m.require(first.GetTerm() == e.GetTerm() && bytes.Equal(first.GetData(), e.GetData()),
			"%s applies another entry at index %d than was committed there", m.name, e.GetIndex())
	} else {
		m.committed = append(m.committed, e)
		if _, listed := m.members.ByID(m.muted); listed {
			m.alone[m.muted] = e
			m.checkReset()
			loser := m.hostOf(m.muted)
			m.require(m.forgetful || loser == nil || (loser.saved.Pairing.ID != "" && loser.saved.Pairing == m.saved.Pairing),
				"%s writes alone, and a reset of the other voter would not ask the witness", m.name)
		}
	}
	if m.behind != nil && m.behind.has(m.missed) {
		m.behind = nil
	}
}

func (w *world) checkReset() {
	if h := w.wasReset; w.resetDone && w.alone[h.id] != nil {
		w.require(h.has(w.alone[h.id]), "%s was reset, and the other voter writes alone", h.name)
	}
}

// checkEnd stops the faults. The voters must then pair, and either must outlive the other.
func (w *world) checkEnd() {
	w.calm, w.size, w.wanted = true, 2, addresses[0]
	w.run(10 * time.Second) // until the last late message has come
	if w.wasReset != nil || w.headless {
		return
	}
	for _, h := range w.hosts {
		h.crash()
		h.start()
	}
	var voters []*member
	w.require(w.runUntil(2*time.Minute, func() bool {
		voters = w.settled()
		return voters != nil && len(voters[0].members) == 2 && voters[0].holds != "" && voters[0].holds == voters[1].holds &&
			voters[0].saved.Pairing.Pair == voters[0].pair()
	}), "the voters do not pair")
	dies := w.random.IntN(2)
	dead, survivor := voters[dies], voters[1-dies]
	dead.crash()
	w.require(w.runUntil(5*time.Second, func() bool { return w.gone[dead.id] }), "%s does not go on without %s", survivor.name, dead.name)
	for _, e := range w.committed {
		w.require(survivor.has(e), "%s lacks entry %d, which was committed", survivor.name, e.GetIndex())
	}
}

// play runs the schedule of a seed, and returns its steps and the first promise that was broken.
func play(seed uint64, trace func(string)) (steps int, err error) {
	w := &world{
		random: rand.New(rand.NewPCG(seed, 0)), trace: trace, ids: len(founders), size: 2, wanted: addresses[0],
		witnesses: map[pairing.Address]*witness{}, cut: map[[2]*place]bool{},
		record: record{gone: map[quorum.ID]bool{}, alone: map[quorum.ID]*raftpb.Entry{}},
	}
	defer func() {
		steps = w.steps
		switch cause := recover().(type) {
		case nil:
		case broken:
			err = cause
		default:
			panic(cause)
		}
		w.end()
	}()
	for _, a := range addresses {
		w.witnesses[a] = &witness{world: w, place: place{name: a.String()}, stored: make([]pairing.Record, 1)}
		w.witnesses[a].restart()
	}
	for i, name := range []string{"a", "b", "c"} {
		w.hosts = append(w.hosts, &host{world: w, place: place{name: name}})
		if i < len(founders) {
			w.hosts[i].disk = newDisk(founders[i])
			w.hosts[i].start()
		}
	}
	w.run(4 * time.Second)
	// Each schedule has only some kinds of fault, so that those meet each other often.
	kinds := w.random.Perm(len(faults))[:3+w.random.IntN(6)]
	for range 60 {
		fault, h := faults[kinds[w.random.IntN(len(kinds))]], w.anyHost()
		w.logf("FAULT %s on %s", fault.name, h.name)
		fault.do(h)
		w.run(w.upTo([]time.Duration{200 * time.Millisecond, 3 * time.Second}[w.random.IntN(2)]))
	}
	w.checkEnd()
	return steps, nil
}

func (w *world) end() {
	for _, t := range w.tasks {
		t.kill()
	}
}

func traceOf(seed uint64) (lines []string) {
	_, _ = play(seed, func(line string) { lines = append(lines, line) }) // the trace ends where a promise breaks
	return lines
}

func setting(t *testing.T, name string, fallback uint64) uint64 {
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), fmt.Sprint(fallback)), 10, 64)
	require.NoError(t, err, name)
	return n
}

// TestPromisesOfTwoVoters plays the schedules of SEED, SEED+1 and so on, until it has taken STEPS steps.
func TestPromisesOfTwoVoters(t *testing.T) {
	first, limit := setting(t, "SEED", 1), int(setting(t, "STEPS", 6_000_000))
	seed, steps := first, 0
	for ; steps < limit; seed++ {
		taken, err := play(seed, nil)
		if steps += taken; err != nil {
			t.Fatalf("%v\nafter %d steps; repeat it with: make sim SEED=%d STEPS=1\n%s", err, steps, seed, strings.Join(traceOf(seed), "\n"))
		}
	}
	t.Logf("%d steps in %d schedules from SEED=%d", steps, seed-first, first)
}

func TestAScheduleOfTwoVotersRepeatsExactly(t *testing.T) {
	for seed := range uint64(10) {
		require.Equal(t, traceOf(seed), traceOf(seed))
	}
}
