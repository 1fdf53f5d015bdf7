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
	k := &SecretsSync{id: id, running: keyring.Digest(id.Secrets.Authorities), dir: dir, kv: kv, available: available}
	k.current.Set(id.Secrets)
	return k
}

// Secrets returns the cluster's keys and tokens, as this server last knew them.
func (k *SecretsSync) Secrets() model.Secrets { return k.current.Get() }

// Digests identifies the keys that the server runs with, and those that its next start would use.
func (k *SecretsSync) Digests() (running, stored string) {
	if secrets := k.Secrets(); !k.unwritten.Load() {
		stored = keyring.Digest(secrets.Authorities)
	}
	return k.running, stored
}

// LeftOut reports whether the CAs have been rotated without this server.
func (k *SecretsSync) LeftOut() bool { return k.unopened.Load() != 0 }

// Learn is Sync for a caller that only needs this server to know the secrets in etcd, even if it cannot store them.
func (k *SecretsSync) Learn(ctx context.Context) bool {
	return k.Sync(ctx) == nil || k.unwritten.Load()
}

// KeyIsOutdated reports whether the other servers may be unable to read Secrets under the key that this one has started with.
func (k *SecretsSync) KeyIsOutdated() bool {
	secrets := k.Secrets()
	return k.LeftOut() || len(keyring.Except(k.id.Secrets.SecretsKeys()[:1], secrets.SecretsKeys())) > 0
}

// Sync takes over the secrets that etcd holds, or in a new cluster puts them there.
func (k *SecretsSync) Sync(ctx context.Context) error {
	k.syncing.Lock()
	defer k.syncing.Unlock()
	_, err := k.sync(ctx)
	return err
}

// sync returns the revision of the record whose secrets this server now has.
func (k *SecretsSync) sync(ctx context.Context) (revision int64, err error) {
	stored, err := cluster.BootstrapRecord.Get(ctx, k.kv)
	own := k.Secrets()
	if err != nil {
		return 0, err
	}
	if stored.Revision != 0 && stored.Value.Holds(own) {
		if k.unopened.Store(0); k.unwritten.Load() {
			err = k.take(own)
		}
		return stored.Revision, err
	}
	if stored.Revision != 0 {
		theirs, err := k.open(stored)
		if err != nil {
			return 0, err
		}
		if err := k.keepAbandonedToken(own, theirs); err != nil {
			return 0, err
		}
		before := own
		if own = Follow(theirs, own, time.Now()); stored.Value.Holds(own) {
			if theirs.Tokens.Generation != before.Tokens.Generation {
				logrus.Info("A token has been rotated; updating the token files")
			}
			return stored.Revision, k.take(theirs)
		}
		logrus.Warn("A restore has brought back secrets from before a rotation; putting the newer ones back in force")
	}
	if err := k.put(ctx, stored.Revision, own); err != nil {
		return 0, err
	}
	return k.sync(ctx)
}

// keepAbandonedToken saves the token of a CA rotation that a restore has undone. Nothing else opens the backups from that time.
func (k *SecretsSync) keepAbandonedToken(own, theirs model.Secrets) error {
	if slices.Contains(theirs.SealKeys(), own.SealKeys()[0]) {
		return nil
	}
	path := fmt.Sprint(k.dir.Token(), "-abandoned-", own.Ring.Serial)
	logrus.Warnf("A restore has brought back the CAs and tokens from before a rotation, and this server goes back to them. "+
		"If they had leaked, rotate them again. The token for the backups made meanwhile is in %s", path)
	return datadir.WriteFile(path, []byte(own.Tokens.Passwords[model.ServerToken]+"\n"), 0o600)
}

// open unseals the record. It remembers a failure, as each key that is tried costs a tenth of a second.
func (k *SecretsSync) open(stored cluster.Stored[cluster.Bootstrap]) (model.Secrets, error) {
	if k.unopened.Load() == stored.Revision {
		return model.Secrets{}, ErrLeftOut
	}
	own := k.Secrets()
	sealKeys := own.SealKeys()
	if key, ok := keyring.OpenEnvelope(k.dir, stored.Value.Envelope); ok {
		sealKeys = append([]string{key}, sealKeys...)
	}
	sealed, err := cluster.Contents{Bootstrap: stored.Value}.OpenWithSealKeys(sealKeys)
	if errors.Is(err, cluster.ErrWrongToken) {
		k.unopened.Store(stored.Revision)
		return model.Secrets{}, ErrLeftOut
	} else if err != nil {
		return model.Secrets{}, fmt.Errorf("read the cluster's secrets: %w", err)
	}
	k.unopened.Store(0)
	return sealed.Secrets, nil
}

// put replaces the record at a revision.
func (k *SecretsSync) put(ctx context.Context, revision int64, secrets model.Secrets) error {
	sealed, err := cluster.Sealed{Secrets: secrets, Settings: k.id.Settings}.Seal()
	if err != nil {
		return err
	}
	if err := cluster.BootstrapRecord.Swap(ctx, k.kv, revision, sealed); err != nil {
		return err
	}
	return k.take(secrets)
}

func (k *SecretsSync) take(secrets model.Secrets) (err error) {
	store := state.Open(k.dir)
	k.unwritten.Store(true)
	if k.current.Set(secrets); secrets.Ring.Serial != k.id.Secrets.Ring.Serial || datadir.Exists(k.dir.Keyring()) {
		err = store.SetKeys(secrets.Authorities)
	}
	if err == nil { // the token files pin the CA that this server presents
		err = store.SetTokens(model.Secrets{Authorities: k.id.Secrets.Authorities, Tokens: secrets.Tokens})
	}
	k.unwritten.Store(err != nil)
	return err
}

// Follow brings rotations to the data dir, until ctx ends. Admission does not wait for it.
func (k *SecretsSync) Follow(ctx context.Context, records *watched.Value[mirror.Copy]) {
	loop := run.Loop{Name: "check for rotated tokens and keys", Every: syncRetry, Wake: records.Changed}
	loop.Run(ctx, func(ctx context.Context) error {
		stored, ok := cluster.BootstrapRecord.Cached(records.Get())
		if k.available() && (k.unwritten.Load() || (ok && !stored.Holds(k.Secrets()))) {
			return k.Sync(ctx)
		}
		return nil
	})
}

var errUnavailable = errors.New("it is still starting, or has no etcd quorum")

// Fresh asks a quorum, so that a server that has missed a rotation admits nobody with the old token.
func (k *SecretsSync) Fresh(ctx context.Context) (model.Secrets, error) {
	if !k.available() {
		return model.Secrets{}, errUnavailable
	}
	err := k.Sync(ctx)
	return k.Secrets(), err
}

// Change replaces the secrets on all servers, in one write. It fails with cluster.ErrConflict if another server was first.
func (k *SecretsSync) Change(ctx context.Context, change func(model.Secrets) (model.Secrets, error)) error {
	if !k.available() {
		return errUnavailable
	}
	k.syncing.Lock()
	defer k.syncing.Unlock()
	revision, err := k.sync(ctx)
	if err != nil {
		return err
	}
	old := k.Secrets()
	next, err := change(old)
	if err != nil || (next.Ring.Serial == old.Ring.Serial && next.Tokens.Generation == old.Tokens.Generation) {
		return err
	}
	return k.put(ctx, revision, next)
}

// AllRotated returns tokens with every password replaced by a random one.
func AllRotated(tokens model.Tokens) model.Tokens {
	for access := range tokens.Passwords {
		tokens = tokens.Rotated(model.Password{Access: access, Text: token.NewPassword()})
	}
	return tokens
}
