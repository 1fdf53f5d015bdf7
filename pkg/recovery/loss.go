package recovery

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/recovery/reach"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// checkReset refuses a reset from a log that ends at a revision, if a store or a server goes further.
func (h *host) checkReset(ctx context.Context, own identity.Stored, past resetplan.History, revision int64) (resetplan.History, error) {
	known, err := h.store.Peers()
	if err != nil || known.ClusterID == 0 {
		known = past.Last
	}
	kept := resetplan.Reach{Epoch: known.Epoch, Cluster: known.ClusterID, Revision: revision}
	if kept.Term, kept.Index, err = h.folder.LogEnd(); err != nil {
		return past, err
	}
	evidence := h.withStores(ctx, own, past.Heard)
	// Last, as a reset that is refused must leave the other server able to go on alone.
	if h.cfg.Restore.AcceptLoss || past.CheckLoss(kept, evidence) == nil {
		if err := h.closePairing(ctx, own, known.ClusterID); err != nil {
			evidence.Unread = append(evidence.Unread, err)
		}
	}
	return h.checkLoss(past, kept, evidence)
}

// restoresLatest is false for a time, a revision or one snapshot, which are the operator's own choice of what to drop.
func (h *host) restoresLatest(found backup.Found) bool {
	return h.cfg.Restore.To == (config.Target{}) && path.Base(h.cfg.Restore.Path) != found.Plan.Base.Name
}

// checkRestore refuses a restore of the latest state out of a store, if this data dir, another store or a server goes further.
func (h *host) checkRestore(ctx context.Context, found backup.Found, src source, past resetplan.History) (resetplan.History, error) {
	request, base := h.cfg.Restore, found.Plan.Base
	kept := resetplan.Reach{Store: request.Path, Epoch: base.Timeline.Epoch, Cluster: base.Timeline.Cluster, Revision: found.Revision}
	if !h.restoresLatest(found) {
		return past.GoOn(kept), nil
	}
	own := identity.Stored{Server: state.Server{Settings: src.sealed.Settings}, Secrets: src.newest}
	evidence := h.withStores(ctx, own, past.Heard)
	log, hasLog, err := h.ownReach(ctx, src.fingerprint())
	if hasLog {
		evidence.Reaches = append(evidence.Reaches, log)
	}
	if path.Base(request.Path) == base.Timeline.String() { // chosen over the later ones
		evidence = evidence.Within(kept.Cluster)
	}
	// After a crash the log goes further than the database. Replaying it takes time and room, so that comes last.
	if hasLog && log.Cluster == kept.Cluster && !request.AcceptLoss && past.CheckLoss(kept, evidence) == nil {
		log.Revision, err = h.replayLog(ctx)
		evidence.Reaches = append(evidence.Reaches, log)
	}
	if err != nil {
		evidence.Unread = append(evidence.Unread, fmt.Errorf("this server's log cannot be read (%w)", err))
	}
	return h.checkLoss(past, kept, evidence)
}

func (h *host) checkLoss(past resetplan.History, kept resetplan.Reach, evidence resetplan.Evidence) (resetplan.History, error) {
	err := past.CheckLoss(kept, evidence)
	if !h.cfg.Restore.AcceptLoss {
		return past.GoOn(kept), err
	}
	if loss, ok := errors.AsType[*resetplan.Loss](err); ok {
		h.say("Accepting the loss: %s.", loss.Cause())
	}
	for _, unread := range evidence.Unread {
		h.say("Accepting the risk: %v.", unread)
	}
	return past.GoOn(kept).Beyond(evidence), nil
}

// withStores adds the stores that the flags name, and those that the server last ran with.
func (h *host) withStores(ctx context.Context, own identity.Stored, e resetplan.Evidence) resetplan.Evidence {
	e = resetplan.Evidence{Reaches: slices.Clone(e.Reaches), Unread: slices.Clone(e.Unread)}
	fingerprint := identity.Fingerprint(own.Secrets.Authorities)
	// The flags may mend what the recorded settings can no longer read, and the other way round.
	read, failed := map[string]bool{}, map[string]error{}
	var order []string
	for _, settings := range append([]config.Backup{own.Stores(h.cfg.Backup)}, h.recordedStores(fingerprint)...) {
		writers, err := backup.Writers(settings, backup.Timeline{}, "", "")
		if err != nil {
			e.Unread = append(e.Unread, fmt.Errorf("a backup store cannot be opened (%w)", err))
			continue
		}
		for _, w := range writers {
			location := reach.Location(w.Store)
			if read[location] {
				continue
			}
			ends, err := reach.OfStore(ctx, w.Store, fingerprint)
			e.Reaches, read[location] = append(e.Reaches, ends...), err == nil
			if err != nil && failed[location] == nil {
				failed[location], order = err, append(order, location)
			}
		}
	}
	for _, location := range order {
		if !read[location] {
			e.Unread = append(e.Unread, fmt.Errorf("the backup store %s cannot be read (%w)", location, failed[location]))
		}
	}
	return e
}

// recordedStores returns the settings that the data dir last backed a cluster up with, if it still has them.
func (h *host) recordedStores(fingerprint string) []config.Backup {
	for _, files := range state.Identities(h.dir) {
		var settings config.Backup
		data, _ := files.Read(h.dir.BackupSettings())
		if identity.FingerprintIn(h.dir, files) == fingerprint && json.Unmarshal(data, &settings) == nil {
			return []config.Backup{settings}
		}
	}
	return nil
}

// ownReach returns how far this data dir's database goes. It reports false unless its member is sound, and has run in the cluster.
func (h *host) ownReach(ctx context.Context, fingerprint string) (r resetplan.Reach, ok bool, err error) {
	own := recall(h.dir)[0]
	if own.fingerprint != fingerprint || own.Restoring || (own.Reset != 0 && own.Reset == own.Peers.ClusterID) || !h.folder.HasLog() {
		return r, false, nil
	}
	if _, err := h.folder.Verify(ctx); errors.Is(err, etcd.ErrCorrupt) {
		return r, false, nil
	} else if err != nil {
		return r, false, err
	}
	if r, ok, err = reach.OfLog(h.folder, own.Peers, nil); !ok {
		return r, false, err
	}
	r.Revision, err = offline.Revision(filepath.Join(h.dir.Etcd(), "member", "snap", "db"))
	return r, err == nil, err
}

// replayLog returns the revision at the end of this data dir's log, or zero if no reset could start from that.
func (h *host) replayLog(ctx context.Context) (int64, error) {
	scratch, remove, err := h.folder.Scratch()
	if err != nil {
		return 0, err
	}
	defer remove()
	_, revision, err := h.folder.Salvage(ctx, scratch)
	if errors.Is(err, etcd.ErrIsLearner) || errors.Is(err, etcd.ErrWasRemoved) {
		return 0, nil
	}
	return revision, err
}
