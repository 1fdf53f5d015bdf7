package harness

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// Listing is what `quorate etcd-snapshot ls` prints.
type Listing struct {
	Snapshots []struct {
		Name, Location, Kind string
		Revision             int64
	}
	Spans []Span
}

// Span is a stretch that can be restored.
type Span struct {
	Store    string
	From, To struct {
		Revision int64
		Time     time.Time
	}
	AfterGap bool
}

// Backups lists the server's stores whose URLs have this prefix.
func (s *Server) Backups(ctx context.Context, prefix string) (l Listing, err error) {
	out, err := s.output(ctx, s.Binary, []string{"QUORATE_DATA_DIR=" + s.DataDir}, []string{"etcd-snapshot", "ls", "-o", "json"})
	var all Listing
	if err == nil {
		err = json.Unmarshal([]byte(out), &all)
	}
	for _, snapshot := range all.Snapshots {
		if strings.HasPrefix(snapshot.Location, prefix) {
			l.Snapshots = append(l.Snapshots, snapshot)
		}
	}
	l.Spans = slices.DeleteFunc(all.Spans, func(span Span) bool { return !strings.HasPrefix(span.Store, prefix) })
	return l, err
}

// WaitBackedUp waits until a revision can be restored from the server's store whose URL has this prefix.
func (s *Server) WaitBackedUp(t testing.TB, prefix string, revision int64) (l Listing) {
	t.Helper()
	Eventually(t, "the revision is in "+prefix, func(ctx context.Context) (err error) {
		if l, err = s.Backups(ctx, prefix); err != nil {
			return err
		}
		return Expect(len(l.Spans) > 0 && l.Spans[len(l.Spans)-1].To.Revision >= revision, "not %d, but %+v", revision, l.Spans)
	})
	return l
}

// RunWith runs a server that is not running once, with further flags.
func (s *Server) RunWith(t testing.TB, flags ...string) Result {
	t.Helper()
	defer func(own []string) { s.Flags = own }(s.Flags)
	s.Flags = slices.Concat(s.Flags, flags)
	return s.RunToExit(t)
}

// Restore restores backups on a server that is not running, and returns what that printed.
func (s *Server) Restore(t testing.TB, path string, flags ...string) string {
	t.Helper()
	result := s.RunWith(t, append([]string{"--cluster-reset", "--cluster-reset-restore-path", path}, flags...)...)
	require.Zero(t, result.Code, result.Stderr)
	return result.Stdout
}

// ReadDatabase returns the latest version of each key in an etcd database that no member has open.
func ReadDatabase(t testing.TB, path string) map[string]*mvccpb.KeyValue {
	t.Helper()
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: Deadline})
	require.NoError(t, err)
	defer func() { _ = db.Close() }()
	keys := map[string]*mvccpb.KeyValue{}
	require.NoError(t, db.View(func(tx *bolt.Tx) error {
		return tx.Bucket([]byte("key")).ForEach(func(_, value []byte) error {
			kv := &mvccpb.KeyValue{}
			err := proto.Unmarshal(value, kv)
			if keys[string(kv.Key)] = kv; kv.Version == 0 { // a deletion
				delete(keys, string(kv.Key))
			}
			return err
		})
	}))
	return keys
}
