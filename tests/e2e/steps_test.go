package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// reactionTime is how long a test watches for something that a controller would do at once.
const reactionTime = 2 * time.Second

// startSmall starts the cheapest three voters with an API: a serves it, b and c run etcd alone.
func startSmall(t *testing.T) *harness.Cluster {
	t.Helper()
	return harness.Start(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
}

// requireStaysOut asserts that a server whose member went is up, and has said so once.
func requireStaysOut(t *testing.T, s *harness.Server) {
	t.Helper()
	messages := s.WaitLog(t, harness.LogRemoved)
	require.Len(t, messages, 1)
	require.Contains(t, messages[0], "restart", "the message must say how to rejoin")
	harness.Eventually(t, "the status text explains the removal", func(context.Context) error {
		status := s.Notified("STATUS")
		return harness.Expect(strings.Contains(status, "removed"), "%q", status)
	})
	require.FileExists(t, s.Path(harness.FileTombstone))
	s.WaitReady(t)
}

// requireNewMember asserts that s votes again, and not as old. It returns the new member.
func requireNewMember(t *testing.T, s *harness.Server, old harness.Member) harness.Member {
	t.Helper()
	member := s.Member(t)
	require.False(t, member.Learner, "a server that is ready must vote")
	require.NotEqual(t, old.Name, member.Name)
	require.NotEqual(t, old.ID, member.ID)
	require.NoFileExists(t, s.Path(harness.FileTombstone))
	return member
}

// rejoin starts a server that was removed by annotation, once, and asserts that it is back.
func rejoin(t *testing.T, api, s *harness.Server, old harness.Member) {
	t.Helper()
	if s.Running() {
		s.Stop(t)
	}
	s.Start(t)
	api.WaitNode(t, s.Name, harness.ShowsRejoined(s, requireNewMember(t, s, old)))
}

// requireRefused asserts that s does not start, says why in one line that
// matches every pattern, and changes nothing in its data dir.
func requireRefused(t *testing.T, s *harness.Server, patterns ...string) {
	t.Helper()
	before := harness.Fingerprint(t, s.DataDir)
	result := s.RunToExit(t)
	require.NotZero(t, result.Code, result.Stderr)
	require.Len(t, harness.Lines(result.Stderr), 1, result.Stderr)
	require.Empty(t, result.Stdout)
	for _, pattern := range patterns {
		require.Regexp(t, pattern, result.Stderr)
	}
	if s.Token != "" {
		password := s.Token[strings.LastIndex(s.Token, ":")+1:]
		require.NotContains(t, result.Stderr, password)
	}
	require.Equal(t, before, harness.Fingerprint(t, s.DataDir), "the data dir changed")
}
