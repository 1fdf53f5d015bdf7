package etcd

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/datadir"
)

// A DatabaseID tells one database file from the next. A database that the leader sends is a new file, so
// a member knows that it has become a copy even if it crashed at that moment.
type DatabaseID string

// Database returns the ID of the member's database file, or "" if that cannot be read.
func (f Folder) Database() DatabaseID {
	path := f.file(memberDir, "snap", "db")
	var file unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME, &file) != nil {
		var plain unix.Stat_t // some sandboxes deny statx
		if unix.Stat(path, &plain) != nil {
			return ""
		}
		file.Ino = plain.Ino
	}
	// A file system uses an inode again, so the time of birth counts too, where it keeps one.
	return DatabaseID(fmt.Sprintf("v1 %d %d.%d\n", file.Ino, file.Btime.Sec, file.Btime.Nsec))
}

// IsCopy reports whether the member's database may have come from another member, and has not been found sound since.
func (f Folder) IsCopy() bool {
	own, err := os.ReadFile(f.file(ownFile))
	return err != nil || DatabaseID(own) != f.Database()
}

// MarkOwn notes that a database file no longer counts as a copy, if it is still the member's.
func (f Folder) MarkOwn(db DatabaseID) error {
	if db == "" || db != f.Database() || !f.IsCopy() {
		return nil
	}
	return datadir.WriteFile(f.file(ownFile), []byte(db), 0o600)
}
