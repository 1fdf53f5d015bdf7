package harness

import (
	"cmp"
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// ExportArgs returns the command that exports a cluster to a file, for these new servers.
func ExportArgs(bundle string, newServers ...*Server) []string {
	args := []string{"migrate", "export", "--to", bundle, "--new-server"}
	for _, s := range newServers {
		args = append(args, s.URL(ServerPort))
	}
	return args
}

// ImportArgs returns the command that prepares this server from a bundle.
func (s *Server) ImportArgs(bundle string) []string {
	return append([]string{"migrate", "restore", "--from", bundle}, s.args()[1:]...)
}

// WaitFenced waits until the server is up and says where its cluster went, and asserts that it runs nothing.
func (s *Server) WaitFenced(t testing.TB, destination *Server) {
	t.Helper()
	Eventually(t, "server "+s.Name+" is fenced", func(ctx context.Context) error {
		_, body, err := s.Get(ctx, "/readyz")
		return cmp.Or(err, Expect(strings.Contains(body, destination.URL(ServerPort)) && strings.Contains(s.Notified("STATUS"), "fenced"), "%s", body))
	})
	listeners := s.Listeners(t)
	require.Len(t, listeners, 1)
	require.Equal(t, ServerPort, listeners[0].Port())
}
