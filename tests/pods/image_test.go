package pods

import (
	"runtime"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

const appImage = "localhost/test/app:1"

// image is the tests' workload.
type image struct {
	v1.Image
	// program is the file that it holds.
	program string
}

func buildImage(t *testing.T) (i image) {
	i.Image, i.program = lab.App(t, runtime.GOARCH)
	return i
}

// place leaves the image for a host to import.
func (i image) place(t *testing.T, s *harness.Server) {
	harness.WriteFile(t, s.Path("agent/images/app.tar.gz"), lab.Archive(t, appImage, i.Image))
}

// serve offers the image as mirroredImage to those who know the password, and returns the registry's address.
func (i image) serve(t *testing.T, n *lab.Network, password string) string {
	return n.Registry(t, password, map[string]v1.Image{"team/app:1": i.Image})
}
