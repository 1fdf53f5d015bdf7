package root

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v2"
)

func run(args string) (code int, stdout, stderr string) {
	var out, errOut strings.Builder
	code = report(&errOut, newApp(&out, "").Run(strings.Fields("quorate "+args)))
	return code, out.String(), errOut.String()
}

func TestOutput(t *testing.T) {
	for args, want := range map[string]string{
		"":              "etcdctl",
		"--help":        "kubectl",
		"version":       "\nKubernetes ",
		"--version":     "\netcd ",
		"server --help": "--token, -t TOKEN  [QUORATE_TOKEN]",
		"help server":   "--cluster-init  [QUORATE_CLUSTER_INIT]",
	} {
		t.Run(args, func(t *testing.T) {
			code, stdout, stderr := run(args)
			require.Zero(t, code)
			require.Contains(t, stdout, want)
			require.Empty(t, stderr)
		})
	}
}

func TestMistakesGetOneLine(t *testing.T) {
	for args, want := range map[string]string{
		"staus":                       "did you mean `quorate status`?",
		"membr":                       "did you mean `quorate member`?",
		"zzz":                         "`quorate --help` lists the commands",
		"token create":                "an agent joins with the token in server/agent-token",
		"--debug server":              "flags go after the command",
		"version --short":             "see `quorate version --help`",
		"version now":                 "takes no arguments",
		"server --cluster-init maybe": "takes true, false or no value",
		"server --tokn x":             "did you mean --token?",
	} {
		t.Run(args, func(t *testing.T) {
			code, stdout, stderr := run(args)
			require.Equal(t, 1, code)
			require.Empty(t, stdout)
			require.Regexp(t, `^quorate: .+\n$`, stderr)
			require.Contains(t, stderr, want)
		})
	}
}

func TestNothingThatChangesThingsIsSuggested(t *testing.T) {
	for args, near := range map[string]string{
		"token create": "rotate", "token rotat": "rotate", "secrets-encrypt rotate": "rotate-keys", "etcd-snapshot delet": "delete`",
		"member remov": "remove", "migrate exprt": "export", "sever": "server", "server --cluster-restart": "--cluster-reset",
	} {
		code, _, stderr := run(args)
		require.Equal(t, 1, code, args)
		require.NotContains(t, stderr, near)
		require.NotContains(t, stderr, "did you mean")
	}
}

func TestReport(t *testing.T) {
	for _, tc := range []struct {
		err    error
		code   int
		stderr string
	}{
		{errors.Join(errors.New("a"), errors.New("b")), 1, "quorate: a; b\n"},
		{fmt.Errorf("a: %w", cli.Exit("b", 2)), 2, "quorate: a: b\n"},
		{cli.Exit("", 3), 3, ""},
	} {
		var stderr strings.Builder
		require.Equal(t, tc.code, report(&stderr, tc.err))
		require.Equal(t, tc.stderr, stderr.String())
	}
}
