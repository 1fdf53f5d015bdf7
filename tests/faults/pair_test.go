package faults

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// A trio is two servers and their witness.
type trio struct {
	t *testing.T
	*lab.Network
	random  *rand.Rand
	witness *harness.Server
	// undo ends the faults that last. A host has one at a time.
	undo map[*harness.Server]func()
	// copied is the witness's file as it once was.
	copied string
}

const witnessFile = "witness/state.json"

func newTrio(t *testing.T, seed uint64) *trio {
	w := &trio{t: t, Network: lab.NewNetwork(t, false), random: rand.New(rand.NewPCG(seed, 0)), undo: map[*harness.Server]func(){}}
	w.UseFailpoints(t)
	a, b := w.Add(t, harness.EtcdAndAPI), w.Add(t, harness.EtcdAndAPI)
	a.Start(t)
	b.Start(t)
	w.witness = w.Add(t, harness.Witness).AsWitness(t, a)
	w.witness.Start(t)
	a.NameWitness(t, `{"name": "`+w.witness.Name+`"}`)
	w.copied = harness.ReadFile(t, w.witness.Path(witnessFile))
	return w
}

// block drops what a host gets from another, or sends to it. The test's clients still reach both.
func (w *trio) block(s, other *harness.Server, hooks ...string) func() {
	rules := "add table ip cut;"
	for _, hook := range hooks {
		rules += fmt.Sprintf("add chain ip cut %[1]s { type filter hook %[1]s priority 0; }; add rule ip cut %[1]s ip %s %s tcp dport { 2379, 2380, 6443, 9345 } drop;",
			hook, map[string]string{"input": "saddr", "output": "daddr"}[hook], other.IP)
	}
	nft(w.t, s, rules)
	return func() { nft(w.t, s, "delete table ip cut") }
}

func (w *trio) revive(s *harness.Server) func() { return func() { s.Launch(w.t) } }

// trioFaults are done to a host that runs and has no other fault. Each returns what ends it.
var trioFaults = []struct {
	kind      string
	onWitness bool
	do        func(w *trio, s, other *harness.Server) (undo func())
}{
	{"kill a server", false, func(w *trio, s, _ *harness.Server) func() { s.Kill(w.t); return w.revive(s) }},
	{"stop a server", false, func(w *trio, s, _ *harness.Server) func() { s.Terminate(w.t); return w.revive(s) }},
	{"freeze a host", false, func(w *trio, s, _ *harness.Server) func() { return w.Freeze(w.t, s) }},
	{"cut a host off", false, func(w *trio, s, _ *harness.Server) func() { return w.CutOff(w.t, s) }},
	{"split the servers", false, func(w *trio, s, other *harness.Server) func() { return w.block(s, other, "input", "output") }},
	{"split them one way", false, func(w *trio, s, other *harness.Server) func() {
		return w.block(s, other, []string{"input", "output"}[w.random.IntN(2)])
	}},
	{"cut a server from the witness", false, func(w *trio, s, _ *harness.Server) func() { return w.block(s, w.witness, "input", "output") }},
	{"cut the power", false, func(w *trio, s, _ *harness.Server) func() {
		w.PowerOff(w.t, s)
		return func() { w.PowerOn(w.t, s); s.Launch(w.t) }
	}},
	{"kill the winner", false, func(w *trio, s, other *harness.Server) func() {
		w.Arm(w.t, "witness-won")
		undo := w.block(s, other, "input", "output")
		return func() { w.Disarm("witness-won"); undo() }
	}},
	{"kill the witness", true, func(w *trio, s, _ *harness.Server) func() { s.Kill(w.t); return w.revive(s) }},
	{"freeze the witness", true, func(w *trio, s, _ *harness.Server) func() { return w.Freeze(w.t, s) }},
	{"slow the witness", true, func(w *trio, s, _ *harness.Server) func() {
		return w.Impair(w.t, s, lab.Impairment{Delay: 400 * time.Millisecond, Loss: 0.1})
	}},
	{"wipe the witness", true, func(w *trio, s, _ *harness.Server) func() {
		s.Kill(w.t)
		s.Wipe(w.t)
		return w.revive(s)
	}},
	{"roll the witness back", true, func(w *trio, s, _ *harness.Server) func() {
		s.Kill(w.t)
		if _, err := os.Stat(s.Path(witnessFile)); err == nil {
			harness.WriteFile(w.t, s.Path(witnessFile), w.copied)
		}
		return w.revive(s)
	}},
}

