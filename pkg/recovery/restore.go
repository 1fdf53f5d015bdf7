package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"time"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/term"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/encryption"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/pki/token"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// restore makes a point of the backups a cluster of one on this host. Until all
// has been checked, only files without a name are written.
func (h *host) restore(ctx context.Context) error {
	remembered := recall(h.dir)
	own := h.soundIdentity(remembered[0].Contents)
	// If the fence's file is damaged, the other servers say whether there is one.
	if err := resetplan.CheckRestore(remembered[0].Contents, h.request(), own != nil && h.folder.HasLog(), h.cfg.Restore.Copy); err != nil {
		return err
	}
	found, src, err := h.find(ctx, own, remembered)
	if err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	defer found.Close()
	if err := h.checkSource(&src); err != nil {
		return err
	}
	// A data dir that is sound and of the same cluster keeps its files. Any other is given new ones.
	keeps := own != nil && reflect.DeepEqual(own.Secrets.Authorities, src.newest.Authorities) && !h.cfg.Restore.Copy
	if keeps {
		if err := identity.CheckFlags(&own.Server, h.cfg); err != nil {
			return err
		}
	}
	past, err := h.approve(ctx, found, src, remembered.of(src.fingerprint()))
	if err != nil {
		return err
	}

	if own != nil && !h.cfg.Restore.Copy {
		if err := h.closePairing(ctx, *own, remembered[0].Peers.ClusterID); err != nil {
			if h.restoresLatest(found) && !h.cfg.Restore.AcceptLoss {
				return past.CheckLoss(resetplan.Reach{}, resetplan.Evidence{Unread: []error{err}})
			}
			h.say("Warning: %v. Make sure that it stays off until this server runs.", err)
		}
	}
	h.say("Restored %d keys, as of %s.", found.Keys, found.Point)
	db := database{found.Path(), found.Revision}
	if src.encryption.Stage == encryption.Off && src.sealed.Settings.SecretsEncryption {
		file, revision, err := rewrite(db.path, h.scratch(), encryption.Begin)
		if err != nil {
			return err
		}
		defer file.Close()
		db = database{file.Path(), revision}
	}
	secrets := src.newest
	// Servers go by the keys that etcd holds, so newer ones have to be there before the first starts.
	if secrets.Ring.Serial != src.sealed.Secrets.Ring.Serial && !h.cfg.Restore.Copy {
		file, revision, err := h.withSecrets(db, cluster.Sealed{Secrets: secrets, Settings: src.sealed.Settings}, func(*offline.DB) error { return nil })
		if err != nil {
			return err
		}
		defer file.Close()
		db = database{file.Path(), revision}
	}
	next := state.Server{Node: h.cfg.Name, Settings: src.sealed.Settings}
	switch {
	case h.cfg.Restore.Copy:
		src.sealed.Secrets.Tokens = secrets.Tokens
		err = h.makeCopy(src.sealed, db)
	case keeps:
		next.Copied = own.Copied
		if err = cmp.Or(h.setAsideDamage(), h.store.SetTokens(secrets)); err == nil {
			err = h.replaceCluster(next, past, db)
		}
	default:
		err = h.replaceIdentity(func() error {
			if err := h.saveSecrets(secrets); err != nil {
				return err
			}
			failpoint.Reach("restore-keys")
			return h.replaceCluster(next, past, db)
		})
	}
	if err != nil {
		return err
	}
	return h.finishRestore()
}

// soundIdentity returns the data dir's identity, or nil if any of it is missing or damaged.
func (h *host) soundIdentity(stored state.Contents) *identity.Stored {
	own, err := identity.Load(h.dir, stored)
	if err != nil || own.Node == "" || own.Secrets.Tokens.Passwords == nil || h.dir.CheckFormat() != nil || stored.Restoring {
		return nil
	}
	return &own
}

// request stands for the flags of this restore.
func (h *host) request() string {
	r := h.cfg.Restore
	return token.Digest(fmt.Sprintf("%q %q %t", r.Path, r.ToText, r.Copy))
}

func (h *host) find(ctx context.Context, own *identity.Stored, remembered memories) (found backup.Found, src source, err error) {
	var given token.Token
	if h.cfg.Token != "" {
		if given, err = token.Parse(h.cfg.Token, token.Server); err != nil {
			return found, src, err
		}
	}
	if remembered.keys(given).empty() {
		return found, src, errors.New("a restore on a new host needs the cluster's token; give --token or --token-file, from server/token of one of its servers")
	}
	stores := h.cfg.Backup
	if own != nil && !h.cfg.Restore.Copy {
		stores = own.Stores(stores)
	}
	bar := term.NewBar(os.Stderr, "Restoring")
	found, err = backup.Find(ctx, backup.Request{
		Restore: h.cfg.Restore, Settings: stores, Scratch: h.scratch(), Progress: bar.Set,
		Fingerprint: cmp.Or(identity.FingerprintOf(given, h.dir), remembered.fingerprint()),
	})
	if bar.Close(); err != nil {
		return found, src, err
	}
	defer found.CloseOn(&err)
	src, err = openSource(ctx, found, given, remembered)
	return found, src, err
}

func (h *host) checkSource(src *source) error {
	if err := release.Check(src.sealed.Reached, release.Own()); err != nil && release.Older(version.Quorate, src.sealed.Reached.Quorate) {
		return fmt.Errorf("this binary is too old for the backup: %w", err)
	}
	return h.checkSettings(&src.sealed.Settings)
}

// checkSettings refuses flags that contradict a cluster's settings, and takes over the one that may change if it is given.
func (h *host) checkSettings(settings *config.Shared) error {
	settings.SecretsEncryption = h.cfg.SecretsEncryption.Or(settings.SecretsEncryption)
	return identity.CheckSettings(h.cfg, *settings)
}

// approve makes sure that no live cluster is in the way, shows the plan, and on a terminal has it confirmed.
func (h *host) approve(ctx context.Context, found backup.Found, src source, remembered memories) (past resetplan.History, err error) {
	stored := []model.Roster{src.Roster, {Epoch: found.LastEpoch(src.fingerprint())}}
	if src.later != nil {
		stored = append([]model.Roster{src.later.Roster}, stored...)
	}
	check := func() (resetplan.History, error) {
		if h.cfg.Restore.Copy {
			return resetplan.History{}, nil
		}
		past := remembered.history(stored, false)
		past.RotatedSince = src.rotatedLater
		past, err := h.checkAlone(ctx, src.newest.Authorities, past)
		if err != nil {
			return past, err
		}
		return h.checkRestore(ctx, found, src, past)
	}
	if past, err = check(); err != nil {
		return past, err
	}
	p := plan{
		request: h.cfg.Restore, point: found.Point, skipped: found.Skipped, suspects: found.Suspects, source: src,
		replacesData: h.folder.HasData(), remembersTokens: remembered.hasTokens(),
	}
	if err := p.refusal(); err != nil {
		return past, err
	}
	for _, line := range p.describe(time.Now()) {
		h.say("%s", line)
	}
	if h.terminal == nil {
		return past, nil
	}
	if err := h.confirm(ctx); err != nil {
		return past, err
	}
	return check() // servers may have started while the operator read
}

func (h *host) finishRestore() error {
	// The versions that the former data needed go with it.
	if err := os.RemoveAll(h.dir.Versions()); err != nil {
		return err
	}
	return h.store.Restored(h.request())
}
