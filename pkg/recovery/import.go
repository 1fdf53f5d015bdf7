package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/pki/token"
	"quorate.dev/quorate/pkg/recovery/migrate"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// Import makes a data dir that of the first server of the cluster in a bundle.
func Import(ctx context.Context, cfg *config.Server, from string, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	h, err := open(cfg, out, datadir.Open)
	if err != nil {
		return err
	}
	defer h.claim.Close()
	bundle, err := h.readBundle(ctx, from)
	if err != nil {
		return err
	}
	defer bundle.Close()
	stored, _ := h.store.Read() // a damaged state.json still counts as established
	switch judgeImport(stored, bundle.ID, datadir.Exists(h.dir.Agent("state.json")) || h.folder.HasData()) {
	case importedAlready:
		h.say("Export %s has been restored into %s already.", bundle.ID, h.dir)
		return nil
	case dirInUse:
		return fmt.Errorf("data dir %s is in use by another server or an agent; give another --data-dir", h.dir)
	}
	data := &etcdMigrator{destination: h, origin: bundle.ID}
	apply, err := bundle.Verify(ctx, migrators(h.dir, cfg, data), h.say)
	if err == nil {
		err = h.checkFirstImport(ctx, data)
	}
	if err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	h.say("Verified export %s", bundle.ID)
	if err := h.replaceIdentity(apply); err != nil {
		return err
	}
	h.say("Start `quorate server` with the same settings, and join further servers to it. Agents follow by themselves.")
	return nil
}

// importTimeout is short, as the API is down meanwhile and the source is often out of reach.
const importTimeout = time.Second

// checkFirstImport refuses a bundle that was aborted, or has been restored elsewhere. The fenced servers know where to look.
func (h *host) checkFirstImport(ctx context.Context, data *etcdMigrator) error {
	if err := identity.CheckClock(data.authorities, time.Now()); err != nil {
		return err
	}
	s, err := takeSurvey(ctx, data.authorities, appendNew(data.servers, h.cfg.JoinURL), importTimeout)
	if err != nil {
		return err
	}
	// A source that is out of reach may have gone on backing up to the same store. One that does not
	// answer is passed over, as the API is down meanwhile and a bundle is normally the latest state.
	ctx, cancel := context.WithTimeout(ctx, 3*importTimeout)
	defer cancel()
	source := identity.Stored{Server: data.server, Secrets: model.Secrets{Authorities: data.authorities}}
	s.Evidence = h.withStores(ctx, source, resetplan.Evidence{})
	return resetplan.CheckImport(data.origin, data.end, s)
}

func (h *host) readBundle(ctx context.Context, from string) (*migrate.Bundle, error) {
	if h.cfg.Disable.Etcd {
		return nil, errors.New("the first server needs an etcd member; remove --disable-etcd")
	}
	tok, err := token.Parse(h.cfg.Token, token.Server)
	if err != nil {
		return nil, fmt.Errorf("--token: %w", err)
	}
	holder, name, err := store.Split(from, 1, h.cfg.Backup.S3)
	if err != nil {
		return nil, err
	}
	file, err := holder.Open(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("cannot read the bundle: %w; check --from", err)
	}
	defer func() { _ = file.Close() }()
	bundle, err := migrate.ReadBundle(file, tok.Password, h.scratch())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", holder.URL(name), err)
	}
	return bundle, nil
}
