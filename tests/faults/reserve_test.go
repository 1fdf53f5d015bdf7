package faults

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func TestBackupsLeaveEtcdItsReserve(t *testing.T) {
	const mib = 1 << 20
	cluster := harness.New(t)
	cluster.Flags = []string{"--etcd-snapshot-delta-period=100ms", "--etcd-snapshot-reconcile-interval=0", "--etcd-snapshot-schedule-cron=@every 24h"}
	a, disk := cluster.Add(t, harness.EtcdOnly), filepath.Join(cluster.Dir, "disk")
	a.Start(t)
	a.WaitBackedUp(t, "file://", 1)
	a.Stop(t)
	// The data dir is on a large disk. Only links lead the member and the backups to one small one.
	lab.Run(t, `mkdir "$1"; mount -t tmpfs -o size=320m tmpfs "$1"; mv "$2/etcd" "$2/snapshots" "$1"
		ln -s "$1/etcd" "$1/snapshots" "$2"`, disk, a.Path("server/db"))
	t.Cleanup(func() { lab.Run(t, `umount --lazy "$1"`, disk) })
	a.Start(t)
	etcd := a.Etcd(t)
	free := func() int64 {
		var fs syscall.Statfs_t
		require.NoError(t, syscall.Statfs(disk, &fs))
		return int64(fs.Bavail) * fs.Bsize
	}
	// leave has something else fill the disk up to so many free bytes.
	leave := func(t *testing.T, room int64) {
		lab.Run(t, `rm -f "$1/filler"`, disk)
		lab.Run(t, `fallocate -l "$2" "$1/filler"`, disk, fmt.Sprint(free()-room))
	}
	a.PutKey(t, "key", "saved by hand")
	saved := strings.Fields(a.Quorate(t, "etcd-snapshot", "save"))[1]
	shortened := func(value string) harness.Check {
		return func(ctx context.Context) error {
			_, password := a.ReadToken(t, harness.FileMetricsToken)
			_, metrics, err := a.GetWith(ctx, "/metrics", password)
			lines := harness.Grep(metrics, "quorate_etcd_backup_shortened{")
			return cmp.Or(err, harness.Expect(len(lines) == 1 && strings.HasSuffix(lines[0], value), "%q", lines))
		}
	}

	harness.Step(t, "deltas push out the oldest span", func(t *testing.T) {
		// The database takes 16 MiB, so the reserve is 96 MiB, and with room for a snapshot 152.
		// These 50 MiB of writes fit in the log that etcd has already allocated.
		leave(t, 160*mib)
		value := make([]byte, 256<<10)
		var last int64
		for i := range 200 {
			_, _ = rand.Read(value)
			put, err := etcd.Put(t.Context(), "ballast", string(value))
			require.NoError(t, err)
			if last = put.Header.Revision; i%4 == 3 {
				a.WaitBackedUp(t, "file://", last)
				_, err = etcd.Compact(t.Context(), last)
				require.NoError(t, err)
			}
		}
		harness.Eventually(t, "there is room again", func(context.Context) error {
			return harness.Expect(free() > 135*mib, "%d MiB are free", free()/mib)
		})
		harness.Eventually(t, "the latest state can be restored", a.Exits(0, []string{"etcd-snapshot", "verify"}, fmt.Sprintf("revision %d ", last)))
		require.FileExists(t, filepath.Join(disk, "snapshots", saved))
		a.WaitLog(t, "Giving up the oldest")
	})
	harness.Step(t, "that is reported, also after a restart", func(t *testing.T) {
		a.Restart(t)
		harness.Eventually(t, "the status says so", a.Exits(1, []string{"status"}, "gave up its oldest backups"))
		harness.Eventually(t, "the metric says so", shortened(" 1"))
	})
	harness.Step(t, "inside the reserve nothing is written", func(t *testing.T) {
		leave(t, 20*mib)
		a.PutKey(t, "key", "etcd goes on")
		harness.Eventually(t, "the status says why", a.Exits(1, []string{"status"}, "cannot back up", "no room beside etcd", "less free space than etcd needs"))
		require.NoError(t, a.Exits(1, []string{"etcd-snapshot", "save"}, "no room beside etcd")(t.Context()))
		require.FileExists(t, filepath.Join(disk, "snapshots", saved))
		a.Quorate(t, "etcd-snapshot", "verify")
	})
	harness.Step(t, "with room again all is well", func(t *testing.T) {
		require.NoError(t, os.Remove(filepath.Join(disk, "filler")))
		lab.Run(t, `mount -o remount,size=1g "$1"`, disk)
		a.WaitBackedUp(t, "file://", a.PutKey(t, "key", "backed up"))
		harness.Eventually(t, "the status is healthy", a.Exits(0, []string{"status"}))
		harness.Eventually(t, "the metric is too", shortened(" 0"))
	})
}
