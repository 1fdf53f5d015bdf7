package reserve

import (
	"os"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/datadir"
)

// Borrow tells dir's server that the room for its next snapshot holds scratch files for a while, so that it
// gives up no backups to get that room back. The loan ends with end, or with this process.
func Borrow(dir datadir.Dir) (end func()) {
	folder, err := os.Open(dir.DB())
	if err != nil { // no member, so no backups beside it
		return func() {}
	}
	_ = unix.FcntlFlock(folder.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK}) // nobody takes the lock that would conflict
	return func() { _ = folder.Close() }
}

// Borrowed reports whether any process has a loan.
func Borrowed(dir datadir.Dir) bool {
	folder, err := os.Open(dir.DB())
	if err != nil {
		return false
	}
	defer func() { _ = folder.Close() }()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	return unix.FcntlFlock(folder.Fd(), unix.F_OFD_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK
}
