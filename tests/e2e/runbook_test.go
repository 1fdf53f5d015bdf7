package e2e

import (
	"context"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strconv"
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

// troubleshootCalls returns the heading of every call of troubleshoot in this package.
func troubleshootCalls(t *testing.T) (headings []string) {
	t.Helper()
	files, err := filepath.Glob("*_test.go")
	require.NoError(t, err)
	for _, file := range files {
		source, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.SkipObjectResolution)
		require.NoError(t, err)
		for node := range ast.Preorder(source) {
			call, ok := node.(*ast.CallExpr)
			if !ok || types.ExprString(call.Fun) != "troubleshoot" {
				continue
			}
			heading, err := strconv.Unquote(types.ExprString(call.Args[1]))
			require.NoError(t, err, "%s must give troubleshoot its heading as a literal", file)
			headings = append(headings, heading)
		}
	}
	return headings
}

func TestEveryTroubleshootingCommandIsRunBySomeTest(t *testing.T) {
	t.Parallel()
	sections, called := harness.Blocks(t, "troubleshooting.md", "sh"), troubleshootCalls(t)
	require.NotEmpty(t, sections, "the page has no commands")
	for heading := range sections {
		require.Contains(t, called, heading, "no test runs that section")
	}
}
