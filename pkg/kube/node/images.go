package node

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/limited"
)

const (
	importTimeout = 30 * time.Minute
	// maxZstdWindow is the memory that an archive may ask for. It is also the zstd program's default.
	maxZstdWindow = 128 * limited.MiB
)

// importImages loads the payload's images and the operator's into containerd,
// pinned so that the kubelet never collects what it could not pull again. A bad
// file is named, and does not stop the rest.
func (n *node) importImages(ctx context.Context) {
	for _, folder := range []string{filepath.Join(n.payload, "images"), n.dir.Agent("images")} {
		entries, err := os.ReadDir(folder)
		if err != nil {
			logrus.Warnf("Cannot list image archives: %v", err)
		}
		for _, e := range entries {
			path := filepath.Join(folder, e.Name())
			if e.IsDir() || strings.HasPrefix(e.Name(), ".") || ctx.Err() != nil {
				continue
			}
			if err := n.importImage(ctx, path); err != nil && ctx.Err() == nil {
				logrus.Warnf("Cannot import %s: %v. It must be an OCI or Docker archive (tar, plain or with gzip, bzip2 or zstd), and the runtime containerd.", path, err)
			}
		}
	}
}

func (n *node) importImage(ctx context.Context, path string) error {
	file, err := limited.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	archive, err := decompress(bufio.NewReader(file))
	if err != nil {
		return err
	}
	defer func() { _ = archive.Close() }()
	ctx, cancel := context.WithTimeout(ctx, importTimeout)
	defer cancel()
	// The runtime unpacks an image at its first use, with whichever snapshotter it has.
	cmd := exec.CommandContext(ctx, n.bin("ctr"), "--address", n.socket(), "--namespace", Namespace,
		"images", "import", "--local", "--no-unpack", "--label", "io.cri-containerd.pinned=pinned", "-")
	cmd.Stdin, cmd.Env = archive, []string{"CONTAINERD_SUPPRESS_DEPRECATION_WARNINGS=1"}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, bytes.TrimSpace(output))
	}
	return nil
}

// decompress goes by a file's first bytes, whatever it is called.
func decompress(r *bufio.Reader) (io.ReadCloser, error) {
	switch magic, _ := r.Peek(4); {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(r)
	case bytes.HasPrefix(magic, []byte("BZh")):
		return io.NopCloser(bzip2.NewReader(r)), nil
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		var header zstd.Header
		if start, _ := r.Peek(zstd.HeaderMaxSize); header.Decode(start) == nil && header.WindowSize > uint64(maxZstdWindow) {
			return nil, fmt.Errorf("its zstd window is larger than %s; compress it without --long", maxZstdWindow)
		}
		decoder, err := zstd.NewReader(r, zstd.WithDecoderMaxWindow(uint64(maxZstdWindow)))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(r), nil
}
