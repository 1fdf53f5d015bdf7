// Package migrate moves a control plane: it fences the source, packs the state
// of its components into a bundle, and hands each its own again on the destination.
//
// It knows components only as component.Migrator. Every step can be run again
// after a crash, and goes on from what the last run left.
package migrate

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki/token"
)

// A bundle is a header, a key sealed with the token, and a compressed tar file of
// parts encrypted with that key. age authenticates every byte, the last included.
const (
	bundleVersion = 1
	idLength      = 16
	maxParts      = 256
)

var bundleMagic = [4]byte{'Q', 'M', 'I', 'G'}

type header struct {
	Magic     [4]byte
	Version   uint8
	ID        [idLength]byte
	KeyLength uint16
}

// sealedKey repeats the ID, so that the header's cannot be changed.
type sealedKey struct {
	ID  string `json:"id"`
	Key string `json:"key"`
}

// A part is one component's state.
type part struct {
	name     string
	contents *io.SectionReader
}

func writeBundle(w io.Writer, id, password string, parts []part) error {
	key, err := age.GenerateX25519Identity()
	if err != nil {
		return err
	}
	sealed, err := token.SealJSON(password, sealedKey{id, key.String()})
	if err != nil {
		return err
	}
	h := header{Magic: bundleMagic, Version: bundleVersion, KeyLength: uint16(len(sealed))}
	copy(h.ID[:], id)
	if err := errors.Join(binary.Write(w, binary.BigEndian, h), binary.Write(w, binary.BigEndian, sealed)); err != nil {
		return err
	}
	encrypted, err := age.Encrypt(w, key.Recipient())
	if err != nil {
		return err
	}
	return errors.Join(pack(encrypted, parts), encrypted.Close())
}

func pack(w io.Writer, parts []part) error {
	compressed, err := zstd.NewWriter(w, zstd.WithEncoderLevel(zstd.SpeedFastest))
	if err != nil {
		return err
	}
	files := tar.NewWriter(compressed)
	for _, p := range parts {
		if err = files.WriteHeader(&tar.Header{Name: p.name, Size: p.contents.Size(), Mode: 0o600}); err == nil {
			_, err = io.Copy(files, p.contents)
		}
		if err != nil {
			break
		}
	}
	return errors.Join(err, files.Close(), compressed.Close())
}

func readHeader(r io.Reader) (h header, err error) {
	switch err := binary.Read(r, binary.BigEndian, &h); {
	case err != nil || h.Magic != bundleMagic:
		return h, errors.New("it is no bundle of `quorate migrate export`")
	case h.Version != bundleVersion:
		return h, fmt.Errorf("it has format %d and this quorate reads format %d; use the source's release or a later one", h.Version, bundleVersion)
	}
	return h, nil
}

// A Bundle has been read and verified whole.
type Bundle struct {
	// ID is that of its export.
	ID    string
	parts map[string]*datadir.Scratch
}

// ReadBundle unpacks a bundle into files without names, on the file system of scratch.
func ReadBundle(stored io.Reader, password, scratch string) (*Bundle, error) {
	r := bufio.NewReader(stored)
	h, err := readHeader(r)
	if err != nil {
		return nil, err
	}
	sealed := make([]byte, h.KeyLength)
	if _, err := io.ReadFull(r, sealed); err != nil {
		return nil, broken(err)
	}
	opened, err := token.UnsealJSON[sealedKey](password, sealed)
	if errors.Is(err, token.ErrWrongToken) {
		return nil, errors.New("the token does not open it; give --token the source's, from server/token in a server's data dir")
	} else if err != nil || !bytes.Equal(h.ID[:], []byte(opened.ID)) {
		return nil, broken(errors.Join(err, errors.New("its header has been changed")))
	}
	key, err := age.ParseX25519Identity(opened.Key)
	if err != nil {
		return nil, broken(errors.New("its key is unreadable"))
	}
	plain, err := age.Decrypt(r, key)
	if err != nil {
		return nil, broken(err)
	}
	b := &Bundle{ID: opened.ID, parts: map[string]*datadir.Scratch{}}
	if err := b.unpack(plain, scratch); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func broken(err error) error {
	return fmt.Errorf("it is damaged or cut short (%w); copy it again, or run the export again with another --to", err)
}

func (b *Bundle) unpack(r io.Reader, scratch string) error {
	decoder, err := zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20))
	if err != nil {
		return err
	}
	defer decoder.Close()
	left := int64(backup.MaxExpanded)
	for files := tar.NewReader(decoder); ; {
		h, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return broken(err)
		}
		if left -= h.Size; left < 0 || len(b.parts) == maxParts || b.parts[h.Name] != nil {
			return errors.New("it would expand past 16 GiB, or holds parts that no export writes")
		}
		file, err := datadir.NewScratch(scratch)
		if err != nil {
			return err
		}
		b.parts[h.Name] = file
		if _, err := io.Copy(file, files); errors.As(err, new(*fs.PathError)) {
			return err
		} else if err != nil {
			return broken(err)
		}
	}
	// Only at its end does the stream show that nothing is missing.
	if _, err := io.Copy(io.Discard, io.LimitReader(decoder, 1<<20)); err != nil {
		return broken(err)
	}
	return nil
}

// Close frees the bundle's files.
func (b *Bundle) Close() {
	for _, file := range b.parts {
		file.Close()
	}
}
