package process

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// Going below the score that a process began with needs a capability that a test may lack.
func TestOnlyTheExpectedScoreIsReplaced(t *testing.T) {
	sleeper := exec.Command("sleep", "infinity")
	require.NoError(t, sleeper.Start())
	defer func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() }()
	pid := fmt.Sprint(sleeper.Process.Pid)
	path := "/proc/" + pid + "/oom_score_adj"
	require.NoError(t, os.WriteFile(path, []byte("1000"), 0))
	score := func() string {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		return string(text)
	}
	rankChildForOOM(sleeper.Process.Pid)
	require.Equal(t, "1000\n", score(), "the operator's own score stays")
	replaceOOMScore(pid, "1000", "999")
	require.Equal(t, "999\n", score())
}
