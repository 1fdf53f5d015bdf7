package harness

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"
)

// FilesWith returns the files under a folder in which someone without any key can read a text. It unpacks deltas.
func FilesWith(t testing.TB, dir, text string) (names []string) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(dir, func(path string, e fs.DirEntry, err error) error {
		var data []byte
		if err == nil && e.Type().IsRegular() {
			data, err = os.ReadFile(path)
		}
		if os.IsNotExist(err) { // a running server has just replaced it
			return nil
		}
		if strings.HasSuffix(path, ".delta") {
			data = unpackDelta(t, data)
		}
		if bytes.Contains(data, []byte(text)) {
			names = append(names, e.Name())
		}
		return err
	}))
	return names
}

// unpackDelta follows docs/formats.md.
func unpackDelta(t testing.TB, file []byte) (records []byte) {
	const header, checksum = 38, 32
	decoder, err := zstd.NewReader(nil)
	require.NoError(t, err)
	defer decoder.Close()
	for len(file) > 0 {
		end := header + binary.BigEndian.Uint64(file[header-8:])
		records, err = decoder.DecodeAll(file[header:end], records)
		require.NoError(t, err)
		file = file[end+checksum:]
	}
	return records
}

// CreateSecret makes a Secret in the namespace default, with one value.
func (s *Server) CreateSecret(t testing.TB, name, value string) {
	t.Helper()
	s.Quorate(t, "kubectl", "create", "secret", "generic", name, "--from-literal", "k="+value)
}

// ReadSecret returns the value that CreateSecret gave.
func (s *Server) ReadSecret(t testing.TB, name string) string {
	t.Helper()
	return s.Quorate(t, "kubectl", "get", "secret", name, "-o", "go-template={{base64decode .data.k}}")
}

// RequireEncrypted asserts that etcd holds a Secret from CreateSecret under the cluster's key.
func (s *Server) RequireEncrypted(t testing.TB, name string) {
	t.Helper()
	require.Contains(t, s.GetKey(t, "/registry/secrets/default/"+name), "k8s:enc:secretbox")
}
