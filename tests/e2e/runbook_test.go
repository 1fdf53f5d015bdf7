package e2e

import (
	"context"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// troubleshoot runs a section of the troubleshooting page on a server's host,
// with the harness as its init system, and returns what the commands printed.
func troubleshoot(t *testing.T, heading string, host *harness.Server, node string) (output string) {
	t.Helper()
	commands := harness.Blocks(t, "troubleshooting.md", "sh")[heading]
	require.NotEmpty(t, commands, "the page has no commands under %q", heading)
	for _, line := range commands {
		run := func(ctx context.Context) error {
			r, err := host.Shell(ctx, line, "NODE="+node)
			if output += r.Stdout; err != nil {
				return err
			}
			return harness.Expect(r.Code == 0, "%s exited with %d: %s%s", line, r.Code, r.Stdout, r.Stderr)
		}
		switch words := strings.Fields(line); {
		case words[0] == "systemctl":
			if host.Running() {
				host.Stop(t)
			}
			if words[1] != "stop" {
				host.Start(t)
			}
		case words[1] == "status": // what an operator watches until it is well
			harness.Eventually(t, "the status is healthy", run)
		default:
			require.NoError(t, run(t.Context()))
		}
	}
	return output
}

func TestEveryTroubleshootingCommandIsRunBySomeTest(t *testing.T) {
	t.Parallel()
	files, err := filepath.Glob("*_test.go")
	require.NoError(t, err)
	var source string
	for _, file := range files {
		source += harness.ReadFile(t, file)
	}
	for heading := range harness.Blocks(t, "troubleshooting.md", "sh") {
		require.True(t, strings.Contains(source, `troubleshoot(t, "`+heading+`"`), "no test runs %q", heading)
	}
}
