package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

const (
	// convergeLimit counts from the last start of a server. A removal that had to wait is
	// carried out during healing, and nothing can converge until its server is restarted.
	convergeLimit = time.Minute
	// healLimit ends a round in which servers keep needing that.
	healLimit = 3 * convergeLimit
)

// mend ends the outages.
func (w *world) mend() {
	for s := range w.paused {
		if s.Running() {
			s.Resume(w.t)
		}
	}
	for s := range w.cut {
		nft(w.t, s, "delete table ip cut")
	}
	for _, mend := range w.impaired {
		mend()
	}
	clear(w.impaired)
	clear(w.paused)
	clear(w.cut)
}

// heal undoes every fault, does what an operator would, and waits for the cluster to converge.
func (w *world) heal() error {
	if err := w.checkExits(); err != nil {
		return err
	}
	w.mend()
	for s := range w.full {
		lab.Run(w.t, `rm -f "$1/filler"`, filepath.Dir(s.DataDir))
	}
	began, nodeless, declared := time.Now(), map[*harness.Server]time.Time{}, false
	shown, launched := began, began
	var broken error
	err := harness.Within(healLimit, func(ctx context.Context) error {
		if broken = w.checkExits(); broken != nil {
			return nil //nolint:nilerr // it ends the wait, and is returned below
		}
		for _, s := range w.Servers {
			// A server stays out after its removal, and without a Node after that is deleted, until it is restarted.
			if s.Running() && (strings.Contains(s.Notified("STATUS"), "was removed") || (!nodeless[s].IsZero() && time.Since(nodeless[s]) > 2*time.Second)) {
				w.judge.note(s, func(h *history) { h.ailing = true })
				s.Terminate(w.t)
			}
			if !s.Running() {
				delete(nodeless, s)
				w.launch(s)
				launched = time.Now()
			}
		}
		declared = declared || w.declare(w.size) == nil
		err := cmp.Or(w.converged(ctx, nodeless), harness.Expect(declared, "the size cannot be declared"))
		if err != nil && time.Since(launched) > convergeLimit {
			broken = fmt.Errorf("the cluster has not converged in %s: %w", convergeLimit, err)
			return nil
		}
		if err != nil && time.Since(shown) > 15*time.Second {
			shown = time.Now()
			w.t.Logf("%s waiting: %.400s", shown.Format("15:04:05.000"), strings.ReplaceAll(err.Error(), "\n", "; "))
		}
		return err
	})
	w.t.Logf("%s healed in %s, %s after the last start", time.Now().Format("15:04:05.000"), time.Since(began).Round(time.Second), time.Since(launched).Round(time.Second))
	if err != nil {
		err = fmt.Errorf("servers still need restarts after %s: %w", healLimit, err)
	}
	return cmp.Or(broken, err)
}

// converged checks that all servers are ready, and that Nodes and Leases agree with a member list of the right size.
func (w *world) converged(ctx context.Context, nodeless map[*harness.Server]time.Time) error {
	var nodes *corev1.NodeList
	var leases *coordinationv1.LeaseList
	if err := w.ask(func(ctx context.Context, kube *kubernetes.Clientset) (err error) {
		if nodes, err = kube.CoreV1().Nodes().List(ctx, metav1.ListOptions{}); err == nil {
			leases, err = kube.CoordinationV1().Leases(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{LabelSelector: "quorate.dev/etcd-member"})
		}
		return err
	}); err != nil {
		return err
	}
	members := w.judge.latest(time.Now().Add(-time.Second))
	err := harness.Expect(len(members) == cmp.Or(w.size, len(w.Servers)) && len(leases.Items) == len(members), "size %d, %d Leases and the members %v", w.size, len(leases.Items), members)
	err = errors.Join(err, w.noTaintIsLeft(nodes.Items))
	for _, s := range w.Servers {
		status, body, getErr := s.Get(ctx, "/readyz")
		ready := getErr == nil && status == http.StatusOK
		err = errors.Join(err, harness.Expect(ready, "%s is not ready: %s %v", s.Name, strings.TrimSpace(body), getErr))
		i := slices.IndexFunc(nodes.Items, func(n corev1.Node) bool { return n.Name == s.Name })
		// One whose Node was deleted while it joined never becomes ready, and asks for the restart instead.
		if i >= 0 || !ready && !strings.Contains(body, "if its Node was deleted, restart it") {
			delete(nodeless, s)
		} else if nodeless[s].IsZero() {
			nodeless[s] = time.Now()
		}
		if i < 0 {
			err = errors.Join(err, fmt.Errorf("%s has no Node", s.Name))
			continue
		}
		node, checks := &nodes.Items[i], []harness.NodeCheck{harness.Lacks(harness.AnnotationMemberName, harness.AnnotationRemovedName)}
		role := "standby"
		if m, absent := members.Of(s); absent == nil {
			role = m.Name + " (Voter)"
			checks = []harness.NodeCheck{harness.Describes(s, m), harness.HasCondition(harness.ConditionVoter, corev1.ConditionTrue, "MemberNotLearner")}
			err = errors.Join(err, harness.Expect(slices.ContainsFunc(leases.Items, func(l coordinationv1.Lease) bool { return l.Name == m.Name }), "%s has no Lease", m.Name))
		}
		err = errors.Join(err, harness.Expect(node.DeletionTimestamp == nil && node.Annotations[harness.AnnotationRemove] != "true" && strings.Contains(s.Notified("STATUS"), role),
			"%s is still going or coming: %s", s.Name, s.Notified("STATUS")))
		for _, check := range checks {
			if differs := check(node); differs != nil {
				err = errors.Join(err, fmt.Errorf("Node %s: %w", s.Name, differs))
			}
		}
	}
	return err
}

