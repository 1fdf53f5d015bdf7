package main

import (
	"bytes"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// An image holds one program and nothing else.
type image struct{ tag, user string }

// images lists the programs that run in containers. pkg/node/payload has the same tags.
var images = map[string]image{
	"pause":   {"localhost/quorate/pause:1", "65535:65535"},
	"coredns": {"localhost/quorate/coredns:v1.15.0", "65532:65532"},
}

// archive returns the image in the form that `ctr images import` reads.
func (i image) archive(arch string, program file) ([]byte, error) {
	tag, err := name.NewTag(i.tag)
	if err != nil {
		return nil, err
	}
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config:       v1.Config{Entrypoint: []string{"/" + program.name}, User: i.user, WorkingDir: "/"},
	})
	if err != nil {
		return nil, err
	}
	var layer, out bytes.Buffer
	if err := writeTar(&layer, program); err != nil {
		return nil, err
	}
	// Uncompressed, since the payload as a whole compresses better than gzip would.
	whole, err := mutate.AppendLayers(base, static.NewLayer(layer.Bytes(), types.DockerUncompressedLayer))
	if err != nil {
		return nil, err
	}
	err = tarball.Write(tag, whole, &out)
	return out.Bytes(), err
}
