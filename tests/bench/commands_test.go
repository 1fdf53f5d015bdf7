//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// A task is something that an operator does. It returns how long the part took that counts.
type task struct {
	name string
	do   func(trial int) time.Duration
}

// untimed holds the commands that cannot be repeated on a running cluster without Pods. Other benchmarks time those that matter.
var untimed = []string{
	"server", "agent", "witness", "ctr", "crictl", "volume purge",
	"migrate export", "migrate restore", "migrate abort", "copy start-workloads", "takeover k3s",
}

func TestEveryCommand(t *testing.T) {
	f := startFleet(t)
	commands := f.commands(t)
	for _, command := range commandsBelow(t, f.a) {
		isTimed := slices.ContainsFunc(commands, func(c task) bool { return strings.HasPrefix(c.name, "`"+command) })
		require.True(t, isTimed || slices.Contains(untimed, command), "add `quorate %s` to this benchmark", command)
	}
	tasks, trial := append(commands, f.features(t)...), 0
	timeAll := func(nodes int) []samples {
		f.grow(t, nodes)
		f.prepareCommands(t)
		times := make([]samples, len(tasks))
		for range countOr(1) {
			trial++
			for i, task := range tasks {
				times[i].addTime(task.do(trial))
			}
		}
		return times
	}
	few := min(10, largeFleet)
	small := timeAll(few)
	large := timeAll(largeFleet)
	report(t, row{what: "Commands and features", quorate: f.String(), baseline: fmt.Sprint(few, " Nodes")})
	for i, task := range tasks {
		compare(t, task.name, &large[i], &small[i], float64(largeFleet)/float64(few))
	}
	require.NoError(t, f.nodesAreWell(t.Context()))
}

// commandsBelow returns the commands that the help lists, without those that only hold others.
func commandsBelow(t *testing.T, s *harness.Server, path ...string) (commands []string) {
	if len(path) == 1 && slices.Contains([]string{"kubectl", "etcdctl", "ctr", "crictl"}, path[0]) { // upstream's own
		return path
	}
	_, list, found := strings.Cut(s.Quorate(t, append(path, "--help")...), "\nCOMMANDS:\n")
	if !found {
		return []string{strings.Join(path, " ")}
	}
	list, _, _ = strings.Cut(list, "\n\n")
	for _, line := range harness.Lines(list) {
		if name := strings.TrimSuffix(strings.Fields(line)[0], ","); name != "help" {
			commands = append(commands, commandsBelow(t, s, slices.Concat(path, []string{name})...)...)
		}
	}
	return commands
}

// prepareCommands gives the commands a snapshot, and after it a deletion to look at.
func (f *fleet) prepareCommands(t *testing.T) {
	f.a.Quorate(t, "etcd-snapshot", "save")
	f.a.Quorate(t, "kubectl", "create", "configmap", "lost")
	f.beforeLoss = f.a.Revision(t)
	f.a.Quorate(t, "kubectl", "delete", "configmap", "lost")
	f.a.WaitBackedUp(t, "", f.a.PutKey(t, "mark", ""))
	harness.Eventually(t, "the metrics API has all Pods", f.hasMetrics("pods", f.pods()))
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began)
}

func (f *fleet) commands(t *testing.T) (tasks []task) {
	// Each must succeed, and print the phrase.
	for _, c := range []struct{ line, phrase string }{
		{"version", "etcd"},
		{"completion bash", "complete"},
		{"status", "healthy"},
		{"member list", "Leader"},
		{"member ok-to-stop c", ""},
		{"member remove --dry-run c", ""},
		{"member allow c", ""},
		{"history log configmap/lost", "deleted"},
		{"history log pods -n fleet --since WHEN", ""},
		{"history show configmap/lost --at WHEN", "name: lost"},
		{"history diff configmaps --at WHEN", "lost"},
		{"history recover configmap/lost --dry-run", "lost"},
		{"etcd-snapshot ls", "on-demand"},
		{"etcd-snapshot verify", ""},
		{"etcd-snapshot compact", ""},
		{"etcd-snapshot save", "on-demand"},
		{"etcd-snapshot prune", ""},
		{"volume list", "No deleted volume"},
		{"migrate status", ""},
		{"certificate check", ""},
		{"certificate rotate-ca --dry-run", ""},
		{"certificate rotate", ""},
		{"token rotate --metrics", ""},
		{"secrets-encrypt status", ""},
		{"secrets-encrypt rotate-keys --dry-run", ""},
		{"check-config", "NEED"},
		{"etcdctl member list", "started"},
		{"kubectl get nodes", workerName(0)},
		{"kubectl get pods -A", copyName(0)},
		{"kubectl top nodes", workerName(0)},
		{"kubectl top pods -A", copyName(0)},
	} {
		tasks = append(tasks, task{"`" + c.line + "`", func(int) time.Duration {
			return timed(func() {
				r, err := f.a.Shell(t.Context(), "quorate "+strings.ReplaceAll(c.line, "WHEN", f.beforeLoss))
				require.NoError(t, err)
				assert.Zero(t, r.Code, "%s: %+v", c.line, r)
				assert.Contains(t, r.Stdout, c.phrase, c.line)
			})
		}})
	}
	return append(tasks, task{"`etcd-snapshot delete`", func(int) time.Duration {
		f.a.Quorate(t, "etcd-snapshot", "save", "--name", "spare")
		listing, err := f.a.Backups(t.Context(), "")
		require.NoError(t, err)
		for _, snapshot := range listing.Snapshots {
			if strings.HasPrefix(snapshot.Name, "spare") {
				return timed(func() { f.a.Quorate(t, "etcd-snapshot", "delete", snapshot.Name) })
			}
		}
		t.Fatalf("the snapshot is not among %+v", listing.Snapshots)
		return 0
	}}, task{"`history open`", func(int) time.Duration {
		var past harness.Past
		took := timed(func() { past = f.a.OpenHistory(t) })
		require.Zero(t, past.End(syscall.SIGINT))
		return took
	}})
}