func (w *world) voters() []*harness.Server {
	return slices.DeleteFunc(slices.Clone(w.Servers), func(s *harness.Server) bool { return !w.judge.votes(s) })
}

func (w *world) checkHashes() error {
	return harness.Within(convergeLimit, func(ctx context.Context) error {
		var revision int64
		hashes := map[uint32][]string{}
		for _, s := range w.voters() {
			reply, err := harness.AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.HashKVResponse, error) {
				return c.HashKV(ctx, s.URL(harness.EtcdPort), revision)
			})
			if err != nil {
				return err
			}
			revision, hashes[reply.Hash] = reply.HashRevision, append(hashes[reply.Hash], s.Name)
		}
		return harness.Expect(len(hashes) == 1, "at revision %d the members' hashes differ: %v", revision, hashes)
	})
}

// checkBackups makes a copy from a voter's folder on a spare host, and compares it with the cluster.
func (w *world) checkBackups() error {
	t, s := w.t, w.pick(w.judge.votes)
	spans := s.WaitBackedUp(t, "file://", s.PutKey(t, "round", "is over")).Spans
	revision := spans[len(spans)-1].To.Revision
	dir := filepath.Join(w.Dir, "restored")
	defer func() { _ = os.RemoveAll(dir) }()
	restore := []string{
		"server", "--disable-agent", "--node-name=spare", "--node-ip=127.0.0.2", "--config", s.Config, "--data-dir", dir, "--token", w.Token,
		"--cluster-reset", "--cluster-reset-copy", "--cluster-reset-restore-path", s.Path("server/db/snapshots"), "--cluster-reset-restore-to", fmt.Sprint(revision),
	}
	for failpoint, kind := range w.armed {
		if kind == "kill in a restore" {
			w.Arm(t, failpoint)
			if err := s.Exits(-1, restore, harness.LogFailpoint)(t.Context()); err != nil {
				return err
			}
		}
	}
	if err := s.Exits(0, restore)(t.Context()); err != nil {
		return err
	}
	live, err := harness.AskEtcd(t.Context(), s, func(ctx context.Context, c *clientv3.Client) (*clientv3.GetResponse, error) {
		return c.Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(revision))
	})
	if err != nil {
		return err
	}
	restored := harness.ReadDatabase(t, filepath.Join(dir, harness.FileMember, "snap/db"))
	maps.DeleteFunc(restored, func(key string, _ *mvccpb.KeyValue) bool { return isDroppedFromACopy(key) })
	live.Kvs = slices.DeleteFunc(live.Kvs, func(kv *mvccpb.KeyValue) bool { return isDroppedFromACopy(string(kv.Key)) })
	for _, kv := range live.Kvs {
		if !proto.Equal(kv, restored[string(kv.Key)]) {
			return fmt.Errorf("the backups of %s differ at revision %d in %s", s.Name, revision, kv.Key)
		}
	}
	return harness.Expect(len(restored) == len(live.Kvs), "the backups of %s hold %d keys, and the cluster %d", s.Name, len(restored), len(live.Kvs))
}
