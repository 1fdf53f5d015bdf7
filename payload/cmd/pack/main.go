// Pack turns a folder of programs into the archive that quorate embeds. Equal
// programs give an equal archive.
//
// Usage: pack ARCH FOLDER >payload.tar.zst
package main

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"

	"github.com/klauspost/compress/zstd"
)

type file struct {
	name string
	mode int64
	data []byte
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: pack ARCH FOLDER >payload.tar.zst")
	}
	files, err := collect(os.Args[1], os.Args[2])
	if err == nil {
		err = pack(os.Stdout, files)
	}
	if err != nil {
		log.Fatal("pack: ", err)
	}
}

// collect puts each program in bin/, or its image in images/.
func collect(arch, dir string) ([]file, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	var files []file
	for _, entry := range entries {
		name := entry.Name()
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		image, ok := images[name]
		if !ok {
			files = append(files, file{"bin/" + name, 0o755, data})
			continue
		}
		if data, err = image.archive(arch, file{name, 0o755, data}); err != nil {
			return nil, fmt.Errorf("image %s: %w", image.tag, err)
		}
		files = append(files, file{"images/" + name + ".tar", 0o644, data})
	}
	return files, nil
}

// pack writes the files after a list of their digests, which pkg/node/payload expects first.
func pack(w io.Writer, files []file) error {
	sums := file{name: "SHA256SUMS", mode: 0o644}
	for _, f := range files {
		sums.data = fmt.Appendf(sums.data, "%x  %s\n", sha256.Sum256(f.data), f.name)
	}
	stream, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedBetterCompression), zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	return errors.Join(writeTar(stream, append([]file{sums}, files...)...), stream.Close())
}

// writeTar records no times and no owners.
func writeTar(w io.Writer, files ...file) error {
	entries := tar.NewWriter(w)
	for _, f := range files {
		if err := entries.WriteHeader(&tar.Header{Name: f.name, Mode: f.mode, Size: int64(len(f.data))}); err != nil {
			return err
		}
		if _, err := entries.Write(f.data); err != nil {
			return err
		}
	}
	return entries.Close()
}
