package faults

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// An action does something to a world, and reports whether it could.
type action struct {
	kind string
	do   func(*world) bool
}

// on makes an action that is done to one server that is fit for it.
func on(kind string, fit func(*world, *harness.Server) bool, do func(*world, *harness.Server) bool) action {
	return action{kind, func(w *world) bool {
		s := w.pick(func(s *harness.Server) bool { return fit(w, s) })
		if s == nil || !do(w, s) {
			return false
		}
		w.t.Logf("%s %s %s", time.Now().Format("15:04:05.000"), kind, s.Name)
		return true
	}}
}

func anyServer(*world, *harness.Server) bool { return true }

func isVoter(w *world, s *harness.Server) bool { return w.judge.votes(s) }

func isWhole(w *world, s *harness.Server) bool { return w.awake(s) && !w.cut[s] }

var operations = []action{
	on("annotate", anyServer, (*world).annotate),
	on("cancel", anyServer, func(w *world, s *harness.Server) bool {
		return w.annotate(s) && w.setRemove(s, "false") == nil
	}),
	on("delete a Node", anyServer, func(w *world, s *harness.Server) bool {
		w.judge.note(s, func(h *history) { h.requests++ })
		return w.ask(func(ctx context.Context, kube *kubernetes.Clientset) error {
			return kube.CoreV1().Nodes().Delete(ctx, s.Name, metav1.DeleteOptions{})
		}) == nil
	}),
	{"resize", func(w *world) bool { return w.resize([]int{0, 0, 0, 0, 1, 2, 3, 3, 3, 3, 4, 5}[w.random.IntN(12)]) }},
	on("snapshot", func(w *world, s *harness.Server) bool { return isWhole(w, s) && !w.full[s] }, func(w *world, s *harness.Server) bool {
		ctx, cancel := context.WithTimeout(w.t.Context(), 2*time.Second)
		defer cancel()
		r, err := s.Try(ctx, "etcd-snapshot", "save")
		return err == nil && r.Code == 0
	}),
	failpoints("kill in a removal", "recorded-Remove", "before-Remove", "after-Remove", "recorded-Settle", "recorded-MarkReported"),
	failpoints("kill in a join", "recorded-AddLearner", "after-AddLearner", "join-granted", "join-moved-aside", "recorded-Promote", "after-Promote"),
}

// outages last until they are mended.
var outages = []action{
	on("freeze", (*world).awake, func(w *world, s *harness.Server) bool {
		w.judge.note(s, func(h *history) { h.ailing = true })
		w.paused[s] = true
		s.Pause(w.t)
		return true
	}),
	on("two-way partition", isWhole, func(w *world, s *harness.Server) bool { return w.partition(s, "input", "output") }),
	on("one-way partition", isWhole, func(w *world, s *harness.Server) bool {
		return w.partition(s, []string{"input", "output"}[w.random.IntN(2)])
	}),
}

// impairments last until they are mended too. A server has one at a time.
var impairments = []action{
	impair("slow disk", func(w *world, s *harness.Server) func() { return w.LimitDisk(w.t, s, lab.SlowDisk) }),
	// No signal reaches a process that waits for its disk, so this one ends before the next action.
	on("hung disk", func(w *world, s *harness.Server) bool { return w.awake(s) && w.impaired[s] == nil }, func(w *world, s *harness.Server) bool {
		w.judge.note(s, func(h *history) { h.ailing = true })
		defer w.LimitDisk(w.t, s, lab.Hang)()
		w.linger(10 * time.Second)
		return true
	}),
	impair("long link", func(w *world, s *harness.Server) func() {
		return w.Impair(w.t, s, lab.Impairment{Delay: 100 * time.Millisecond, Loss: 0.01})
	}),
	impair("lossy link", func(w *world, s *harness.Server) func() { return w.Impair(w.t, s, lab.Impairment{Loss: 0.2}) }),
}

