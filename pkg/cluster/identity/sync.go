package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/pki/token"
)

// syncRetry is how soon a rotation is looked at again if it could not be taken over.
const syncRetry = 5 * time.Second

// A SecretsSync keeps a running server's tokens and keys the same as those in etcd, and checks callers' passwords.
// New tokens apply at once. New keys are stored, and used from the next start.
type SecretsSync struct {
	// id is what the server has started with, and running the digest of those keys.
	id      Stored
	running string
	dir     datadir.Dir
	kv      clientv3.KV
	// available reports whether this server is registered and has a quorum in reach.
	available func() bool

	current watched.Value[model.Secrets]
	// syncing is held while secrets are read from etcd or written there.
	syncing sync.Mutex
	// unwritten is set while the files are behind current, because a write has failed.
	unwritten atomic.Bool
	// unopened is the revision of the record, while none of this server's keys opens it.
	unopened atomic.Int64
}

// NewSecretsSync starts from the secrets of an identity. available reports whether the server is registered and has a quorum in reach.
func NewSecretsSync(id Stored, dir datadir.Dir, kv clientv3.KV, available func() bool) *SecretsSync {
	s := &SecretsSync{id: id, running: keyring.Digest(id.Secrets.Authorities), dir: dir, kv: kv, available: available}
	s.current.Set(id.Secrets)
	return s
}

// Secrets returns the cluster's keys and tokens, as this server last knew them.
func (s *SecretsSync) Secrets() model.Secrets { return s.current.Get() }

// Digests identifies the keys that the server runs with, and those that its next start would use.
func (s *SecretsSync) Digests() (running, stored string) {
	if secrets := s.Secrets(); !s.unwritten.Load() {
		stored = keyring.Digest(secrets.Authorities)
	}
	return s.running, stored
}

// LeftOut reports whether the CAs have been rotated without this server.
func (s *SecretsSync) LeftOut() bool { return s.unopened.Load() != 0 }

// Learn is Sync for a caller that only needs this server to know the secrets in etcd, even if it cannot store them.
func (s *SecretsSync) Learn(ctx context.Context) bool {
	return s.Sync(ctx) == nil || s.unwritten.Load()
}

// KeyIsOutdated reports whether the other servers may be unable to read Secrets under the key that this one has started with.
func (s *SecretsSync) KeyIsOutdated() bool {
	secrets := s.Secrets()
	return s.LeftOut() || len(keyring.Except(s.id.Secrets.SecretsKeys()[:1], secrets.SecretsKeys())) > 0
}

// Sync takes over the secrets that etcd holds, or in a new cluster puts them there.
func (s *SecretsSync) Sync(ctx context.Context) error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	_, err := s.sync(ctx)
	return err
}

// sync returns the revision of the record whose secrets this server now has.
func (s *SecretsSync) sync(ctx context.Context) (revision int64, err error) {
	stored, err := cluster.BootstrapRecord.Get(ctx, s.kv)
	own := s.Secrets()
	if err != nil {
		return 0, err
	}
	if stored.Revision != 0 && stored.Value.Holds(own) {
		if s.unopened.Store(0); s.unwritten.Load() {
			err = s.take(own)
		}
		return stored.Revision, err
	}
	if stored.Revision != 0 {
		theirs, err := s.open(stored)
		if err != nil {
			return 0, err
		}
		if err := s.keepAbandonedToken(own, theirs); err != nil {
			return 0, err
		}
		before := own
		if own = Follow(theirs, own, time.Now()); stored.Value.Holds(own) {
			if theirs.Tokens.Generation != before.Tokens.Generation {
				logrus.Info("A token has been rotated; updating the token files")
			}
			return stored.Revision, s.take(theirs)
		}
		logrus.Warn("A restore has brought back secrets from before a rotation; putting the newer ones back in force")
	}
	if err := s.put(ctx, stored.Revision, own); err != nil {
		return 0, err
	}
	return s.sync(ctx)
}

// keepAbandonedToken saves the token of a CA rotation that a restore has undone. Nothing else opens the backups from that time.
func (s *SecretsSync) keepAbandonedToken(own, theirs model.Secrets) error {
	if slices.Contains(theirs.SealKeys(), own.SealKeys()[0]) {
		return nil
	}
	path := fmt.Sprint(s.dir.Token(), "-abandoned-", own.Ring.Serial)
	logrus.Warnf("A restore has brought back the CAs and tokens from before a rotation, and this server goes back to them. "+
		"If they had leaked, rotate them again. The token for the backups made meanwhile is in %s", path)
	return datadir.WriteFile(path, []byte(own.Tokens.Passwords[model.ServerToken]+"\n"), 0o600)
}

