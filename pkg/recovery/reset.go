package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/pki/token"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// reset turns this server's member into a cluster of one.
func (h *host) reset(ctx context.Context) error {
	remembered := recall(h.dir)
	own, err := h.checkResettable()
	if err != nil {
		return err
	}
	if _, err := h.folder.Unstage(remembered[0].Peers.ClusterID); err != nil {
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
	past := remembered.of(identity.Fingerprint(own.Secrets.Authorities)).history([]model.Roster{contents.Roster}, true)
	if past, err = h.checkAlone(ctx, own.Secrets.Authorities, past); err != nil {
		return err
	}
	if past, err = h.checkReset(ctx, own, past, db.revision); err != nil {
		return err
	}
	h.say("Kept this member's data, up to revision %d.", db.revision)
	if err := h.setAsideDamage(); err != nil {
		return err
	}
	return h.replaceCluster(own.Server, past, db)
}

// checkResettable returns the data dir's identity. A copy can do without one, as it makes its own.
func (h *host) checkResettable() (own identity.Stored, err error) {
	copying := h.cfg.Restore.Copy
	stored, _ := h.store.Read() // a reset writes the peers and epochs afresh, and the rest is checked below
	switch {
	case stored.Restoring && copying:
		return own, nil
	case stored.Restoring:
		return own, state.ErrInterrupted(h.dir)
	case !stored.Established:
		return own, fmt.Errorf("data dir %s holds no cluster to reset; give the --data-dir of a server that was a voter", h.dir)
	case stored.Node == "" || stored.Tokens.Passwords == nil:
		return identity.Read(h.dir) // it says which file is damaged
	}
	if own, err = identity.Load(h.dir, stored); err != nil {
		return own, err
	}
	if err := resetplan.CheckReset(stored, copying); err != nil {
		return own, err
	}
	if !copying {
		_, fenceErr := h.store.Fence()
		if err := cmp.Or(fenceErr, identity.CheckFlags(&own.Server, h.cfg)); err != nil {
			return own, err
		}
	}
	return own, release.Store{Dir: h.dir}.CheckOwn()
}

func (h *host) checkMember(ctx context.Context) error {
	switch {
	case !h.folder.HasLog():
		return errors.New("this server has no etcd member to reset from; reset on a server that was a voter")
	case h.folder.HasTombstone():
		return etcd.ErrWasRemoved
	}
	_, err := h.folder.Verify(ctx)
	if errors.Is(err, etcd.ErrCorrupt) {
		return fmt.Errorf("this member's data is %w; reset on another voter", err)
	}
	return err
}
