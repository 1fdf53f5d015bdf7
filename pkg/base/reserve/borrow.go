package reserve

import (
	"os"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/datadir"
)

// Borrow tells dir's server that the room for its next snapshot holds scratch files for a while, so that it
// gives up no backups to get that room back. The loan ends with end, or with this process.
func Borrow(dir datadir.Dir) (end func()) { return lock(dir.DB()) }

// Borrowed reports whether any process has a loan.
func Borrowed(dir datadir.Dir) bool { return locked(dir.DB()) }

// SpareBackups tells dir's server that a lack of room is, or may be, the doing of a local volume, so that it
// gives up no backups to make up for that. This lasts until end is called, or this process ends.
func SpareBackups(dir datadir.Dir) (end func()) { return lock(dir.Path("server")) }

// BackupsSpared reports whether SpareBackups is in force.
func BackupsSpared(dir datadir.Dir) bool { return locked(dir.Path("server")) }

func lock(path string) (end func()) {
	folder, err := os.Open(path)
	if err != nil { // no member, so no backups beside it
		return func() {}
	}
	_ = unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}) // nobody takes the lock that would conflict
	return func() { _ = folder.Close() }
}

func locked(path string) bool {
	folder, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = folder.Close() }()
	probe := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, &probe) == nil && probe.Type != unix.F_UNLCK
}
