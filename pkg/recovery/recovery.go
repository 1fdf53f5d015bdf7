// Package recovery turns a data dir into the only server of a new cluster: from its own member
// (a reset), from backups (a restore), or from a bundle (an import).
//
// Each checks everything first and writes afterwards, so a refusal changes nothing. A reset or
// restore is refused while the cluster that it would replace has a quorum. A copy has keys of its
// own, and so replaces nothing. After a crash at any step, the same command can be run again.
package recovery

import (
	"context"
	"io"
	"os"
	"path/filepath"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/term"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
)

// A host is the data dir that is being recovered, and the operator who asked for that.
type host struct {
	cfg    *config.Server
	claim  *datadir.Claim
	dir    datadir.Dir
	store  state.Store
	folder etcd.Folder
	out    io.Writer
	// terminal is where the operator can be asked, or nil.
	terminal io.Reader
}

func open(cfg *config.Server, out io.Writer, claimDir func(datadir.Dir) (*datadir.Claim, error)) (*host, error) {
	claim, err := claimDir(datadir.Dir(cfg.DataDir))
	if err != nil {
		return nil, err
	}
	if cfg.WithNodeID {
		cfg.Name += "-" + claim.ID[:8]
	}
	return &host{cfg: cfg, claim: claim, dir: claim.Dir, store: state.Open(claim.Dir), folder: etcd.Folder{Dir: claim.Dir}, out: out}, nil
}

// Reset does what --cluster-reset and the flags that go with it ask for. If in and out are
// terminals, a restore asks before it acts.
func Reset(ctx context.Context, cfg *config.Server, in, out *os.File) error {
	claimDir, run := datadir.Open, (*host).reset
	if cfg.Restore.Path != "" {
		claimDir, run = datadir.OpenDamaged, (*host).restore
	}
	h, err := open(cfg, out, claimDir)
	if err != nil {
		return err
	}
	defer h.claim.Close()
	if term.IsTerminal(in, out) {
		h.terminal = in
	}
	return run(h, ctx)
}

func (h *host) say(format string, args ...any) { term.Say(h.out, format, args...) }

// scratch returns a folder that exists, on the disk that holds the member's data or will.
func (h *host) scratch() string {
	dir := h.folder.Workspace()
	for info, err := os.Stat(dir); (err != nil || !info.IsDir()) && dir != filepath.Dir(dir); info, err = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	return dir
}
