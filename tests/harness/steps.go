package harness

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// RequireStaysOut asserts that a server whose member went is up, and has said so once.
func RequireStaysOut(t *testing.T, s *Server) {
	t.Helper()
	messages := s.WaitLog(t, LogRemoved)
	require.Len(t, messages, 1)
	require.Contains(t, messages[0], "restart", "the message must say how to rejoin")
	Eventually(t, "the status text explains the removal", func(context.Context) error {
		status := s.Notified("STATUS")
		return Expect(strings.Contains(status, "removed"), "%q", status)
	})
	require.FileExists(t, s.Path(FileTombstone))
	s.WaitReady(t)
}

// RequireNewMember asserts that s votes again, and not as old. It returns the new member.
func RequireNewMember(t *testing.T, s *Server, old Member) Member {
	t.Helper()
	member := s.Member(t)
	require.False(t, member.Learner, "a server that is ready must vote")
	require.NotEqual(t, old.Name, member.Name)
	require.NotEqual(t, old.ID, member.ID)
	require.NoFileExists(t, s.Path(FileTombstone))
	return member
}

// Rejoin starts a server that was removed by annotation, once, and asserts that it is back.
func Rejoin(t *testing.T, api, s *Server, old Member) {
	t.Helper()
	if s.Running() {
		s.Stop(t)
	}
	s.Start(t)
	api.WaitNode(t, s.Name, ShowsRejoined(s, RequireNewMember(t, s, old)))
}

// RequireRefused asserts that s does not start, says why in one line that
// matches every pattern, and changes nothing in its data dir.
func RequireRefused(t *testing.T, s *Server, patterns ...string) {
	t.Helper()
	before := Fingerprint(t, s.DataDir)
	result := s.RunToExit(t)
	require.NotZero(t, result.Code, result.Stderr)
	require.Len(t, Lines(result.Stderr), 1, result.Stderr)
	require.Empty(t, result.Stdout)
	for _, pattern := range patterns {
		require.Regexp(t, pattern, result.Stderr)
	}
	if s.Token != "" {
		password := s.Token[strings.LastIndex(s.Token, ":")+1:]
		require.NotContains(t, result.Stderr, password)
	}
	require.Equal(t, before, Fingerprint(t, s.DataDir), "the data dir changed")
}
