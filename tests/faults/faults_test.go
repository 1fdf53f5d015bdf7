package faults

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func setting(t *testing.T, name string, fallback uint64) uint64 {
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), fmt.Sprint(fallback)), 10, 64)
	require.NoError(t, err, name)
	return n
}

func (w *world) total() (n int) {
	for kind, count := range w.counts {
		if !strings.Contains(kind, ":") {
			n += count
		}
	}
	return n
}

// rarest returns how often the rarest kind of action has happened.
func (w *world) rarest() int {
	least := math.MaxInt
	for _, a := range slices.Concat(deadHost, mistakes, losses, silentLosses, impairments, operations, rotations, fullDisk, outages, crashes, disasters) {
		least = min(least, w.counts[a.kind])
	}
	return least
}

// deal plays some actions in a random order.
func (w *world) deal(hand ...[]action) {
	deck := slices.Concat(hand...)
	w.random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
	for _, a := range deck {
		if a.do(w) {
			w.counts[a.kind]++
		}
		require.NoError(w.t, w.checkExits())
		w.linger(300 * time.Millisecond)
	}
}

// linger is part of the schedule: it waits for no condition.
func (w *world) linger(most time.Duration) { time.Sleep(time.Duration(w.random.Int64N(int64(most)))) }

func TestPromisesHoldUnderFaults(t *testing.T) {
	seed, actions := setting(t, "SEED", rand.Uint64()), int(setting(t, "ACTIONS", 24))
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("DURATION"), "0"))
	require.NoError(t, err)
	t.Logf("SEED=%d", seed)
	w := newWorld(t, seed, slices.Repeat([]harness.Role{harness.EtcdAndAPI}, 5)...)
	w.addWorkers()
	defer func() {
		t.Logf("SEED=%d played %d actions", seed, w.total())
		for _, kind := range slices.Sorted(maps.Keys(w.counts)) {
			t.Logf("%4d %s", w.counts[kind], kind)
		}
	}()
	// Of every 150 actions, at least one is of each kind.
	began := time.Now()
	for round := int(seed % 4); w.total() < actions || w.rarest() < actions/150 || time.Since(began) < duration; round++ {
		require.NoError(t, w.play(func() {
			w.deal(deadHost)
			w.deal(mistakes[round%2:][:1])
			// Operations need a quorum, and so come before the worst as well as amid it.
			// A quorum can spare only so many data dirs, so the kinds of loss take turns.
			w.deal([][]action{losses, silentLosses[:1], losses[1:], silentLosses[1:]}[round%4])
			w.deal(operations, rotations)
			w.deal(fullDisk)
			w.deal(outages, impairments[round%2*2:][:2], operations[:3])
			w.linger(6 * time.Second) // at times, long enough for a replacement
			w.mend()
			w.deal(crashes, outages, operations[3:5])
		}))
		w.deleteFormerData()
		w.deal(disasters[round%2:][:1])
	}
}

// Each script is harmless, and breaks a promise once its safeguard is out.
func TestChecksFailWithoutASafeguard(t *testing.T) {
	t.Parallel()
	for safeguard, script := range map[string]func(w *world, b, c *harness.Server){
		"quorum-rule": func(w *world, b, c *harness.Server) {
			w.lose(b)
			b.Wipe(w.t)
			require.True(w.t, w.annotate(c))
			harness.Eventually(w.t, "the request is served or refused", func(ctx context.Context) error {
				if strings.Contains(c.Log(), harness.LogRemoved) || w.judge.latest(time.Now().Add(-3*time.Second)) == nil {
					return nil
				}
				ctx, cancel := context.WithTimeout(ctx, time.Second)
				defer cancel()
				return w.Servers[0].NodeIs(w.t, c.Name, harness.ShowsNotRemoved(harness.ReasonWouldLoseQuorum))(ctx)
			})
		},
		"step-record": func(w *world, _, c *harness.Server) {
			require.True(w.t, w.annotate(c))
			c.WaitLog(w.t, harness.LogRemoved)
		},
	} {
		t.Run(safeguard, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, 1, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
			a, b, c := w.Three()
			round := func() {
				a.MakeLeader(t)
				script(w, b, c)
			}
			a.WaitNode(t, c.Name, harness.IsReady)
			require.NoError(t, w.play(round))
			w.Arm(t, "without-"+safeguard)
			a.Restart(t)
			require.NoError(t, w.play(func() {}))
			err := w.play(round)
			require.Error(t, err)
			require.Regexp(t, "has not converged|nothing asked for that", err.Error())
			t.Logf("without the %s: %.200v", safeguard, err)
		})
	}
}

func TestGrowthWaitsForAClosedPeerPort(t *testing.T) {
	t.Parallel()
	n := lab.NewNetwork(t, false)
	a, b, c := n.Add(t, harness.EtcdAndAPI), n.Add(t, harness.EtcdOnly), n.Add(t, harness.EtcdOnly)
	a.Start(t)
	harness.Eventually(t, "EtcdCluster is there", a.SpecIsMet(t))
	a.Declare(t, `{"size": 1}`)
	harness.Eventually(t, "the size is on record", a.SpecIsMet(t))
	nft(t, b, "add table ip closed; add chain ip closed in { type filter hook input priority 0; }; add rule ip closed in tcp dport 2380 drop")
	b.Start(t)
	c.Start(t)
	a.Declare(t, `{"size": 3}`)
	harness.Eventually(t, "the status says why", a.ConditionIs(t, "Progressing", "^True Blocked 2 of 3 voters; b .*port 2380"))
	harness.Consistently(t, "it never says that all are ready", harness.SettleTime, a.ConditionIs(t, "AllMembersReady", "^False"))
	nft(t, b, "delete table ip closed")
	harness.Eventually(t, "it finishes", a.SpecIsMet(t))
	harness.WaitVoters(t, a, b, c)
}
