package faults

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func TestDataStaysOnItsDisk(t *testing.T) {
	t.Parallel()
	for kind, attach := range map[string]string{
		"mount": `mkdir "$2"; mount --bind "$1" "$2"`,
		"link":  `ln -s "$1" "$2"`,
	} {
		t.Run(kind, func(t *testing.T) {
			cluster := harness.New(t)
			a, b := cluster.Add(t, harness.EtcdOnly), cluster.Add(t, harness.EtcdOnly)
			// Each folder has a disk of its own, so that any move out of its folder shows.
			disks := map[string]string{}
			for i, folder := range []string{"server", "server/db", "server/db/etcd", "server/db/snapshots"} {
				disk := filepath.Join(cluster.Dir, fmt.Sprint("disk-", i))
				lab.Run(t, `mkdir -p "$1" "$3"; mount -t tmpfs -o "size=$4" tmpfs "$1"; `+attach, disk, b.Path(folder), b.DataDir, diskSize)
				t.Cleanup(func() { lab.Run(t, `[ -L "$2" ] || umount --lazy "$2"; umount --lazy "$1"`, disk, b.Path(folder)) })
				disks[folder] = disk
			}
			device := func(path string) uint64 {
				var info syscall.Stat_t
				require.NoError(t, syscall.Stat(path, &info))
				return info.Dev
			}
			requireInPlace := func(t *testing.T, asides int) {
				t.Helper()
				for folder, disk := range disks {
					require.Equal(t, device(disk), device(b.Path(folder)), folder)
				}
				require.DirExists(t, filepath.Join(disks["server/db/etcd"], "member"))
				found, err := filepath.Glob(filepath.Join(disks["server/db/etcd"], "etcd-backup-*", "member"))
				require.NoError(t, err)
				require.Len(t, found, asides)
				require.Equal(t, "kept", b.GetKey(t, "key"))
			}
			a.Start(t)
			b.Start(t)
			a.PutKey(t, "key", "kept")

			harness.Step(t, "a rejoin", func(t *testing.T) {
				old := b.Member(t)
				a.Quorate(t, "member", "remove", b.Name)
				harness.RequireStaysOut(t, b)
				b.Restart(t)
				harness.RequireNewMember(t, b, old)
				requireInPlace(t, 1)
			})
			snapshot := strings.Fields(b.Quorate(t, "etcd-snapshot", "save"))[1]
			harness.Step(t, "a reset", func(t *testing.T) {
				a.Stop(t)
				b.Stop(t)
				result := b.RunWith(t, "--cluster-reset")
				require.Zero(t, result.Code, result.Stderr)
				b.Start(t)
				requireInPlace(t, 2)
			})
			harness.Step(t, "a restore", func(t *testing.T) {
				b.Stop(t)
				b.Restore(t, snapshot)
				b.Start(t)
				requireInPlace(t, 3)
				b.Stop(t)
			})
		})
	}
}
