package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/component"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/controlplane"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/migrate"
	"quorate.dev/quorate/pkg/release"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// position is where a cluster's backups end. The destination's go on in the next timeline.
type position struct {
	Epoch uint64 `json:"epoch"`
}

// migrators lists all that moves with a control plane, in the order in which it
// is restored. The node passwords are keys in etcd, and move with it. cfg is nil on the source.
func migrators(dir datadir.Dir, cfg *config.Server, etcdState *etcdMigrator) []component.Migrator {
	return []component.Migrator{
		// The CAs, the service account key, the key that encrypts Secrets, and the tokens.
		component.Value("keys", func() (serverapi.Secrets, error) {
			id, err := loadIdentity(dir)
			if err != nil {
				return serverapi.Secrets{}, err
			}
			return id.secrets(), nil
		}, func(secrets serverapi.Secrets) error {
			if tok, _ := token.Parse(cfg.Token, token.Server); tok.CAHash != "" && tok.CAHash != token.HashCA(secrets.ServerCA()) {
				return errors.New("the CA hash in --token is not this cluster's")
			}
			return secrets.Validate()
		}, (&identity{dir: dir}).adopt),

		component.Value("settings", func() (serverapi.Settings, error) {
			own, err := datadir.ReadJSON[state](dir.State())
			return own.Settings, err
		}, func(settings serverapi.Settings) error {
			return checkSettings(settingsOf(cfg), settings)
		}, func(settings serverapi.Settings) error {
			return datadir.WriteJSON(dir.State(), state{Node: cfg.Name, Settings: settings})
		}),

		component.Folder("manifests", dir.Manifests()),

		component.Value("backup-position", func() (position, error) {
			known, err := datadir.ReadJSON[serverapi.Standing](dir.Peers())
			return position{known.Epoch}, err
		}, func(position) error { return nil }, func(p position) error {
			return datadir.WriteJSON(dir.Peers(), serverapi.Standing{Epoch: p.Epoch})
		}),

		etcdState,
	}
}

// etcdMigrator carries the final snapshot.
type etcdMigrator struct {
	source migrate.Source
	// destination and origin are for a restore.
	destination *server
	origin      string
}

func (*etcdMigrator) Name() string { return "etcd" }

func (m *etcdMigrator) Migrate(ctx context.Context, to io.Writer) error {
	return m.source.FinalSnapshot(ctx, to)
}

func (m *etcdMigrator) Restore(ctx context.Context, from *io.SectionReader) (func() error, error) {
	s := m.destination
	var files [2]*datadir.Scratch
	for i := range files {
		var err error
		if files[i], err = datadir.NewScratch(s.dir.DB()); err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, files[i].Close)
	}
	if _, err := io.Copy(files[0], from); err != nil {
		return nil, err
	}
	db, err := offline.Open(files[0].Path())
	if err != nil {
		return nil, err
	}
	defer db.Close()
	if err := cmp.Or(forgetServers(db), db.WriteTo(files[1].Path())); err != nil {
		return nil, err
	}
	return func() error {
		id, err := loadIdentity(s.dir)
		known, peersErr := datadir.ReadJSON[serverapi.Standing](s.dir.Peers())
		if err = cmp.Or(err, peersErr); err == nil {
			known.Origin = m.origin
			_, _, err = s.replaceMember(id, known, files[1].Path(), db.Revision())
		}
		return err
	}, nil
}

// forgetServers deletes the source's servers from a database, before anything has run on it.
func forgetServers(db *offline.DB) error {
	source, err := cluster.StandingIn(db)
	if err != nil {
		return err
	}
	const leases = "/registry/leases/kube-system/"
	named := []string{leases + controlplane.ControllerManager, leases + controlplane.Scheduler}
	for _, e := range source.Servers {
		named = append(named, "/registry/minions/"+e.Node, "/registry/leases/kube-node-lease/"+e.Node, leases+e.Member)
	}
	if err := release.Check(source.Reached(), release.Own()); err != nil {
		return fmt.Errorf("this binary cannot follow the source's: %w", err)
	}
	var gone []string
	err = db.Each(func(kv *mvccpb.KeyValue) error {
		key := string(kv.Key)
		if slices.Contains(named, key) || cluster.IsServerKey(key) || strings.HasPrefix(key, offline.EndpointsPrefix) || strings.HasPrefix(key, leases+"apiserver-") {
			gone = append(gone, key)
		}
		return nil
	})
	return cmp.Or(err, db.Delete(gone))
}

// Export fences a cluster and writes its bundle.
func Export(ctx context.Context, source migrate.Source, to migrate.Destination, newServers []string) (id string, err error) {
	if _, err := loadIdentity(source.Dir); err != nil {
		return "", err
	}
	return source.Export(ctx, to, newServers, migrators(source.Dir, nil, &etcdMigrator{source: source}))
}
