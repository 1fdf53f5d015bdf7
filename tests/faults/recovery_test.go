package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/tests/harness"
)

// rotations come in rounds without a wipe, whose server would not know which token to give.
var rotations = []action{
	on("rotate the token", func(w *world, s *harness.Server) bool { return isWhole(w, s) && !w.wiped }, func(w *world, s *harness.Server) bool {
		w.rotating = fmt.Sprintf("rotated-%x", w.random.Uint64())
		ctx, cancel := context.WithTimeout(w.t.Context(), 3*time.Second)
		defer cancel()
		r, err := s.Try(ctx, "token", "rotate", "--new-token", w.rotating)
		return err == nil && r.Code == 0
	}),
}

// finishRotation repeats a rotation whose outcome may be unknown, as an operator would, and hands out the new token.
func (w *world) finishRotation() error {
	if w.rotating == "" {
		return nil
	}
	s := w.pick(w.judge.votes)
	if err := harness.Within(harness.Deadline, s.Exits(0, []string{"token", "rotate", "--new-token", w.rotating})); err != nil {
		return err
	}
	w.former, w.Token, w.rotating = append(w.former, w.Token), w.rotating, ""
	for _, s := range w.Servers {
		s.Token = w.Token
	}
	return nil
}

// checkTokens checks that the present token is the only one that admits a server.
func (w *world) checkTokens() error {
	s := w.pick(w.judge.votes)
	for _, password := range append(slices.Clone(w.former[max(0, len(w.former)-2):]), w.Token) {
		if err := harness.Within(harness.Deadline, func(ctx context.Context) error {
			status, reply, err := s.Post(ctx, "/v1/admit", password, `{"node": "newcomer", "id": "1", "hosts": ["newcomer"]}`)
			want := map[bool]int{true: 200, false: 401}[password == w.Token]
			return errors.Join(err, harness.Expect(status == want, "%s answers %d to %s, not %d: %.80s", s.Name, status, password, want, reply))
		}); err != nil {
			return err
		}
	}
	return nil
}

// mistakes begin a round, when all voters are up. Each must be refused, as the others have a quorum.
var mistakes = []action{
	on("reset beside a quorum", hasQuorumWithout, func(w *world, s *harness.Server) bool { return w.refused(s) }),
	on("restore beside a quorum", hasQuorumWithout, func(w *world, s *harness.Server) bool {
		s.WaitBackedUp(w.t, "file://", 1)
		return w.refused(s, "--cluster-reset-restore-path", s.Path("server/db/snapshots"))
	}),
}

func hasQuorumWithout(w *world, s *harness.Server) bool { return isVoter(w, s) && len(w.voters()) >= 3 }

func (w *world) refused(s *harness.Server, flags ...string) bool {
	w.judge.note(s, func(h *history) { h.ailing = true })
	s.Stop(w.t)
	result := s.RunWith(w.t, append(flags, "--cluster-reset")...)
	require.Contains(w.t, result.Stderr, "still has a quorum")
	w.launch(s)
	s.WaitReady(w.t)
	return true
}

// disasters come between rounds. Each replaces the cluster with one that has to hold all that was acknowledged.
var disasters = []action{
	on("reset", isVoter, func(w *world, s *harness.Server) bool { return w.replaceCluster(s, nil) }),
	on("restore", isVoter, func(w *world, s *harness.Server) bool { return w.replaceCluster(s, w.pick(w.judge.votes)) }),
}

// replaceCluster kills every server, and resets s, or restores there the backups of from. The others then start all at once.
func (w *world) replaceCluster(s, from *harness.Server) bool {
	t, mark := w.t, fmt.Sprint(w.random.Uint64())
	revision := s.PutKey(t, "before the disaster", mark)
	flags := []string{"--cluster-reset"}
	if from != nil {
		from.WaitBackedUp(t, "file://", revision)
		flags = append(flags, "--cluster-reset-restore-path", from.Path("server/db/snapshots"))
	}
	for _, other := range w.Servers {
		w.lose(other)
	}
	if from != nil && from != s && w.random.IntN(2) == 0 {
		s.Wipe(t)
	}
	w.judge.expectNewCluster()
	result := s.RunWith(t, flags...)
	// Leases are renewed until the last moment, so the log of s is usually ahead of any backup.
	if from != nil && result.Code != 0 {
		require.Contains(t, result.Stderr, "goes further than the backup store")
		result = s.RunWith(t, append(flags, "--cluster-reset-accept-loss")...)
	}
	require.Zero(t, result.Code, result.Stderr)
	w.launch(s)
	harness.Eventually(t, "the new cluster answers", func(context.Context) error {
		return harness.Expect(w.judge.latest(time.Now().Add(-time.Second)) != nil, "nobody does")
	})
	require.Equal(t, mark, s.GetKey(t, "before the disaster"))
	w.judge.newRound(w.size)
	// A reset pauses the spec a moment after the API is up, which would undo an earlier unpause.
	if w.size != 0 {
		harness.Eventually(t, "the spec is paused", s.EtcdClusterShows(t, "{.spec.paused}", "true"))
	}
	require.NoError(t, errors.Join(w.heal(), w.judge.verdict(), w.checkTokens()))
	return true
}

// probeWrites has the judge note which cluster accepts a write through a server.
func (j *judge) probeWrites(ctx context.Context, s *harness.Server) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	asked := time.Now()
	put, err := harness.AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.PutResponse, error) {
		return c.Put(ctx, "probe", s.Name)
	})
	j.mu.Lock()
	defer j.mu.Unlock()
	if err == nil && asked.After(j.since) {
		j.checkCluster(put.Header.ClusterId, "has accepted a write through "+s.Name)
	}
	return err
}

// isDroppedFromACopy reports whether a key is one of those by which a cluster knows its hosts, its Pods and its keys.
func isDroppedFromACopy(key string) bool {
	return slices.ContainsFunc([]string{
		"/quorate/copy", "/quorate/vip/", "/registry/pods/",
		"/quorate/bootstrap", "/quorate/epoch", "/quorate/server", "/registry/minions/", "/registry/leases/", "/registry/masterleases/",
		"/registry/services/endpoints/default/kubernetes", "/registry/endpointslices/default/kubernetes",
		"/registry/configmaps/kube-system/extension-apiserver-authentication",
	}, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}
