package takeover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/kube/objects"
	"quorate.dev/quorate/pkg/pki/token"
	"quorate.dev/quorate/pkg/recovery"
	"quorate.dev/quorate/pkg/recovery/k3s"
	"quorate.dev/quorate/pkg/recovery/k3s/datastore"
)

const recordFormat = 1

// A record is the first file that a takeover writes into a data dir. No server starts there until quorate.json has followed.
type record struct {
	Format int `json:"format"`
	// Finished tells a data dir that has lost quorate.json from one that never had it.
	Finished bool `json:"finished,omitempty"`
	// Volumes is the folder that it fills with this host's, if any.
	Volumes string `json:"volumes,omitempty"`
	// Revision and Keys are those that a first server began with.
	Revision int64    `json:"revision,omitempty"`
	Keys     []string `json:"keys,omitempty"`
}

func isWritten(dir datadir.Dir) bool {
	return datadir.Exists(dir.Takeover()) && datadir.Exists(dir.Marker())
}

func readVersioned[T any](path string, format func(T) int) (T, error) {
	value, err := datadir.ReadJSON[T](path)
	if err == nil && format(value) != recordFormat {
		err = fmt.Errorf("%s has format %d, and this quorate reads format %d; use the release that wrote it", path, format(value), recordFormat)
	}
	return value, err
}

func readRecord(dir datadir.Dir) (record, error) {
	return readVersioned(dir.Takeover(), func(r record) int { return r.Format })
}

// discard deletes what an unfinished takeover has written. Nothing has ever run on it.
func discard(dir datadir.Dir) error {
	if isWritten(dir) || !datadir.Exists(dir.Takeover()) {
		return nil
	}
	r, err := readRecord(dir)
	if err == nil && !r.Finished && r.Volumes != "" {
		err = empty(r.Volumes, "")
	}
	if err != nil || r.Finished {
		return err
	}
	return empty(string(dir), dir.Takeover())
}

// writeDataDir leaves none behind if it fails.
func (p *plan) writeDataDir(ctx context.Context) (err error) {
	existed := datadir.Exists(string(p.dir))
	if err := cmp.Or(discard(p.dir), os.MkdirAll(string(p.dir), 0o700)); err != nil {
		return err
	}
	claim, err := datadir.Open(p.dir)
	if err != nil {
		return err
	}
	defer claim.Close()
	r := record{Format: recordFormat}
	if err = p.fill(ctx, &r); err == nil {
		failpoint.Reach("takeover-filled")
		err = claim.Create()
	}
	if r.Finished = true; err == nil {
		err = datadir.WriteJSON(p.dir.Takeover(), r)
	}
	if err != nil {
		if err = errors.Join(err, discard(p.dir)); !existed {
			_ = os.Remove(string(p.dir))
		}
	}
	return withRemedyForSpace(err, "make room, or choose another --data-dir")
}

func (p *plan) fill(ctx context.Context, r *record) error {
	volumes, err := p.volumes()
	if len(volumes) > 0 {
		// A rerun empties it.
		if r.Volumes = p.origin.VolumesTo; firstFile(r.Volumes) != "" {
			return fmt.Errorf("the volumes go to %s, which is not empty; move what is there away", r.Volumes)
		}
	}
	if err := cmp.Or(err, datadir.WriteJSON(p.dir.Takeover(), r)); err != nil {
		return err
	}
	if p.isFirst() {
		err = p.seed(r)
	} else if p.role == agentRole {
		err = p.keepPassword()
	}
	if err != nil {
		return err
	}
	failpoint.Reach("takeover-converted")
	if len(volumes) > 0 {
		p.say("Copying the volumes to %s", r.Volumes)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(r.Volumes), 0o755), copyAll(ctx, volumes), syncDisk(r.Volumes)); err != nil {
			return err
		}
	}
	if p.NoInstall {
		err = datadir.WriteFile(p.dir.Path(config.CarriedFile), p.settings.yaml(), 0o600)
	}
	return cmp.Or(err, copyAll(ctx, p.copies, "-L"), datadir.WriteJSON(p.dir.Takeover(), r), syncDisk(string(p.dir)))
}

