package release

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/base/noproxy"
)

// Limits on what a source may send.
const (
	maxArchive = 2 << 30
	maxText    = 1 << 20
)

// A Source is a folder or an HTTPS URL with archives in it, or in a subfolder for each version.
type Source string

// An Origin is anything that has the files of a Source.
type Origin interface {
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	String() string
}

var mirror = &http.Client{Transport: utilnet.SetTransportDefaults(&http.Transport{Proxy: noproxy.Outside}), CheckRedirect: func(req *http.Request, via []*http.Request) error {
	if req.URL.Scheme != "https" || len(via) > 10 {
		return errors.New("the mirror redirects away from HTTPS, or in circles")
	}
	return nil
}}

// String leaves out a password.
func (s Source) String() string {
	if u, err := url.Parse(string(s)); err == nil && u.Scheme == "https" {
		return u.Redacted()
	}
	return string(s)
}

// Open returns one of its files. The error wraps fs.ErrNotExist for one that is missing.
func (s Source) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	if !strings.HasPrefix(string(s), "https://") {
		return limited.Open(filepath.Join(string(s), name))
	}
	location, err := url.JoinPath(string(s), name)
	if err != nil {
		return nil, errors.New("--release-source is no URL")
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, location, nil)
	if err != nil {
		return nil, err
	}
	resp, err := mirror.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	_ = resp.Body.Close()
	// Object stores answer 403 for what they do not have.
	if resp.StatusCode == http.StatusNotFound || resp.StatusCode == http.StatusForbidden {
		return nil, fs.ErrNotExist
	}
	return nil, fmt.Errorf("%s answers %s", s, resp.Status)
}

// listedDigest looks an archive up in the checksum file beside it.
func listedDigest(ctx context.Context, s Origin, archive string) (string, error) {
	name := path.Join(path.Dir(archive), "sha256sum-"+runtime.GOARCH+".txt")
	file, err := s.Open(ctx, name)
	if err == nil {
		defer func() { _ = file.Close() }()
		for lines := bufio.NewScanner(io.LimitReader(file, maxText)); lines.Scan(); {
			if f := strings.Fields(strings.TrimPrefix(lines.Text(), "\ufeff")); len(f) == 2 && path.Base(strings.TrimPrefix(f[1], "*")) == path.Base(archive) {
				return f[0], nil
			}
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return "", fmt.Errorf("%s in %s does not list %s; put it there, or set spec.digests", name, s, path.Base(archive))
}

// fetch downloads and verifies an archive, and unpacks its binary into dir.
func fetch(ctx context.Context, s Origin, version, digest, dir string) (staged Staged, err error) {
	name := fmt.Sprintf("quorate-%s-linux-%s.tar.gz", version, runtime.GOARCH)
	archive := path.Join(version, name)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stalled := watchdog{time.AfterFunc(stallLimit, func() { cancel(errors.New("the mirror has stalled")) })}
	defer stalled.Stop()
	stream, err := s.Open(ctx, archive)
	if errors.Is(err, fs.ErrNotExist) {
		archive = name
		stream, err = s.Open(ctx, archive)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return staged, fmt.Errorf("%s is missing from %s; put it there", name, s)
	} else if err != nil {
		return staged, err
	}
	defer func() { _ = stream.Close() }()
	if digest == "" {
		if digest, err = listedDigest(ctx, s, archive); err != nil {
			return staged, err
		}
	}
	file, err := datadir.NewScratch(dir)
	if err != nil {
		return staged, err
	}
	defer file.Close()
	hash := sha256.New()
	if size, err := io.Copy(io.MultiWriter(file, hash, stalled), io.LimitReader(stream, maxArchive+1)); err != nil {
		return staged, fmt.Errorf("fetch %s: %w", name, err)
	} else if size > maxArchive {
		return staged, fmt.Errorf("%s is larger than %s; replace it", name, limited.Size(maxArchive))
	}
	if staged.Digest = hex.EncodeToString(hash.Sum(nil)); !strings.EqualFold(staged.Digest, digest) {
		return staged, wrongDigest(version, staged.Digest, digest)
	}
	if staged.Manifest, err = unpack(file.Contents(), dir); err == nil && staged.Quorate != version {
		err = fmt.Errorf("it holds quorate %s", staged.Quorate)
	}
	if err != nil {
		return staged, fmt.Errorf("%s is unusable: %w", name, err)
	}
	return staged, nil
}

// stallLimit is how long a source may send nothing.
const stallLimit = time.Minute

// A watchdog is put off by every write.
type watchdog struct{ *time.Timer }

func (w watchdog) Write(p []byte) (int, error) {
	w.Reset(stallLimit)
	return len(p), nil
}

func wrongDigest(version, got, want string) error {
	return fmt.Errorf("the archive of %s has the SHA-256 %s, not %.64s; replace it, or correct the digest", version, got, want)
}

// unpack takes two files out of an archive, and trusts none of its paths.
func unpack(archive io.Reader, dir string) (m Manifest, err error) {
	plain, err := gzip.NewReader(bufio.NewReader(archive))
	if err != nil {
		return m, err
	}
	var hasBinary bool
	for files := tar.NewReader(io.LimitReader(plain, maxArchive)); err == nil; {
		var header *tar.Header
		if header, err = files.Next(); err != nil || header.Typeflag != tar.TypeReg {
			continue
		}
		switch path.Base(header.Name) {
		case "manifest.json":
			if header.Size > maxText {
				return m, fmt.Errorf("its manifest.json is larger than %s", limited.Size(maxText))
			}
			var data []byte
			if data, err = io.ReadAll(files); err == nil {
				m, err = ParseManifest(data)
			}
		case binaryName:
			hasBinary = true
			err = datadir.WriteStream(filepath.Join(dir, binaryName), 0o755, func(w io.Writer) error {
				_, err := io.Copy(w, files)
				return err
			})
		}
	}
	if !errors.Is(err, io.EOF) {
		return m, err
	}
	if !hasBinary || m.Format == 0 {
		return m, errors.New("it lacks quorate or manifest.json")
	}
	return m, nil
}
