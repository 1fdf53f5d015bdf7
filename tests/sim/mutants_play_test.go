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

// TestFindsFaultsThatArePutIn compiles the simulation against the product with one safeguard taken out, and expects it to fail.
func TestFindsFaultsThatArePutIn(t *testing.T) {
	eachMutant(t, func(t *testing.T, folder string, tc mutant) {
		scratch, replaced := t.TempDir(), map[string]string{}
		for _, e := range tc.edits {
			path, text := e.apply(t)
			replaced[path] = filepath.Join(scratch, filepath.Base(path))
			require.NoError(t, os.WriteFile(replaced[path], []byte(text), 0o600))
		}
		overlay, err := json.Marshal(map[string]map[string]string{"Replace": replaced})
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(scratch, "overlay.json"), overlay, 0o600))

		cmd := exec.Command("go", "test", "-vet=off", "-overlay", filepath.Join(scratch, "overlay.json"), "-failfast", "-run", "^TestPromises", folder)
		cmd.Env = append(os.Environ(), "SEED=1", "STEPS=30000000")
		output, err := cmd.CombinedOutput()
		require.Error(t, err, "the simulation has passed")
		lines := strings.SplitN(string(output), "\n", 5)
		summary := strings.Join(lines[:min(4, len(lines))], "\n")
		require.Regexp(t, tc.finding, summary)
		t.Log(summary)
	})
}
