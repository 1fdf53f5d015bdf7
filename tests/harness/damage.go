package harness

import (
	"bytes"
	"context"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// PutText writes a value that begins with a text for FlipBit, and returns it. etcd copies the last page of
// its database at every commit, which could undo the damage. So enough follows to put the value on an earlier page.
func (s *Server) PutText(t testing.TB, key, text string) (value string) {
	t.Helper()
	padding := strings.Repeat(".", 4<<10)
	s.PutKey(t, key, text+padding)
	for range 8 {
		s.PutKey(t, "padding", padding)
	}
	return text + padding
}

// FlipBit changes one bit in every copy of a text in the database file of a running member.
func (s *Server) FlipBit(t testing.TB, text string) {
	t.Helper()
	Eventually(t, s.Name+" has all writes in its database file", func(ctx context.Context) error {
		_, err := AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*etcdserverpb.HashResponse, error) {
			if _, err := c.Get(ctx, "padding"); err != nil {
				return nil, err
			}
			return etcdserverpb.NewMaintenanceClient(c.ActiveConnection()).Hash(ctx, &etcdserverpb.HashRequest{}) // which commits first
		})
		return err
	})
	path := s.Path(FileMember + "/snap/db")
	data := []byte(ReadFile(t, path))
	require.True(t, bytes.Contains(data, []byte(text)), "%s lacks %q", path, text)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	require.NoError(t, err)
	defer func() { _ = file.Close() }()
	for at := bytes.Index(data, []byte(text)); at >= 0; at = bytes.Index(data, []byte(text)) {
		data[at] ^= 1
		_, err := file.WriteAt(data[at:at+1], int64(at))
		require.NoError(t, err)
	}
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
