package faults

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// fullDisk lasts for the rest of the round. It counts only if a write of the server's has failed.
var fullDisk = []action{
	on("full disk", func(w *world, s *harness.Server) bool { return w.awake(s) && isVoter(w, s) }, func(w *world, s *harness.Server) bool {
		w.full[s] = true
		w.judge.note(s, func(h *history) { h.ailing = true })
		before := len(s.Log())
		fill(w.t, filepath.Dir(s.DataDir))
		w.growDatabase(s)
		hit := strings.Contains(s.Log()[before:], syscall.ENOSPC.Error())
		if !s.Running() {
			w.launch(s) // as its init system would, onto the disk that is still full
		}
		return hit
	}),
}

// fill leaves no space on a disk. Reserving most of it first saves writing gigabytes.
func fill(t *testing.T, disk string) {
	t.Helper()
	lab.Run(t, `! fallocate -l "$2" "$1/filler"; ! cat /dev/zero >>"$1/filler"`, disk, diskSize)
}

// growDatabase writes until the server has gone, for 4 s at most. etcd reserves
// its log and reuses its pages, so it would not notice a full disk for minutes.
func (w *world) growDatabase(s *harness.Server) {
	ballast := strings.Repeat("x", 128<<10)
	_ = harness.Within(4*time.Second, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		defer cancel()
		_, _ = harness.AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.PutResponse, error) {
			return c.Put(ctx, "ballast", ballast)
		})
		return harness.Expect(!s.Running(), "it still runs")
	})
}

// deleteFormerData does what the manual tells an operator who runs out of space. A server keeps the data
// from before every reset for a week, and a soak has one a minute. Enough stays for it to go on pruning the rest.
func (w *world) deleteFormerData() {
	const keep = 5
	for _, s := range w.Servers {
		folders, err := filepath.Glob(s.Path("server/db/etcd-backup-*"))
		require.NoError(w.t, err)
		for _, folder := range folders[:max(0, len(folders)-keep)] {
			require.NoError(w.t, os.RemoveAll(folder))
		}
	}
}
