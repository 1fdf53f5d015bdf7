// Package state owns the files that tie a server to its cluster: state.json, peers.json,
// epochs.json, fence.json, the tokens, and the marks stay-out and restoring.
//
// A file that is missing reads as the zero value, and one that is damaged is an error.
// Each method that writes is named after an event, and orders its writes so that a crash
// between any two leaves a data dir that starts as before, starts as after, or is refused.
// A Store caches nothing, so calling a method again repeats a write that has failed.
package state

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Server is the contents of state.json. It is written after the secrets, so a
// data dir without it has never run and may be filled again.
type Server struct {
	Node     string        `json:"node"`
	Settings config.Shared `json:"settings"`
	// Founding is set until the first member of a new cluster has run. No other
	// data dir ever founds one.
	Founding bool `json:"founding,omitempty"`
	// Reset is the cluster that a reset made, until the server has been started on it.
	Reset quorum.ID `json:"reset,omitempty"`
	// Restored is a digest of the flags of a restore that has finished, for just as long.
	Restored string `json:"restored,omitempty"`
	// Copied is set on the first server of a copy, whose --server may still name the source.
	Copied bool `json:"copied,omitempty"`
	// Minor is the last version of Kubernetes known to have served the data, if that is from K3s, until the API server has caught up.
	Minor uint `json:"minor,omitempty"`
}

// Contents is all that the files say.
type Contents struct {
	Server
	// Established is set if state.json exists.
	Established bool
	// Peers is the cluster as the server last knew it.
	Peers  model.Roster
	Epochs epoch.Record
	Fence  model.Migration
	Tokens model.Tokens
	// SelfRestart is set if quorate itself has restarted a voter or a removed server. StayOut is the latter's status text.
	SelfRestart bool
	StayOut     string
	// Restoring is set while a restore gives the data dir another identity.
	Restoring bool
}

// A Store reads and writes one data dir's state files. Only the process that has claimed the data dir may write.
type Store struct {
	dir   datadir.Dir
	files Files
	// changing is held while state.json is read and written back.
	changing *sync.Mutex
}

// changingOnDisk is shared by the stores that the parts of a server open.
var changingOnDisk sync.Mutex

// Open returns the store of a data dir.
func Open(dir datadir.Dir) Store { return Store{dir, disk{}, &changingOnDisk} }

// OpenOn is Open for a data dir that is not on disk.
func OpenOn(dir datadir.Dir, files Files) Store { return Store{dir, files, new(sync.Mutex)} }

// Read returns what the files say. If some are damaged, it returns the rest with the first error.
func (s Store) Read() (c Contents, err error) {
	var errs [7]error
	c.Established, errs[0] = s.readJSON(s.dir.State(), &c.Server)
	c.Peers, errs[1] = s.Peers()
	c.Epochs, errs[2] = s.Epochs()
	c.Fence, errs[3] = s.Fence()
	if c.Tokens, errs[4] = s.Tokens(); errs[4] == nil && c.Established && c.Tokens.Passwords == nil {
		errs[4] = fmt.Errorf("%s is missing", s.dir.Tokens())
	}
	if errs[4] != nil {
		errs[4] = fmt.Errorf("cannot read the cluster's tokens: %w; copy that file from another server, or restore a backup", errs[4])
	}
	var text []byte
	text, c.SelfRestart, errs[5] = s.read(s.dir.StayOut())
	c.StayOut = string(text)
	_, c.Restoring, errs[6] = s.read(s.dir.Restoring())
	return c, cmp.Or(errs[:]...)
}

// Peers reads the cluster as the server last knew it.
func (s Store) Peers() (model.Roster, error) { return get[model.Roster](s, s.dir.Peers()) }

// Epochs reads what the server knows of its cluster's last reset, and of other clusters with the same keys.
func (s Store) Epochs() (epoch.Record, error) { return get[epoch.Record](s, s.dir.Epochs()) }

// Fence reads what the server knows of its cluster's moves.
func (s Store) Fence() (model.Migration, error) {
	return get[model.Migration](s, s.dir.Fence())
}

// Tokens reads the cluster's tokens.
func (s Store) Tokens() (model.Tokens, error) { return get[model.Tokens](s, s.dir.Tokens()) }

// Damaged lists the state files that exist and cannot be read.
func (s Store) Damaged() (paths []string) {
	note := func(path string, err error) {
		if err != nil {
			paths = append(paths, path)
		}
	}
	_, err := s.Peers()
	note(s.dir.Peers(), err)
	_, err = s.Epochs()
	note(s.dir.Epochs(), err)
	_, err = s.Fence()
	note(s.dir.Fence(), err)
	for _, mark := range []string{s.dir.StayOut(), s.dir.Restoring()} {
		_, _, err = s.read(mark)
		note(mark, err)
	}
	return paths
}

// read counts a file that cannot be read as existing, because callers use its absence to start afresh.
func (s Store) read(path string) (data []byte, exists bool, err error) {
	if data, err = s.files.Read(path); errors.Is(err, fs.ErrNotExist) {
		return nil, false, nil
	}
	return data, true, err
}
