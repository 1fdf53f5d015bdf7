package harness

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Rotate runs a command that follows a rotation, again and again until that has ended, and returns all that it printed.
// It starts any of revive that has died meanwhile, as an init system would.
func (s *Server) Rotate(t testing.TB, revive []*Server, args ...string) (output string) {
	t.Helper()
	for end := time.Now().Add(5 * Deadline); ; {
		r, err := s.Try(t.Context(), slices.Concat(args, []string{"--timeout", "5s"})...)
		require.NoError(t, err)
		if output += r.Stdout + r.Stderr; r.Code == 0 {
			return output
		}
		// A rerun may come just when its server is restarting.
		require.True(t, strings.Contains(output, "goes on without this command") && time.Now().Before(end), output)
		for _, other := range revive {
			if !other.Running() {
				other.Launch(t)
			}
		}
	}
}

// Leak returns a stand-in for someone who has copied this server's keys and tokens as they are now.
func (s *Server) Leak(t testing.TB) *Server {
	t.Helper()
	copied := *s
	copied.DataDir = filepath.Join(s.cluster.Dir, "leak-"+rand.Text())
	for _, folder := range []string{"server/tls", "server/cred"} {
		require.NoError(t, os.CopyFS(filepath.Join(copied.DataDir, folder), os.DirFS(s.Path(folder))))
	}
	return &copied
}

// OutsideRestarts returns the writes that did not overlap with one of the server's own restarts, as its log has them.
func (s *Server) OutsideRestarts(t testing.TB, writes Writes) Writes {
	t.Helper()
	var from time.Time
	for _, line := range Lines(s.Log()) {
		stops, isBack := strings.Contains(line, "Restarting for a rotation"), strings.Contains(line, "quorate is ready")
		if !stops && !isBack {
			continue
		}
		at, err := time.Parse(time.RFC3339, strings.Split(line, `"`)[1])
		require.NoError(t, err)
		if stops && from.IsZero() {
			from = at
		} else if isBack && !from.IsZero() {
			writes = slices.DeleteFunc(slices.Clone(writes), func(w Write) bool { return w.End.After(from) && w.Start.Before(at) })
			from = time.Time{}
		}
	}
	return writes
}