func impair(kind string, begin func(*world, *harness.Server) (mend func())) action {
	return on(kind, func(w *world, s *harness.Server) bool { return w.awake(s) && w.impaired[s] == nil }, func(w *world, s *harness.Server) bool {
		w.judge.note(s, func(h *history) { h.ailing = true })
		w.impaired[s] = begin(w, s)
		return true
	})
}

// crashes are dear, as each has an API server start again.
var crashes = []action{
	on("restart", func(w *world, s *harness.Server) bool { return !w.paused[s] && !w.full[s] }, func(w *world, s *harness.Server) bool {
		if w.judge.note(s, func(h *history) { h.ailing = true }); s.Running() {
			s.Terminate(w.t)
		}
		w.launch(s)
		return true
	}),
	on("kill a server", func(_ *world, s *harness.Server) bool { return s.Running() }, func(w *world, s *harness.Server) bool {
		w.kill(s)
		return true
	}),
	on("cut the power", func(w *world, s *harness.Server) bool { return isWhole(w, s) && w.impaired[s] == nil }, func(w *world, s *harness.Server) bool {
		w.powerOff(s)
		return true
	}),
	on("kill a child", func(w *world, s *harness.Server) bool { return w.awake(s) && len(s.Children()) > 0 }, func(_ *world, s *harness.Server) bool {
		return slices.ContainsFunc(s.Children(), func(c harness.Child) bool { return c.Name == harness.APIServer && c.Kill() == nil })
	}),
	{"kill in a restore", func(w *world) bool {
		w.armed[[]string{"restore-marked", "restore-keys", "reset-staged", "reset-decided"}[w.random.IntN(4)]] = "kill in a restore"
		return false // it counts once it has fired
	}},
}

// losses begin a round, when the other voters are known to be a quorum.
var losses = []action{
	// Where only one voter can be spared, that is left to be corrupted.
	on("wipe a data dir", func(w *world, s *harness.Server) bool {
		return isSpare(w, s) && (len(w.voters()) == 5 || !isVoter(w, s))
	}, func(w *world, s *harness.Server) bool {
		w.lose(s)
		s.Wipe(w.t)
		w.wiped = true
		return true
	}),
	on("corrupt a data dir", func(w *world, s *harness.Server) bool { return isSpare(w, s) && isVoter(w, s) }, func(w *world, s *harness.Server) bool {
		w.lose(s)
		file := []string{"snap/db", "wal/*.wal"}[w.random.IntN(2)]
		lab.Run(w.t, `for file in "$1"/$2; do dd if=/dev/urandom of="$file" bs=8k count=4 conv=notrunc; done`, s.Path(harness.FileMember), file)
		return true
	}),
}

// silentLosses begin a round too. Nothing is wrong with the files that they leave.
var silentLosses = []action{
	on("flip a bit", func(w *world, s *harness.Server) bool { return isSpare(w, s) && isVoter(w, s) }, func(w *world, s *harness.Server) bool {
		text := fmt.Sprint("a value to damage ", w.total(), ".")
		s.PutText(w.t, "damaged", text)
		w.damaged[s] = true
		w.judge.note(s, func(h *history) { h.lost, h.ailing = true, true })
		before := len(s.Log())
		s.FlipBit(w.t, text)
		// If it went on to lead and to fill a new member, the damage could become the majority's.
		harness.Eventually(w.t, s.Name+" gives its data up", func(ctx context.Context) error {
			if strings.Contains(s.Log()[before:], "moves it aside") {
				return nil
			}
			reply, err := harness.AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.GetResponse, error) {
				return c.Get(ctx, "damaged")
			})
			if err != nil || len(reply.Kvs) == 0 {
				return errors.Join(errors.New("it has not, and gives no value"), err)
			}
			return fmt.Errorf("it has not, and reads %.40q", reply.Kvs[0].Value)
		})
		return true
	}),
	on("roll back a data dir", func(w *world, s *harness.Server) bool { return isSpare(w, s) && isVoter(w, s) }, func(w *world, s *harness.Server) bool {
		w.lose(s)
		rollBack := s.TakeImage(w.t)
		w.launch(s)
		harness.Eventually(w.t, s.Name+" acknowledges a write", func(ctx context.Context) error {
			// Under a declared size, a member that is slow to come back is replaced. Its image is out of date all the same.
			if strings.Contains(s.Notified("STATUS"), "standby") {
				return nil
			}
			_, err := harness.AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.PutResponse, error) {
				return c.Put(ctx, "rolled back", s.Name)
			})
			return err
		})
		w.kill(s)
		rollBack()
		w.launch(s)
		return true
	}),
}

