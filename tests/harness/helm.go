package harness

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

// Chart returns the archive of a Helm chart with these files.
func Chart(t testing.TB, name, version string, files map[string]string) string {
	t.Helper()
	tree := fstest.MapFS{name + "/Chart.yaml": {Data: fmt.Appendf(nil, "apiVersion: v2\nname: %s\nversion: %s\n", name, version)}}
	for path, text := range files {
		tree[name+"/"+path] = &fstest.MapFile{Data: []byte(text)}
	}
	var archive strings.Builder
	compressed := gzip.NewWriter(&archive)
	w := tar.NewWriter(compressed)
	require.NoError(t, w.AddFS(tree))
	require.NoError(t, w.Close())
	require.NoError(t, compressed.Close())
	return archive.String()
}

// Apply runs `kubectl apply` on YAML.
func (s *Server) Apply(t testing.TB, text string) {
	t.Helper()
	r, err := s.Shell(t.Context(), `quorate kubectl apply -f - <<<"$objects"`, "objects="+text)
	require.NoError(t, err)
	require.Zero(t, r.Code, r.Stderr)
}

// Shows returns a Check that an object's JSONPath holds the phrases. The object may come with kubectl's flags.
func (s *Server) Shows(object, path string, phrases ...string) Check {
	return s.Exits(0, append([]string{"kubectl", "get", "-o", "jsonpath=" + path}, strings.Fields(object)...), phrases...)
}

// Lacks returns a Check that an object does not exist.
func (s *Server) Lacks(object string) Check {
	return s.Exits(1, append([]string{"kubectl", "get"}, strings.Fields(object)...), "NotFound")
}

// Helm runs the stock helm against this server, and returns what it printed.
func (s *Server) Helm(t testing.TB, args string) string {
	t.Helper()
	r, err := s.Shell(t.Context(), `"$helm" `+args, "helm="+Tool(t, "helm"), "KUBECONFIG="+s.Path(FileKubeconfig), "HOME="+t.TempDir())
	require.NoError(t, err)
	require.Zero(t, r.Code, r.Stderr)
	return r.Stdout
}
