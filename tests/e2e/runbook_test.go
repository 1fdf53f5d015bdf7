package e2e

import (
	"context"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// commandsIn returns the shell commands of a page of the manual, by heading.
func commandsIn(t *testing.T, page string) map[string][]string {
	sections := map[string][]string{}
	var heading string
	var inBlock bool
	for _, line := range harness.Lines(harness.ReadFile(t, "../../docs/"+page)) {
		if title, ok := strings.CutPrefix(line, "## "); ok {
			heading = title
		} else if strings.HasPrefix(line, "```") {
			inBlock = line == "```sh"
		} else if inBlock {
			sections[heading] = append(sections[heading], line)
		}
	}
	return sections
}

// troubleshoot runs a section of the troubleshooting page on a server's host,
// with the harness as its init system, and returns what the commands printed.
func troubleshoot(t *testing.T, heading string, host *harness.Server, node string) (output string) {
	t.Helper()
	commands := commandsIn(t, "troubleshooting.md")[heading]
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
	for heading := range commandsIn(t, "troubleshooting.md") {
		require.True(t, strings.Contains(source, `troubleshoot(t, "`+heading+`"`), "no test runs %q", heading)
	}
}
