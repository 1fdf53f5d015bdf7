package pods

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

const (
	appImage     = "localhost/test/app:1"
	manifestType = "application/vnd.oci.image.manifest.v1+json"
)

// image is an OCI image of the program in ./app.
type image struct {
	blobs    map[string]string
	manifest string
	// program is the file that it holds.
	program string
}

func tarOf(t *testing.T, files map[string]string) string {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for name, data := range files {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(data))}))
		_, err := w.Write([]byte(data))
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return out.String()
}

func digest(data string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(data))) }

// describe stores a blob and returns the fields of its descriptor.
func (i *image) describe(mediaType, data string) string {
	i.blobs[digest(data)] = data
	return fmt.Sprintf(`"mediaType":%q,"digest":%q,"size":%d`, mediaType, digest(data), len(data))
}

func buildImage(t *testing.T) *image {
	program := filepath.Join(t.TempDir(), "app")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "./app")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)

	i, layer := &image{blobs: map[string]string{}, program: program}, tarOf(t, map[string]string{"app": harness.ReadFile(t, program)})
	config := fmt.Sprintf(`{"architecture":%q,"os":"linux","config":{"Entrypoint":["/app"]},"rootfs":{"type":"layers","diff_ids":[%q]}}`, runtime.GOARCH, digest(layer))
	i.manifest = fmt.Sprintf(`{"schemaVersion":2,"mediaType":%q,"config":{%s},"layers":[{%s}]}`, manifestType,
		i.describe("application/vnd.oci.image.config.v1+json", config), i.describe("application/vnd.oci.image.layer.v1.tar", layer))
	return i
}

// place leaves the image for a host to import, compressed.
func (i *image) place(t *testing.T, s *harness.Server) {
	files := map[string]string{
		"oci-layout": `{"imageLayoutVersion":"1.0.0"}`,
		"index.json": fmt.Sprintf(`{"schemaVersion":2,"manifests":[{%s,"annotations":{"io.containerd.image.name":%q}}]}`, i.describe(manifestType, i.manifest), appImage),
	}
	for name, data := range i.blobs {
		files["blobs/"+strings.Replace(name, ":", "/", 1)] = data
	}
	var archive bytes.Buffer
	w, _ := gzip.NewWriterLevel(&archive, gzip.BestSpeed)
	_, err := w.Write([]byte(tarOf(t, files)))
	require.NoError(t, err)
	require.NoError(t, w.Close())
	harness.WriteFile(t, s.Path("agent/images/app.tar.gz"), archive.String())
}

// serve offers the image under any name to those who know the password, and returns the registry's address.
func (i *image) serve(t *testing.T, n *lab.Network, password string) string {
	i.describe(manifestType, i.manifest)
	registry := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		data := i.blobs[path.Base(r.URL.Path)]
		if strings.Contains(r.URL.Path, "/manifests/") {
			data = i.manifest
			w.Header().Set("Content-Type", manifestType)
		}
		w.Header().Set("Docker-Content-Digest", digest(data))
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(data))
	}))
	require.NoError(t, registry.Listener.Close())
	var err error
	registry.Listener, err = net.Listen("tcp", net.JoinHostPort(n.IP.String(), "0"))
	require.NoError(t, err)
	registry.Start()
	t.Cleanup(registry.Close)
	return registry.Listener.Addr().String()
}
