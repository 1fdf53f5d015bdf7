package release

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

var minimum = Versions{"v0.2.1", "v1.37.2", "v3.7.4"}

func TestCheck(t *testing.T) {
	for next, want := range map[Versions]string{
		minimum:                               "",
		{"v0.3.0-rc.1", "v1.38.0", "v3.8.0"}:  "",
		{"v1.0.0", "v1.37.0", "v3.7.1"}:       "",
		{"v0.2.0", "v1.37.2", "v3.7.4"}:       "quorate v0.2.0 would be a downgrade",
		{"v0.2.1-rc.1", "v1.37.2", "v3.7.4"}:  "downgrade",
		{"v0.3.0", "v1.36.9", "v3.7.4"}:       "Kubernetes v1.36.9 would be a downgrade",
		{"v0.3.0", "v1.37.2", "v3.6.4"}:       "etcd v3.6.4 would be a downgrade",
		{"v0.4.0", "v1.37.2", "v3.7.4"}:       "with quorate v0.3 first",
		{"v1.1.0", "v1.37.2", "v3.7.4"}:       "skips",
		{"v0.3.0", "v1.39.0", "v3.7.4"}:       "with Kubernetes v1.38 first",
		{"v0.3.0", "v1.37.2", "v3.9.0"}:       "with etcd v3.8 first",
		{"v0.3.0/../..", "v1.37.2", "v3.7.4"}: "is no version",
	} {
		if err := Check(minimum, next); want == "" {
			require.NoError(t, err)
		} else {
			require.ErrorContains(t, err, want)
		}
	}
}

func TestReleaseThatKeepsCrashingIsDropped(t *testing.T) {
	state, started := State{Current: "v0.3.0", Previous: "v0.2.0", Probation: true}, make([]string, 5)
	for i := range started {
		state, started[i] = state.next("v0.1.0")
	}
	require.Equal(t, []string{"v0.3.0", "v0.3.0", "v0.3.0", "v0.2.0", "v0.2.0"}, started)
	require.Equal(t, State{Current: "v0.2.0", Dropped: "v0.3.0"}, state)
	_, release := state.next("v0.2.1")
	require.Empty(t, release, "a newer installed binary runs itself")
}

func manifestOf(version string) string {
	return fmt.Sprintf(`{"format": 1, "arch": %q, "quorate": %q, "kubernetes": "v1.37.2", "etcd": "v3.7.4"}`, runtime.GOARCH, version)
}

func TestFetchFromAMirror(t *testing.T) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	require.NoError(t, func() error {
		files := tar.NewWriter(zipped)
		return errors.Join(files.AddFS(fstest.MapFS{"top/quorate": {Data: []byte("binary")}, "top/manifest.json": {Data: []byte(manifestOf("v0.3.0"))}}), files.Close(), zipped.Close())
	}())
	digest := fmt.Sprintf("%x", sha256.Sum256(archive.Bytes()))
	name := func(version string) string { return "quorate-" + version + "-linux-" + runtime.GOARCH + ".tar.gz" }
	site := httptest.NewTLSServer(http.FileServerFS(fstest.MapFS{
		"v0.3.0/" + name("v0.3.0"):                    {Data: archive.Bytes()},
		"v0.3.0/sha256sum-" + runtime.GOARCH + ".txt": {Data: []byte("\ufeff" + strings.ToUpper(digest) + " *" + name("v0.3.0") + "\r\n")},
		name("v0.3.1"):                                {Data: archive.Bytes()},
	}))
	defer site.Close()
	mirror.Transport = site.Client().Transport
	source, dir := Source(strings.Replace(site.URL, "//", "//user:secret@", 1)), t.TempDir()
	for want, ask := range map[string][2]string{
		"is missing from": {"v0.4.0"}, "does not list": {"v0.3.1"}, "it holds quorate v0.3.0": {"v0.3.1", digest}, "has the SHA-256 " + digest: {"v0.3.0", "00"},
	} {
		_, err := fetch(t.Context(), source, ask[0], ask[1], dir)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
	staged, err := fetch(t.Context(), source, "v0.3.0", "", dir)
	require.NoError(t, err)
	require.Equal(t, digest, staged.Digest)
	require.FileExists(t, filepath.Join(dir, binaryName))
}

func FuzzManifest(f *testing.F) {
	f.Add([]byte(manifestOf("v0.3.0-rc.1+x")))
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := ParseManifest(data); err == nil {
			require.True(t, filepath.IsLocal(m.Quorate) && filepath.Base(m.Quorate) == m.Quorate)
			require.NoError(t, Check(m.Versions, m.Versions))
		}
	})
}
