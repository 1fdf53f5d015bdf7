package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/tests/harness"
)

// MountDisk makes dir an ext4 file system on a block device that lies in memory, until the test ends.
// Call it before the hosts that are to see it are added, as they take a copy of the mounts.
func MountDisk(t *testing.T, dir, size string) {
	t.Helper()
	Run(t, `mkdir "$1" "$1.memory"; mount -t tmpfs tmpfs "$1.memory"; truncate -s "$2" "$1.memory/image"
		mkfs.ext4 -q -b 4096 -m 0 -E lazy_itable_init=0 "$1.memory/image"; mount -o loop,discard "$1.memory/image" "$1"`, dir, size)
	t.Cleanup(func() { Run(t, `umount --lazy "$1" "$1.memory"`, dir) })
}

// A DiskLimit is the most that a host may write in a second.
type DiskLimit struct {
	// v1 and v2 are the limit's names in the two versions of cgroups.
	v1, v2 string
	rate   int
}

// SlowDisk makes the fsyncs of a member under load take about half a second.
var SlowDisk = DiskLimit{"write_iops_device", "wiops", 8}

// Hang makes a write of one block take over a minute. It stops short of for ever, as no signal ends a process that waits for its disk.
var Hang = DiskLimit{"write_bps_device", "wbps", 64}

// LimitDisk throttles a host's writes to the disk from MountDisk that holds its data dir.
// That lasts until mend is called, or the test ends.
func (n *Network) LimitDisk(t *testing.T, s *harness.Server, limit DiskLimit) (mend func()) {
	t.Helper()
	var disk unix.Stat_t
	require.NoError(t, unix.Stat(filepath.Dir(s.DataDir), &disk))
	const loopMajor = 7
	require.EqualValues(t, loopMajor, unix.Major(disk.Dev), "the data dir is not on a disk of the test's own")
	device := fmt.Sprintf("%d:%d", loopMajor, unix.Minor(disk.Dev))

	file, on, off := "blkio.throttle."+limit.v1, fmt.Sprint(limit.rate), "0"
	dir, v2 := n.cgroupOf(t, s, "blkio")
	if v2 {
		file, on, off = "io.max", fmt.Sprint(limit.v2, "=", limit.rate), limit.v2+"=max"
	}
	set := func(value string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(device+" "+value), 0o600))
	}
	set(on)
	mend = sync.OnceFunc(func() { set(off) })
	t.Cleanup(mend)
	return mend
}

// AddWithDisks is Add for several servers, each with its data dir on a disk of its own.
func (n *Network) AddWithDisks(t *testing.T, size string, roles ...harness.Role) {
	t.Helper()
	disks := make([]string, len(roles))
	for i := range disks {
		disks[i] = filepath.Join(n.Dir, fmt.Sprint("disk-", len(n.Servers)+i))
		MountDisk(t, disks[i], size)
	}
	for i, role := range roles {
		n.Add(t, role).DataDir = filepath.Join(disks[i], "data")
	}
}
