package recovery

import (
	"context"
	"errors"
	"fmt"
	"io"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
	"quorate.dev/quorate/pkg/recovery/migrate"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// position is where a cluster's backups end. The destination's go on in the next timeline.
type position struct {
	Epoch uint64 `json:"epoch"`
}

// migrators lists all that moves with a control plane, in the order in which it
// is restored. The node passwords are keys in etcd, and move with it. cfg is nil on the source.
func migrators(dir datadir.Dir, cfg *config.Server, etcdState *etcdMigrator) []migrate.Migrator {
	return []migrate.Migrator{
		// The CAs, the service account key, the key that encrypts Secrets, and the tokens.
		migrate.Value("keys", func() (model.Secrets, error) {
			id, err := identity.Read(dir)
			return id.Secrets, err
		}, func(secrets model.Secrets) error {
			if tok, _ := token.Parse(cfg.Token, token.Server); !secrets.Matches(tok) {
				return errors.New("the CA hash in --token is not this cluster's")
			}
			etcdState.authorities = secrets.Authorities
			return secrets.Validate()
		}, func(secrets model.Secrets) error { return etcdState.destination.saveSecrets(secrets) }),

		migrate.Value("settings", func() (config.Shared, error) {
			own, err := identity.Read(dir)
			return own.Settings, err
		}, func(settings config.Shared) error {
			etcdState.server = state.Server{Node: cfg.Name, Settings: settings}
			return identity.CheckSettings(cfg, settings)
		}, func(config.Shared) error { return nil }),

		migrate.Folder("manifests", dir.Manifests()),
		migrate.Optional{Migrator: migrate.Folder("static", dir.Static()), Empty: !datadir.Exists(dir.Static())},

		migrate.Value("backup-position", func() (position, error) {
			known, err := state.Open(dir).Peers()
			return position{known.Epoch}, err
		}, func(p position) error {
			etcdState.end.Epoch = p.Epoch
			return nil
		}, func(position) error { return nil }),

		etcdState,
	}
}

// etcdMigrator carries the final snapshot.
type etcdMigrator struct {
	source migrate.Source
	// destination and origin are for a restore.
	destination *host
	origin      string
	// authorities and servers are the source's, once the bundle has been verified.
	authorities pki.Authorities
	servers     []string
	// server, and the epoch in end, come from the parts before this one. They are written with the new member.
	server state.Server
	end    resetplan.Reach
}

func (*etcdMigrator) Name() string { return "etcd" }

func (m *etcdMigrator) Migrate(ctx context.Context, to io.Writer) error {
	return m.source.FinalSnapshot(ctx, to)
}

func (m *etcdMigrator) Restore(ctx context.Context, from *io.SectionReader) (func() error, error) {
	h := m.destination
	snapshot, err := datadir.NewScratch(h.scratch())
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	if _, err := io.Copy(snapshot, from); err != nil {
		return nil, err
	}
	file, revision, err := rewrite(snapshot.Path(), h.scratch(), func(db *offline.DB) error {
		source, err := cluster.RosterIn(db)
		if err != nil {
			return err
		}
		if err := release.Check(source.Reached(), release.Own()); err != nil {
			return fmt.Errorf("this binary cannot follow the source's: %w", err)
		}
		m.servers, m.end.Cluster, m.end.Revision = source.URLs(""), source.ClusterID, db.Revision()
		return forgetHosts(db, func(string) bool { return false })
	})
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, file.Close)
	return func() error {
		past := resetplan.History{Last: model.Roster{Epoch: m.end.Epoch, Origin: m.origin}, URLs: m.servers}.GoOn(m.end)
		_, _, err := h.replaceMember(m.server, past, database{file.Path(), revision})
		return err
	}, nil
}

// Export fences a cluster and writes its bundle.
func Export(ctx context.Context, source migrate.Source, to migrate.Destination, newServers []string) (id string, err error) {
	own, err := identity.Read(source.Dir)
	if err != nil {
		return "", err
	}
	if fence, _ := state.Open(source.Dir).Fence(); !own.Secrets.Ring.Resting() && !fence.Export.Fenced {
		return "", errors.New("the cluster's keys are being rotated, which restarts its servers; run this once `quorate status` no longer shows that")
	}
	return source.Export(ctx, to, newServers, migrators(source.Dir, nil, &etcdMigrator{source: source}))
}
