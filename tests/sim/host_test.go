package sim

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/aside"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const dir datadir.Dir = "/data"

// A host is a machine, with its flags and the faults that it has.
type host struct {
	*world
	node, url, peerURL string
	joinURL            string
	disableEtcd        bool
	disk               *disk
	// server is nil while it is down, and failure says why it has refused to run.
	server  *server
	failure error
	// upAt is when it was last seen running.
	upAt time.Time
	// trialEnds is when its last new release counts as ready.
	trialEnds time.Time

	// side is the part of the network that it is in.
	side int
	// crashIn counts down its writes until a crash, if it is above zero.
	crashIn int
	// lossy makes replies go missing, and neverReady keeps its learners from finishing.
	lossy, neverReady bool
	history
}

// A disk is a data dir.
type disk struct {
	id string
	identity
	// former holds the identities that were moved aside, the newest first.
	former []identity
	// program is what the next start runs.
	program program
	folder  folder
	staged  *folder
	asides  []movedAside
	// belonged is set once a cluster has served from it.
	belonged bool
}

// An identity is the state files, and the keys that go with them.
type identity struct {
	files files
	keys  uint64
}

// A folder is server/db/etcd.
type folder struct {
	name                            string
	data                            *data
	tombstone, unserved, superseded bool
}

// data is a member's log and database.
type data struct {
	cluster  *etcd
	id       quorum.ID
	contents *contents
	corrupt  bool
	// voted is set once its server has said that it is a voter.
	voted bool
}

type movedAside struct {
	aside.Folder
	data *data
	// replaced is set if a reset or restore on this host has put it there.
	replaced bool
}

func (w *world) newHost() *host {
	n := w.next()
	h := &host{world: w, node: fmt.Sprint("s", n), url: fmt.Sprintf("https://s%d:9345", n), peerURL: fmt.Sprintf("https://s%d:2380", n)}
	h.wipe()
	return h
}

func (h *host) wipe() {
	h.stop()
	h.disk = &disk{id: fmt.Sprint(h.next()), identity: identity{files: files{}}, program: program{versions[0], ring{}.digest()}}
}

// crash is the panic with which a host stops in the middle of its work.
type crash struct{ *host }

// write comes before each durable write, and may never return.
func (h *host) write() {
	if h.crashIn == 0 {
		return
	}
	if h.crashIn--; h.crashIn == 0 {
		panic(crash{h})
	}
}

// survive runs something that any host may crash in, and reports whether it has finished.
func (w *world) survive(do func()) (finished bool) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case crash:
			w.logf("%s crashes", cause.node)
			cause.stop()
		default:
			panic(cause)
		}
	}()
	do()
	return true
}

type files map[string][]byte

// hostFiles is what package state writes to.
type hostFiles struct {
	host  *host
	files files
}

func (f hostFiles) Read(path string) ([]byte, error) {
	if data, ok := f.files[path]; ok {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

func (f hostFiles) Write(path string, data []byte) error {
	f.host.write()
	f.files[path] = data
	return nil
}

func (f hostFiles) Remove(path string) error {
	if _, exists := f.files[path]; exists {
		f.host.write()
		delete(f.files, path)
	}
	return nil
}

func (h *host) store() state.Store { return state.OpenOn(dir, hostFiles{h, h.disk.files}) }

func (h *host) read(id identity) state.Contents {
	stored, err := state.OpenOn(dir, hostFiles{h, id.files}).Read()
	h.require(err == nil || stored.Restoring || id.keys != h.disk.keys || len(h.disk.former) > 0, "%s cannot read its state: %v", h.node, err)
	return stored
}

// must is for calls into package state, whose writes here crash instead of failing.
func (h *host) must(errs ...error) {
	h.require(errors.Join(errs...) == nil, "%s cannot write its state: %v", h.node, errors.Join(errs...))
}

func (h *host) moveAside(replaced bool) {
	d := h.disk
	var folders []aside.Folder
	for _, old := range d.asides {
		folders = append(folders, old.Folder)
	}
	moved := aside.Folder{Stamp: aside.NextStamp(folders, h.now), Kind: aside.KindOf(d.folder.unserved, d.folder.superseded)}
	h.write()
	d.asides, d.folder = append(d.asides, movedAside{moved, d.folder.data, replaced}), folder{}
	for _, expired := range aside.Expired(append(folders, moved), h.now) {
		i := slices.IndexFunc(d.asides, func(old movedAside) bool { return old.Folder == expired })
		h.checkDeletion(d.asides[i], d.asides[i+1:])
		h.write()
		d.asides = slices.Delete(d.asides, i, i+1)
	}
}

// unstage puts the staged member of a cluster in place, and discards any other.
func (h *host) unstage(cluster quorum.ID) {
	d := h.disk
	if d.staged != nil && d.staged.data.cluster.id == cluster {
		if d.folder.data != nil {
			h.write()
			d.folder.superseded = true
			h.moveAside(true)
		}
		h.write()
		d.folder = *d.staged
	}
	d.staged = nil
}