// open unseals the record. It remembers a failure, as each key that is tried costs a tenth of a second.
func (s *SecretsSync) open(stored cluster.Stored[cluster.Bootstrap]) (model.Secrets, error) {
	if s.unopened.Load() == stored.Revision {
		return model.Secrets{}, ErrLeftOut
	}
	own := s.Secrets()
	sealKeys := own.SealKeys()
	if key, ok := keyring.OpenEnvelope(s.dir, stored.Value.Envelope); ok {
		sealKeys = append([]string{key}, sealKeys...)
	}
	sealed, err := cluster.Contents{Bootstrap: stored.Value}.OpenWithSealKeys(sealKeys)
	if errors.Is(err, cluster.ErrWrongToken) {
		s.unopened.Store(stored.Revision)
		return model.Secrets{}, ErrLeftOut
	} else if err != nil {
		return model.Secrets{}, fmt.Errorf("read the cluster's secrets: %w", err)
	}
	s.unopened.Store(0)
	return sealed.Secrets, nil
}

// put replaces the record at a revision.
func (s *SecretsSync) put(ctx context.Context, revision int64, secrets model.Secrets) error {
	sealed, err := cluster.Sealed{Secrets: secrets, Settings: s.id.Settings}.Seal()
	if err != nil {
		return err
	}
	if err := cluster.BootstrapRecord.Swap(ctx, s.kv, revision, sealed); err != nil {
		return err
	}
	return s.take(secrets)
}

func (s *SecretsSync) take(secrets model.Secrets) (err error) {
	store := state.Open(s.dir)
	s.unwritten.Store(true)
	if s.current.Set(secrets); secrets.Ring.Serial != s.id.Secrets.Ring.Serial || datadir.Exists(s.dir.Keyring()) {
		err = store.SetKeys(secrets.Authorities)
	}
	if err == nil { // the token files pin the CA that this server presents
		err = store.SetTokens(model.Secrets{Authorities: s.id.Secrets.Authorities, Tokens: secrets.Tokens})
	}
	s.unwritten.Store(err != nil)
	return err
}

// Follow brings rotations to the data dir, until ctx ends. Admission does not wait for it.
func (s *SecretsSync) Follow(ctx context.Context, records *watched.Value[mirror.Copy]) {
	loop := run.Loop{Name: "check for rotated tokens and keys", Every: syncRetry, Wake: records.Changed}
	loop.Run(ctx, func(ctx context.Context) error {
		stored, ok := cluster.BootstrapRecord.Cached(records.Get())
		if s.available() && (s.unwritten.Load() || (ok && !stored.Holds(s.Secrets()))) {
			return s.Sync(ctx)
		}
		return nil
	})
}

var errUnavailable = errors.New("it is still starting, or has no etcd quorum")

// Fresh asks a quorum, so that a server that has missed a rotation admits nobody with the old token.
func (s *SecretsSync) Fresh(ctx context.Context) (model.Secrets, error) {
	if !s.available() {
		return model.Secrets{}, errUnavailable
	}
	err := s.Sync(ctx)
	return s.Secrets(), err
}

// Change replaces the secrets on all servers, in one write. It fails with cluster.ErrConflict if another server was first.
func (s *SecretsSync) Change(ctx context.Context, change func(model.Secrets) (model.Secrets, error)) error {
	if !s.available() {
		return errUnavailable
	}
	s.syncing.Lock()
	defer s.syncing.Unlock()
	revision, err := s.sync(ctx)
	if err != nil {
		return err
	}
	old := s.Secrets()
	next, err := change(old)
	if err != nil || (next.Ring.Serial == old.Ring.Serial && next.Tokens.Generation == old.Tokens.Generation) {
		return err
	}
	return s.put(ctx, revision, next)
}

// AllRotated returns tokens with every password replaced by a random one.
func AllRotated(tokens model.Tokens) model.Tokens {
	for access := range tokens.Passwords {
		tokens = tokens.Rotated(model.Password{Access: access, Text: token.NewPassword()})
	}
	return tokens
}
