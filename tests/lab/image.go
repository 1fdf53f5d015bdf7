package lab

import (
	"compress/gzip"
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// Layer returns the contents of a folder as a layer of an image.
func Layer(t *testing.T, dir string) v1.Layer {
	t.Helper()
	path := filepath.Join(t.TempDir(), "layer.tar.gz")
	Run(t, `tar -c -C "$1" --numeric-owner --use-compress-program "gzip -1" -f "$2" .`, dir, path)
	layer, err := tarball.LayerFromFile(path)
	require.NoError(t, err)
	return layer
}

// Image returns a container image for an architecture.
func Image(t *testing.T, arch string, config v1.Config, layers ...v1.Layer) v1.Image {
	t.Helper()
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}, Config: config})
	require.NoError(t, err)
	image, err := mutate.AppendLayers(base, layers...)
	require.NoError(t, err)
	return image
}

// App builds the program in ./app, and returns it as an image and as a file.
func App(t *testing.T, arch string) (image v1.Image, program string) {
	t.Helper()
	dir := t.TempDir()
	program = filepath.Join(dir, "app")
	Run(t, `CGO_ENABLED=0 GOARCH=$1 go build -ldflags '-s -w' -o "$2" quorate.dev/quorate/tests/lab/app`, arch, program)
	return Image(t, arch, v1.Config{Entrypoint: []string{"/app"}}, Layer(t, dir)), program
}

// Answers returns a Check that App, at a URL, gives the test itself an answer with this beginning.
func Answers(url, beginning string) harness.Check {
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		if err != nil {
			return err
		}
		resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		body, err := io.ReadAll(resp.Body)
		return harness.Expect(strings.HasPrefix(string(body), beginning), "%q, %v", body, err)
	}
}

// Archive returns an image in the form that `docker save | gzip` gives it.
func Archive(t *testing.T, tag string, image v1.Image) string {
	t.Helper()
	ref, err := name.NewTag(tag)
	require.NoError(t, err)
	var archive strings.Builder
	w, _ := gzip.NewWriterLevel(&archive, gzip.BestSpeed)
	require.NoError(t, tarball.Write(ref, image, w))
	require.NoError(t, w.Close())
	return archive.String()
}

// Serve answers HTTP on the test's own address until t ends, and returns that address with its port.
func (n *Network) Serve(t *testing.T, handler http.Handler) string {
	t.Helper()
	listener, err := net.Listen("tcp", net.JoinHostPort(n.IP.String(), "0"))
	require.NoError(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return listener.Addr().String()
}

// Registry serves images by "REPOSITORY:TAG" to those who know the password, which may be empty. It returns its address.
func (n *Network) Registry(t *testing.T, password string, images map[string]v1.Image) string {
	t.Helper()
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithBlobHandler(registry.NewDiskBlobHandler(t.TempDir())))
	address := n.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	}))
	for tag, image := range images {
		ref, err := name.NewTag(address+"/"+tag, name.Insecure)
		require.NoError(t, err)
		require.NoError(t, remote.Write(ref, image, remote.WithContext(t.Context()),
			remote.WithTransport(&http.Transport{}), remote.WithAuth(&authn.Basic{Username: "test", Password: password})))
	}
	return address
}
