package harness

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// PutText writes a value that begins with a text for FlipBit, and returns it. It is long enough
// for pages of its own, which etcd does not move while they are being changed.
func (s *Server) PutText(t testing.TB, key, text string) (value string) {
	t.Helper()
	value = text + strings.Repeat(".", 16<<10)
	s.PutKey(t, key, value)
	return value
}

// FlipBit changes one bit in every copy of a text in the database file of a server, running or not.
// It waits for the text to be there, as etcd writes to that file a moment after it has answered.
func (s *Server) FlipBit(t testing.TB, text string) {
	t.Helper()
	Eventually(t, "the text is in the database of "+s.Name, func(context.Context) error {
		path := s.Path(FileMember + "/snap/db")
		data, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		require.NoError(t, err)
		defer func() { _ = file.Close() }()
		found := 0
		for at := bytes.Index(data, []byte(text)); at >= 0; at = bytes.Index(data, []byte(text)) {
			data[at] ^= 1
			_, err := file.WriteAt(data[at:at+1], int64(at))
			require.NoError(t, err)
			found++
		}
		return Expect(found > 0, "no %q", text)
	})
}

// TakeImage copies the data dir of a server that is not running, and returns what puts that copy back.
func (s *Server) TakeImage(t testing.TB) (rollBack func()) {
	t.Helper()
	require.False(t, s.Running())
	image, err := os.MkdirTemp(s.home, "image-")
	require.NoError(t, err)
	copyAll := func(from, to string) {
		r, err := s.Shell(t.Context(), `cp -a --sparse=always -T "$FROM" "$TO"`, "FROM="+from, "TO="+to)
		require.NoError(t, err)
		require.Zero(t, r.Code, r.Stderr)
	}
	copyAll(s.DataDir, image)
	return func() {
		s.Wipe(t)
		copyAll(image, s.DataDir)
		require.NoError(t, os.RemoveAll(image))
	}
}
