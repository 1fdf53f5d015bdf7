package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func TestMain(m *testing.M) { os.Exit(lab.Main(m)) }

const diskSize = "2g"

// A world is a cluster, and what has been done to it.
type world struct {
	t *testing.T
	*lab.Network
	random *rand.Rand
	kube   map[*harness.Server]*kubernetes.Clientset
	// size is that of the spec, or zero.
	size int
	// counts holds how often each kind of action has happened.
	counts map[string]int
	judge  *judge
	// favourite is the server to ask first.
	favourite int
	// former lists the tokens that were rotated out, and rotating is the next one, if a rotation has begun.
	former   []string
	rotating string
	// off holds the hosts without power.
	off map[*harness.Server]bool

	// The rest describes the present round.
	paused, cut, full, damaged map[*harness.Server]bool
	// impaired holds what mends each slow disk and bad link.
	impaired map[*harness.Server]func()
	// down holds the servers that are not running for a reason.
	down map[*harness.Server]bool
	// wiped is set once a data dir has been.
	wiped bool
	// armed holds the kind of action that armed each failpoint.
	armed map[string]string
}

func newWorld(t *testing.T, seed uint64, roles ...harness.Role) *world {
	w := &world{
		t: t, Network: lab.NewNetwork(t, false), random: rand.New(rand.NewPCG(seed, 0)),
		kube: map[*harness.Server]*kubernetes.Clientset{}, counts: map[string]int{}, off: map[*harness.Server]bool{},
	}
	w.UseFailpoints(t)
	w.Flags = []string{
		"--etcd-member-heartbeat-interval=1s", "--etcd-member-unknown-threshold=2s", "--etcd-member-notready-threshold=2s", "--etcd-hash-check-interval=2s",
		"--etcd-snapshot-delta-period=500ms", "--etcd-snapshot-reconcile-interval=30s", "--etcd-snapshot-schedule-cron=@every 1m", "--etcd-snapshot-retention=2",
	}
	w.AddWithDisks(t, diskSize, roles...)
	for _, s := range w.Servers {
		if s.Start(t); s.Role != harness.EtcdOnly {
			w.kube[s] = s.Kube(t)
		}
	}
	// Should it lose its data, the first has to join like any other.
	w.Servers[0].ClusterInit, w.Servers[0].Join = false, w.Servers[1].URL(harness.ServerPort)
	w.judge = startJudge(t, w.Servers)
	return w
}

// play plays one round, and returns the first promise that was broken.
func (w *world) play(actions func()) error {
	w.paused, w.cut, w.full, w.damaged, w.down = map[*harness.Server]bool{}, map[*harness.Server]bool{}, map[*harness.Server]bool{}, map[*harness.Server]bool{}, map[*harness.Server]bool{}
	w.armed, w.wiped, w.impaired = map[string]string{}, false, map[*harness.Server]func(){}
	w.judge.newRound(w.size)
	clients := startClients(w.t, w.kube, w.random.Uint64())
	defer clients.stop()
	actions()
	for _, check := range []func() error{w.heal, w.judge.verdict, clients.verdict, w.finishRotation, w.checkTokens, w.checkHashes, w.checkBackups} {
		if err := check(); err != nil {
			return errors.Join(err, w.judge.verdict())
		}
	}
	for failpoint, kind := range w.armed {
		if !w.Disarm(failpoint) {
			w.counts[kind]++
			w.counts[kind+": "+failpoint]++
		}
	}
	return nil
}

// pick returns a random server that is fit for something, or nil.
func (w *world) pick(fit func(*harness.Server) bool) *harness.Server {
	// Always one draw, so that timing moves a seed's schedule as little as it can.
	for _, i := range w.random.Perm(len(w.Servers)) {
		if fit(w.Servers[i]) {
			return w.Servers[i]
		}
	}
	return nil
}

func (w *world) awake(s *harness.Server) bool { return s.Running() && !w.paused[s] }

// ask makes a call through one server after another, until one that is well answers.
func (w *world) ask(call func(context.Context, *kubernetes.Clientset) error) error {
	err := errors.New("no API server is well")
	for i := range w.Servers {
		s := w.Servers[(w.favourite+i)%len(w.Servers)]
		if w.kube[s] == nil || !w.awake(s) || w.cut[s] || s.Notified("READY") != "1" {
			continue
		}
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Second)
		err = call(ctx, w.kube[s])
		if cancel(); !errors.Is(err, syscall.ECONNREFUSED) {
			if errors.Is(err, context.DeadlineExceeded) {
				w.favourite += i + 1
			}
			break
		}
	}
	return err
}

func (w *world) launch(s *harness.Server) {
	w.judge.note(s, func(h *history) { h.restarted, h.ailing = true, true })
	delete(w.down, s)
	if w.off[s] {
		w.PowerOn(w.t, s)
		delete(w.off, s)
	}
	s.Launch(w.t)
}

// checkExits finds a server that has ended for no reason that the test gave it.
func (w *world) checkExits() error {
	for _, s := range w.Servers {
		if s.Running() || w.down[s] {
			continue
		}
		w.down[s] = true
		w.judge.note(s, func(h *history) { h.ailing = true })
		refusedDamage := w.damaged[s] && strings.Contains(s.Log(), "no other members have a quorum")
		if !w.full[s] && !refusedDamage && !strings.Contains(s.Log(), harness.LogFailpoint) {
			return fmt.Errorf("server %s has exited by itself", s.Name)
		}
	}
	return nil
}
