package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"time"

	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/failpoint"
	"quorate.dev/quorate/pkg/progress"
	"quorate.dev/quorate/pkg/release"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
	"quorate.dev/quorate/pkg/version"
)

// restore makes a point of the backups a cluster of one on this host. Until all
// has been checked, only files without a name are written.
func (h *host) restore(ctx context.Context) error {
	own, remembered := h.soundIdentity(), recall(h.dir)
	if err := h.checkRestorable(own); err != nil {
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
	keeps := own != nil && reflect.DeepEqual(own.Secrets.Authorities, src.sealed.Secrets.Authorities) && !h.cfg.Restore.Copy
	if keeps {
		if err := own.Check(h.cfg); err != nil {
			return err
		}
	}
	past, err := h.approve(ctx, found, src, remembered.of(src.fingerprint()))
	if err != nil {
		return err
	}

	h.say("Restored %d keys, as of %s.", found.Keys, found.Point)
	db := database{found.Path(), found.Revision}
	secrets := serverapi.Secrets{Authorities: src.sealed.Secrets.Authorities, Tokens: src.tokens}
	next := state.Server{Node: h.cfg.Name, Settings: src.sealed.Settings}
	switch {
	case h.cfg.Restore.Copy:
		src.sealed.Secrets = secrets
		err = h.makeCopy(src.sealed, db)
	case keeps:
		next.Copied = own.Copied
		if err = cmp.Or(h.setAsideDamage(), state.SaveTokens(h.dir, secrets)); err == nil {
			err = h.replaceCluster(&next, past, db)
		}
	default:
		err = h.replaceIdentity(func() error {
			if err := state.SaveSecrets(h.dir, secrets); err != nil {
				return err
			}
			failpoint.Reach("restore-keys")
			return h.replaceCluster(&next, past, db)
		})
	}
	if err != nil {
		return err
	}
	return h.finishRestore()
}

// soundIdentity returns the data dir's identity, or nil if any of it is missing or damaged.
func (h *host) soundIdentity() *state.Identity {
	own, err := state.Load(h.dir)
	if err != nil || own.Node == "" || h.dir.CheckFormat() != nil || datadir.Exists(h.dir.Restoring()) {
		return nil
	}
	return &own
}

// request stands for the flags of this restore.
func (h *host) request() string {
	r := h.cfg.Restore
	return token.Digest(fmt.Sprintf("%q %q %t", r.Path, r.ToText, r.Copy))
}

func (h *host) checkRestorable(own *state.Identity) error {
	// Left in a config file, the flags would otherwise restore at every restart.
	if own != nil && own.Restored == h.request() && h.folder.HasLog() {
		return errors.New("this server has been restored with these flags and not started since; start it without the --cluster-reset flags, also in config.yaml")
	}
	if h.cfg.Restore.Copy {
		return nil
	}
	fence, _ := state.Fence(h.dir) // if it is damaged, the other servers say
	return checkNotFenced(fence)
}

func (h *host) find(ctx context.Context, own *state.Identity, remembered memories) (found backup.Found, src source, err error) {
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
	bar := progress.New(os.Stderr, "Restoring")
	found, err = backup.Find(ctx, backup.Request{
		Restore: h.cfg.Restore, Settings: stores, Scratch: h.scratch(), Progress: bar.Set,
		Lineage: cmp.Or(backup.Lineage(given.CAHash), remembered.fingerprint()),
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

// checkSettings refuses flags that contradict a cluster's settings, and takes over the one that may change.
func (h *host) checkSettings(settings *serverapi.Settings) error {
	settings.SecretsEncryption = h.cfg.SecretsEncryption
	return state.CheckSettings(state.SettingsOf(h.cfg), *settings)
}

// approve makes sure that no live cluster is in the way, shows the plan, and on a terminal has it confirmed.
func (h *host) approve(ctx context.Context, found backup.Found, src source, remembered memories) (past history, err error) {
	stored := []serverapi.Standing{src.Standing, {Epoch: found.LastEpoch(src.fingerprint())}}
	if src.later != nil {
		stored = append([]serverapi.Standing{src.later.Standing}, stored...)
	}
	check := func() (history, error) {
		if h.cfg.Restore.Copy {
			return history{}, nil
		}
		return h.checkAlone(ctx, src.sealed.Secrets.Authorities, newHistory(remembered, stored, false))
	}
	if past, err = check(); err != nil {
		return past, err
	}
	p := plan{
		request: h.cfg.Restore, point: found.Point, skipped: found.Skipped, source: src,
		replacesData: h.folder.HasData(), remembersTokens: remembered.hasTokens(),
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

// finishRestore arms the guard against a repeat. It comes last, so that a restore that was interrupted can be run again.
func (h *host) finishRestore() error {
	// The versions that the former data needed go with it.
	if err := os.RemoveAll(h.dir.Versions()); err != nil {
		return err
	}
	own, err := state.Load(h.dir)
	if err != nil {
		return err
	}
	own.Restored = h.request()
	return own.Server.Save(h.dir)
}