func isSpare(w *world, s *harness.Server) bool {
	voters := w.voters()
	sound := slices.DeleteFunc(slices.Clone(voters), func(v *harness.Server) bool { return v == s || w.damaged[v] })
	return !w.damaged[s] && len(sound) > len(voters)/2
}

func (w *world) kill(s *harness.Server) {
	w.judge.note(s, func(h *history) { h.ailing = true })
	w.down[s] = true
	delete(w.paused, s)
	s.Kill(w.t)
}

func (w *world) lose(s *harness.Server) {
	w.damaged[s] = true
	w.judge.note(s, func(h *history) { h.lost = true })
	w.kill(s)
}

func (w *world) setRemove(s *harness.Server, value string) error {
	return w.ask(func(ctx context.Context, kube *kubernetes.Clientset) error {
		return harness.Metadata{Annotations: map[string]*string{harness.AnnotationRemove: &value}}.Apply(ctx, kube, s.Name, metav1.PatchOptions{})
	})
}

func (w *world) annotate(s *harness.Server) bool {
	w.judge.note(s, func(h *history) { h.requests++ }) // even a call that fails may take effect
	return w.setRemove(s, "true") == nil
}

func (w *world) declare(size int) error {
	spec := `{"spec": {"size": null, "paused": null}}`
	if size > 0 {
		spec = fmt.Sprintf(`{"spec": {"size": %d, "paused": null}}`, size)
	}
	return w.ask(func(ctx context.Context, kube *kubernetes.Clientset) error {
		return kube.RESTClient().Patch(types.MergePatchType).AbsPath("/apis/quorate.dev/v1alpha1/etcdclusters/default").Body([]byte(spec)).Do(ctx).Error()
	})
}

// resize declares a size. Healing declares it again, in case this call has failed.
func (w *world) resize(size int) bool {
	w.size = size
	w.judge.noteSize(size)
	w.t.Logf("%s resize to %d", time.Now().Format("15:04:05.000"), size)
	return w.declare(size) == nil
}

// failpoints makes an action that arms the next of these, and starts a removal and so a join.
func failpoints(kind string, points ...string) action {
	return action{kind, func(w *world) bool {
		point := points[w.random.IntN(len(points))]
		w.armed[point] = kind
		w.Arm(w.t, point)
		on("annotate for "+point, isVoter, (*world).annotate).do(w)
		return false // it counts once it has fired
	}}
}

// partition keeps a server from being called by the others (input), or from calling them (output).
// Clients still reach it.
func (w *world) partition(s *harness.Server, hooks ...string) bool {
	w.cut[s] = true
	w.judge.note(s, func(h *history) { h.ailing = true })
	var others []string
	for _, other := range w.Except(s) {
		others = append(others, other.IP.String())
	}
	rules := "add table ip cut;"
	for _, hook := range hooks {
		rules += fmt.Sprintf("add chain ip cut %[1]s { type filter hook %[1]s priority 0; }; add rule ip cut %[1]s ip %s { %s } tcp dport { 2379, 2380, 6443, 9345 } drop;",
			hook, map[string]string{"input": "saddr", "output": "daddr"}[hook], strings.Join(others, ", "))
	}
	nft(w.t, s, rules)
	return true
}

func nft(t *testing.T, s *harness.Server, commands string) {
	t.Helper()
	r, err := s.Shell(t.Context(), `nft "$COMMANDS"`, "COMMANDS="+commands)
	require.NoError(t, err)
	require.Zero(t, r.Code, r.Stderr)
}
