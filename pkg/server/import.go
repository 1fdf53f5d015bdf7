package server

import (
	"context"
	"errors"
	"fmt"
	"io"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/migrate"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// Import makes a data dir that of the first server of the cluster in a bundle.
func Import(ctx context.Context, cfg *config.Server, from string, out io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	say := func(format string, args ...any) { _, _ = fmt.Fprintf(out, format+"\n", args...) }
	s, claim, err := open(cfg)
	if err != nil {
		return err
	}
	defer claim.Close()
	bundle, err := s.readBundle(ctx, from)
	if err != nil {
		return err
	}
	defer bundle.Close()
	if !datadir.Exists(s.dir.Restoring()) {
		if known, _ := datadir.ReadJSON[serverapi.Standing](s.dir.Peers()); known.Origin == bundle.ID {
			say("Export %s has been restored into %s already.", bundle.ID, s.dir)
			return nil
		} else if datadir.Exists(s.dir.State()) || datadir.Exists(s.dir.Agent("state.json")) || (etcd.Folder{Dir: s.dir}).HasData() {
			return fmt.Errorf("data dir %s is in use by another server or an agent; give an empty --data-dir", s.dir)
		}
	}
	apply, err := bundle.Verify(ctx, migrators(s.dir, cfg, &etcdMigrator{destination: s, origin: bundle.ID}), say)
	if err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	say("Verified export %s", bundle.ID)
	if err := s.become(out, claim, apply); err != nil {
		return err
	}
	say("Start `quorate server` with the same settings, and join further servers to it. Agents follow by themselves.")
	return nil
}

func (s *server) readBundle(ctx context.Context, from string) (*migrate.Bundle, error) {
	if s.cfg.Disable.Etcd {
		return nil, errors.New("the first server needs an etcd member; remove --disable-etcd")
	}
	tok, err := token.Parse(s.cfg.Token, token.Server)
	if err != nil {
		return nil, fmt.Errorf("--token: %w", err)
	}
	holder, name, err := store.Split(from, 1, s.cfg.Backup.S3)
	if err != nil {
		return nil, err
	}
	file, err := holder.Open(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("cannot read the bundle: %w; check --from", err)
	}
	defer func() { _ = file.Close() }()
	bundle, err := migrate.ReadBundle(file, tok.Password, s.dir.DB())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", holder.URL(name), err)
	}
	return bundle, nil
}