// strike does one fault, after it has ended that host's last. It returns its kind, or "" if the host was in no state for it.
func (w *trio) strike() string {
	fault, i := trioFaults[w.random.IntN(len(trioFaults))], w.random.IntN(2)
	s, other := w.Servers[i], w.Servers[1-i]
	if fault.onWitness {
		s = w.witness
	}
	if w.undo[s] != nil {
		w.mend(s)
		time.Sleep(time.Duration(w.random.Int64N(int64(time.Second)))) // part of the schedule: it may be halfway back
	}
	if !s.Running() || (fault.kind == "stop a server" && s.Notified("STATUS") == "") { // a signal ends a process that has yet to handle it
		return ""
	}
	w.t.Logf("%s %s: %s", time.Now().Format("15:04:05.000"), fault.kind, s.Name)
	w.undo[s] = fault.do(w, s, other)
	return fault.kind
}

func (w *trio) mend(s *harness.Server) {
	if undo := w.undo[s]; undo != nil {
		delete(w.undo, s)
		undo()
	}
}

// heal ends all faults. With no more help than an init system gives, either server must then be able to fail again.
func (w *trio) heal() error {
	for _, s := range w.Servers {
		w.mend(s)
	}
	var broken error
	err := harness.Within(convergeLimit, func(ctx context.Context) error {
		var unready error
		for _, s := range w.Servers {
			if !s.Running() && !strings.Contains(s.Log(), harness.LogFailpoint) {
				broken = fmt.Errorf("%s has exited by itself", s.Name)
				return nil
			} else if !s.Running() {
				s.Launch(w.t)
			}
			unready = errors.Join(unready, harness.Expect(s.Notified("READY") == "1", "%s: %s", s.Name, s.Notified("STATUS")))
		}
		if unready != nil {
			return unready
		}
		return w.Servers[0].Exits(0, []string{"status"}, "can take 1 failure")(ctx)
	})
	return errors.Join(broken, err)
}

func TestPromisesHoldOnTwoServersAndAWitness(t *testing.T) {
	seed, actions := setting(t, "SEED", rand.Uint64()), int(setting(t, "ACTIONS", 10))
	t.Logf("SEED=%d", seed)
	w, counts, total := newTrio(t, seed), map[string]int{}, 0
	kubes := map[*harness.Server]*kubernetes.Clientset{w.Servers[0]: w.Servers[0].Kube(t), w.Servers[1]: w.Servers[1].Kube(t)}
	for total < actions {
		clients := startClients(t, kubes, w.random.Uint64())
		// Short rounds, as only a fault that meets two paired servers is decided by the witness.
		for range 1 + w.random.IntN(5) {
			if kind := w.strike(); kind != "" {
				counts[kind]++
				total++
			}
			time.Sleep(time.Duration(w.random.Int64N(int64(1500 * time.Millisecond)))) // part of the schedule
		}
		if w.random.IntN(3) == 0 {
			if data, err := os.ReadFile(w.witness.Path(witnessFile)); err == nil {
				w.copied = string(data)
			}
		}
		require.NoError(t, w.heal())
		clients.awaitWrite(t)
		require.NoError(t, clients.verdict())
		clients.stop()
	}
	t.Logf("SEED=%d played %d actions", seed, total)
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%4d %s", counts[kind], kind)
	}
}

func TestInASplitExactlyOneServerWrites(t *testing.T) {
	t.Parallel()
	w := newTrio(t, 1)
	a, b := w.Servers[0], w.Servers[1]
	mend := w.block(a, b, "input", "output")
	var winner, loser *harness.Server
	harness.Eventually(t, "one has won", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		winner, loser = loser, winner
		if winner == nil {
			winner, loser = a, b
		}
		members, err := winner.Members(ctx)
		return errors.Join(err, harness.Expect(len(members) == 1, "%+v", members))
	})
	write := harness.Put(winner.Kube(t))
	require.NoError(t, write.Err)
	harness.Eventually(t, "the other says why it takes no write", loser.Exits(2, []string{"status"}, winner.Name+" has gone on alone"))
	pid := loser.PID()
	mend()
	loser.WaitPaired(t)
	loser.RequireStored(t, write)
	require.Equal(t, pid, loser.PID())
}

func TestTheServerWhoseDiskHangsIsOutvoted(t *testing.T) {
	t.Parallel()
	n := startWithDisks(t, harness.EtcdAndAPI, harness.EtcdOnly)
	a, b := n.Servers[0], n.Servers[1]
	w := n.Add(t, harness.Witness).AsWitness(t, a)
	w.Start(t)
	a.NameWitness(t, `{"name": "`+w.Name+`"}`)
	for _, leader := range []*harness.Server{a, b} {
		leader.MakeLeader(t)
		a.WaitPaired(t)
		own := a.Member(t)
		mend := n.LimitDisk(t, b, lab.Hang)
		harness.WaitVoters(t, a)
		mend()
		a.WaitPaired(t)
		require.Equal(t, own, a.Member(t))
	}
}