// keepPassword lets the agent prove that the Node is its own. Without K3s's file it gets a new one, and is told if the name is taken.
func (p *plan) keepPassword() error {
	for _, path := range []string{p.k3sFile("agent", "node-password.txt"), filepath.Join(k3sNodeDir, "password")} {
		if text, err := limited.ReadFile(path, limited.MaxText); err == nil {
			return p.SetAgentPassword(p.dir, strings.TrimSpace(string(text)))
		}
	}
	return nil
}

func (p *plan) secrets() (s model.Secrets, err error) {
	authorities, err := p.authorities()
	if err != nil {
		return s, err
	}
	given, err := token.Parse(p.secret, token.Server)
	if err != nil {
		return s, err
	}
	passwords := map[model.Access]string{
		model.ServerToken: cmp.Or(p.survey.bootstrap.Password(token.Server), given.Password), model.MetricsToken: token.NewPassword(),
		model.AgentToken: p.survey.bootstrap.Password(token.Agent),
	}
	// In K3s the two are equal by default. The server token admits agents too.
	if agents := passwords[model.AgentToken]; agents == "" || agents == passwords[model.ServerToken] {
		passwords[model.AgentToken] = token.NewPassword()
	}
	return model.Secrets{Authorities: *authorities, Tokens: model.Tokens{Passwords: passwords, Generation: datadir.RandomHex(8)}}, nil
}

// seed gives the first server the cluster, and notes in r what that began with.
func (p *plan) seed(r *record) error {
	secrets, err := p.secrets()
	if err != nil {
		return err
	}
	server := state.Server{Node: p.cfg.Name, Settings: identity.NewSettings(p.cfg)}
	server.Settings.FromK3s = true
	oldest, _ := p.survey.minors()
	server.Minor = cmp.Or(oldest, ownMinor()-reach)
	return recovery.Seed(p.cfg, server, cluster.Sealed{Secrets: secrets, Settings: server.Settings}, p.store.Revision, func(db *offline.DB) error {
		convert := p.recoder(secrets)
		err := p.store.Each(func(key datastore.Key) error {
			value, err := convert(key)
			if value == nil {
				return err
			}
			var lease int64
			if key.Expires {
				lease = 1
			}
			r.Keys = append(r.Keys, key.Name)
			return db.Add(key.Name, value, lease)
		})
		for _, node := range p.survey.nodes {
			if hash := p.survey.passwords[node.Name]; hash != "" && !isServer(node) {
				err = errors.Join(err, registry.AgentRecord(node.Name).Create(db, registry.Agent{Digest: hash, Since: time.Now()}))
			}
		}
		err = errors.Join(err, k3s.OriginRecord.Create(db, p.origin))
		r.Revision = db.Revision()
		return err
	})
}

// recoder converts a key, and puts a Secret under quorate's own key, which the history and a later rotation can read.
func (p *plan) recoder(secrets model.Secrets) func(datastore.Key) ([]byte, error) {
	c, own := p.converter(), secrets.SecretsKeys()[0]
	box, untouched := secretbox.NewSecretboxTransformer([32]byte(own.Secret)), controlplane.New(p.cfg).HasOwnEncryption()
	return func(key datastore.Key) (value []byte, err error) {
		if untouched {
			return c.convert(key)
		}
		var readable bool
		if key.Value, readable = p.survey.encryption.Decrypt(key.Value); !readable {
			return nil, fmt.Errorf("%s is under none of K3s's keys; run this again", key.Name)
		}
		if value, err = c.convert(key); value == nil || !p.cfg.SecretsEncryption.Or(true) || !strings.HasPrefix(key.Name, secretsPrefix) {
			return value, err
		}
		sealed, err := box.TransformToStorage(context.Background(), value, nil)
		if err != nil {
			return nil, err
		}
		return objects.UnderKey(own.Name, sealed), nil
	}
}
