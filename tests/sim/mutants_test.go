//go:build mutants

package sim

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// An edit replaces text in one of the product's files.
type edit struct{ file, old, new string }

// TestFindsFaultsThatArePutIn compiles the simulation against the product with one safeguard taken out, and expects it to fail.
func TestFindsFaultsThatArePutIn(t *testing.T) {
	for name, tc := range map[string]struct {
		edits   []edit
		finding string
	}{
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
			{"pkg/membership/own/ownplan/seatplan.go", "voted: c.WasVoter", "voted: false"},
		}, "back from its removal without a restart"},
	} {
		t.Run(name, func(t *testing.T) {
			scratch, replaced := t.TempDir(), map[string]string{}
			for _, e := range tc.edits {
				path, err := filepath.Abs(filepath.Join("..", "..", e.file))
				require.NoError(t, err)
				source, err := os.ReadFile(path)
				require.NoError(t, err)
				require.Equal(t, 1, strings.Count(string(source), e.old), "%s has changed; update this edit", e.file)
				replaced[path] = filepath.Join(scratch, filepath.Base(path))
				require.NoError(t, os.WriteFile(replaced[path], []byte(strings.Replace(string(source), e.old, e.new, 1)), 0o600))
			}
			overlay, err := json.Marshal(map[string]map[string]string{"Replace": replaced})
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(scratch, "overlay.json"), overlay, 0o600))

			cmd := exec.Command("go", "test", "-vet=off", "-overlay", filepath.Join(scratch, "overlay.json"), "-run", "^TestPromises$", ".")
			cmd.Env = append(os.Environ(), "SEED=1", "STEPS=30000000")
			output, err := cmd.CombinedOutput()
			require.Error(t, err, "the simulation has passed")
			lines := strings.SplitN(string(output), "\n", 5)
			summary := strings.Join(lines[:min(4, len(lines))], "\n")
			require.Regexp(t, tc.finding, summary)
			t.Log(summary)
		})
	}
}
