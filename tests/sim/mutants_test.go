package sim

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// An edit replaces text in one of the product's files.
type edit struct{ file, old, new string }

// A mutant is the product with one safeguard taken out, and what the simulation must then find.
type mutant struct {
	edits   []edit
	finding string
}

// mutants are by the folder of the simulation that finds them.
var mutants = map[string]map[string]mutant{".": ofServers, "./pair": ofTwoVoters}

var ofServers = map[string]mutant{
	"one observer's opinion moves traffic": {[]edit{
		{"pkg/availability/liveness/decide.go", "return lost >= minObservers", "return lost >= 1"},
	}, "which no two hosts have lost"},
	"a kubelet's Lease does not count": {[]edit{
		{"pkg/availability/workloads/controller.go", "first || !renewal.Equal(f.renewal)", "first"},
		{"pkg/availability/workloads/decide.go", "h.Lease.Renewed && h.Lease.Still < ReplaceAfter", "h.State == hostprobe.Answering"},
	}, "while its kubelet renews"},
	"Pods are replaced when several hosts fall silent": {[]edit{
		{"pkg/availability/workloads/decide.go", "case silent > 1:", "case false:"},
	}, "several hosts fell silent"},
	"a restore does not ask the servers in its backup": {[]edit{
		{"pkg/recovery/resetplan/history.go", `h.add(s.Epoch, s.URLs(""))`, `h.add(s.Epoch, nil)`},
	}, "replaces a cluster that has a quorum"},
	"a reset does not compare with what goes further": {[]edit{
		{"pkg/recovery/resetplan/further.go", "if len(further) > 0 {", "if false {"},
	}, "drops commits that"},
	"the fourth move aside deletes the first": {[]edit{
		{"pkg/etcd/aside/aside.go", "switch {\n\tcase unserved:", "switch {\n\tcase true:\n\t\treturn Served\n\tcase unserved:"},
	}, "deletes (a voter's data|the data from before)"},
	"a running server registers again after its Node is deleted": {[]edit{
		{"pkg/cluster/registry/decide.go", "o.Deleted = uid != o.uid", "o.Deleted = false"},
	}, "although its Node was deleted"},
	"a standby may join without its Node": {[]edit{
		{"pkg/cluster/registry/decide.go", "return entry.ID == self.ID && entry.Cluster == cluster && !r.Released(self.Node)", "return entry.ID != \"\" || true"},
		{"pkg/etcd/quorum/view.go", " || slices.Contains(v.Unregistered, name)", ""},
	}, "gets a member although its Node was deleted"},
	"a restart that quorate causes lets a removed voter back": {[]edit{
		{"pkg/membership/own/ownplan/ownplan.go", "voted: c.WasVoter", "voted: false"},
	}, "back from its removal without a restart"},
	"a rotation restarts a voter that the majority needs": {[]edit{
		{"pkg/rollout/restart/stop.go", "if up >= majority ||", "if up >= majority-1 ||"},
	}, "would cost cluster .* its quorum"},
	"a new leader overlooks the last leader's order": {[]edit{
		{"pkg/rollout/restart/order.go", "early(a.Ordered, b.Ordered),", ""},
	}, "are told to restart at once"},
	"an order is forgotten when the spec is set back": {[]edit{
		{"pkg/rollout/upgrade/decide.go", "return !s.pending() && as", "return false && as"},
	}, "are told to restart at once"},
	"a server is taken back although the majority needs it": {[]edit{
		{"pkg/rollout/upgrade/decide.go", "v.checkStop(s.Node, restart.ForTakingBack), ", ""},
	}, "would cost cluster .* its quorum"},
	"a turn never ends": {[]edit{
		{"pkg/rollout/restart/turn.go", "turn.age < TurnTime ||", "true ||"},
	}, "does not converge"},
}

// apply returns the file's path, and its text after the edit.
func (e edit) apply(t *testing.T) (path, text string) {
	path, err := filepath.Abs(filepath.Join("..", "..", e.file))
	require.NoError(t, err)
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), e.old), "%s has changed; update the edit of %q", e.file, e.old)
	return path, strings.Replace(string(source), e.old, e.new, 1)
}

// Only `make sim` plays the mutants. This notices in every run when one has lost its text.
func TestEveryMutantStillApplies(t *testing.T) {
	eachMutant(t, func(t *testing.T, _ string, m mutant) {
		for _, e := range m.edits {
			e.apply(t)
		}
	})
}

func eachMutant(t *testing.T, test func(t *testing.T, folder string, m mutant)) {
	for folder, some := range mutants {
		for name, m := range some {
			t.Run(name, func(t *testing.T) { test(t, folder, m) })
		}
	}
}
