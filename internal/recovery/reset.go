package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/release"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// reset turns this server's member into a cluster of one.
func (h *host) reset(ctx context.Context) error {
	remembered := recall(h.dir)
	own, err := h.checkResettable(remembered[0].peers)
	if err != nil {
		return err
	}
	if _, err := h.folder.Unstage(remembered[0].peers.ClusterID); err != nil {
		return err
	}
	if err := h.checkMember(ctx); err != nil {
		return err
	}
	scratch, remove, err := h.folder.Scratch()
	if err != nil {
		return err
	}
	defer remove()
	var db database
	if db.path, db.revision, err = h.folder.Salvage(ctx, scratch); err != nil {
		return err
	}
	contents, _, err := readContents(db.path, 0)
	if err != nil {
		return err
	}

	if h.cfg.Restore.Copy {
		sealed, err := remembered.keys(token.Token{}).open(contents)
		if err != nil {
			return err
		}
		if err := h.checkSettings(&sealed.Settings); err != nil {
			return err
		}
		h.say("Kept this member's data, up to revision %d.", db.revision)
		return h.makeCopy(sealed, db)
	}
	past := newHistory(remembered.of(state.Fingerprint(own.Secrets.ServerCA())), []serverapi.Standing{contents.Standing}, true)
	if past, err = h.checkAlone(ctx, own.Secrets.Authorities, past); err != nil {
		return err
	}
	h.say("Kept this member's data, up to revision %d.", db.revision)
	if err := h.setAsideDamage(); err != nil {
		return err
	}
	return h.replaceCluster(&own.Server, past, db)
}

// checkResettable returns the data dir's identity. A copy can do without one, as it makes its own.
func (h *host) checkResettable(known serverapi.Standing) (own state.Identity, err error) {
	copying := h.cfg.Restore.Copy
	if datadir.Exists(h.dir.Restoring()) {
		if copying {
			return own, nil
		}
		return own, ErrInterrupted(h.dir)
	}
	if own, err = state.Load(h.dir); errors.Is(err, state.ErrNoIdentity) {
		return own, fmt.Errorf("data dir %s holds no cluster to reset; give the --data-dir of a server that was a voter", h.dir)
	} else if err != nil {
		return own, err
	}
	if !copying {
		fence, err := state.Fence(h.dir)
		if err = cmp.Or(err, checkNotFenced(fence), own.Check(h.cfg)); err != nil {
			return own, err
		}
	}
	// Left in a config file, the flag would otherwise reset at every restart.
	if own.Reset != 0 && own.Reset == known.ClusterID && (!copying || own.Copied) {
		return own, errors.New("this server has been reset and not started since; start it without --cluster-reset")
	}
	return own, release.Shelf{Dir: h.dir}.CheckOwn()
}

func (h *host) checkMember(ctx context.Context) error {
	switch {
	case !h.folder.HasLog():
		return errors.New("this server has no etcd member to reset from; reset on a server that was a voter")
	case h.folder.HasTombstone():
		return etcd.ErrWasRemoved
	}
	err := h.folder.Check(ctx)
	if errors.Is(err, etcd.ErrCorrupt) {
		return fmt.Errorf("this member's data is %w; reset on another voter", err)
	}
	return err
}
