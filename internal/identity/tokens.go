package identity

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/internal/mirror"
	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

// syncRetry is how soon a rotation is looked at again if it could not be taken over.
const syncRetry = 5 * time.Second

// Tokens keeps a running server's tokens the same as those in etcd, and checks callers' passwords.
type Tokens struct {
	id    Stored
	store state.Store
	kv    clientv3.KV
	// available reports whether this server is registered and has a quorum in reach.
	available func() bool

	current watched.Value[serverapi.Tokens]
	// syncing is held while tokens are read from etcd or written there.
	syncing sync.Mutex
	// unwritten is set while the files are behind current, because a write has failed.
	unwritten atomic.Bool
}

// NewTokens starts from the tokens of an identity. available reports whether the server is registered and has a quorum in reach.
func NewTokens(id Stored, store state.Store, kv clientv3.KV, available func() bool) *Tokens {
	t := &Tokens{id: id, store: store, kv: kv, available: available}
	t.current.Set(id.Secrets.Tokens)
	return t
}

// Secrets returns the cluster's keys, with the tokens as this server last knew them.
func (t *Tokens) Secrets() serverapi.Secrets { return t.with(t.current.Get()) }

func (t *Tokens) with(tokens serverapi.Tokens) serverapi.Secrets {
	return serverapi.Secrets{Authorities: t.id.Secrets.Authorities, Tokens: tokens}
}

// Sync takes over the tokens that etcd holds, or in a new cluster puts the secrets there.
func (t *Tokens) Sync(ctx context.Context) error {
	t.syncing.Lock()
	defer t.syncing.Unlock()
	_, err := t.sync(ctx)
	return err
}

// sync returns the revision of the record whose tokens this server now has.
func (t *Tokens) sync(ctx context.Context) (revision int64, err error) {
	stored, err := cluster.BootstrapRecord.Get(ctx, t.kv)
	own := t.current.Get()
	if err != nil {
		return 0, err
	}
	if stored.Revision != 0 && stored.Value.Generation == own.Generation {
		if t.unwritten.Load() {
			err = t.take(own)
		}
		return stored.Revision, err
	}
	if stored.Revision != 0 {
		theirs, err := stored.Value.OpenTokens(t.id.Secrets.CAs[datadir.EtcdPeerCA].Key)
		if err != nil {
			return 0, fmt.Errorf("read the cluster's tokens: %w", err)
		}
		if own = MergeTokens(theirs, own); own.Generation == theirs.Generation {
			logrus.Info("A token has been rotated; updating the token files")
			return stored.Revision, t.take(theirs)
		}
		logrus.Warn("A restore has brought back tokens from before a rotation; putting the newer ones back in force")
	}
	if err := t.put(ctx, stored.Revision, own); err != nil {
		return 0, err
	}
	return t.sync(ctx)
}

// put replaces the record at a revision.
func (t *Tokens) put(ctx context.Context, revision int64, tokens serverapi.Tokens) error {
	sealed, err := cluster.Sealed{Secrets: t.with(tokens), Settings: t.id.Settings}.Seal()
	if err != nil {
		return err
	}
	if err := cluster.BootstrapRecord.Swap(ctx, t.kv, revision, sealed); err != nil {
		return err
	}
	return t.take(tokens)
}

func (t *Tokens) take(tokens serverapi.Tokens) error {
	t.current.Set(tokens)
	err := t.store.SetTokens(t.with(tokens))
	t.unwritten.Store(err != nil)
	return err
}

// Follow brings a rotation to the token files, until ctx ends. Admission does not wait for it.
func (t *Tokens) Follow(ctx context.Context, records *watched.Value[mirror.Copy]) {
	var trouble logging.Once
	for {
		now, changed := records.Watch()
		stored, ok := mirror.Get[cluster.Bootstrap](now, string(cluster.BootstrapRecord))
		if t.available() && (t.unwritten.Load() || (ok && stored.Generation != t.current.Get().Generation)) {
			if err := t.Sync(ctx); err != nil && ctx.Err() == nil {
				trouble.Warnf("Cannot check for rotated tokens: %v", err)
			}
		}
		if !watched.Pause(ctx, syncRetry, changed) {
			return
		}
	}
}

var errUnavailable = errors.New("it is still starting, or has no etcd quorum")

// fresh asks a quorum, so that a server that has missed a rotation admits nobody with the old token.
func (t *Tokens) fresh(ctx context.Context) (serverapi.Tokens, error) {
	if !t.available() {
		return serverapi.Tokens{}, errUnavailable
	}
	err := t.Sync(ctx)
	return t.current.Get(), err
}

// Verify returns nil if a password gives access.
func (t *Tokens) Verify(ctx context.Context, access serverapi.Access, password string) error {
	refuse := func(message string) error { return serverapi.Errorf(http.StatusUnauthorized, "%s", message) }
	if access == serverapi.MetricsToken { // metrics matter most when there is no quorum
		if t.current.Get().Is(access, password) {
			return nil
		}
		return refuse("the token is wrong; use the one in server/metrics-token in a server's data dir")
	}
	switch tokens, err := t.fresh(ctx); {
	case err != nil:
		return err
	case tokens.Is(access, password), tokens.Is(serverapi.ServerToken, password):
		return nil
	case tokens.Is(serverapi.AgentToken, password):
		return refuse("that is the agent token, which admits no server; use the one in server/token")
	case access == serverapi.AgentToken:
		return refuse("the token is wrong; copy it from server/agent-token in a server's data dir")
	}
	return refuse("the token is wrong; copy it from server/token in a server's data dir")
}

// Knows reports whether a password is or was one of the cluster's.
func (t *Tokens) Knows(ctx context.Context, p serverapi.Password) (bool, error) {
	tokens, err := t.fresh(ctx)
	return tokens.Knows(p.Access, p.Text), err
}

// Rotate replaces one token on all servers.
func (t *Tokens) Rotate(ctx context.Context, p serverapi.Password) error {
	if !t.available() {
		return errUnavailable
	}
	t.syncing.Lock()
	defer t.syncing.Unlock()
	revision, err := t.sync(ctx)
	if err != nil {
		return err
	}
	tokens := t.current.Get()
	if _, known := tokens.Passwords[p.Access]; !known || p.Text == "" {
		return serverapi.Errorf(http.StatusBadRequest, "name the server, agent or metrics token, and give a password")
	}
	if tokens.Is(p.Access, p.Text) { // a rerun
		return nil
	}
	for access := range tokens.Passwords {
		if tokens.Knows(access, p.Text) {
			return serverapi.Errorf(http.StatusBadRequest, "that password is or was one of this cluster's tokens; choose a new one")
		}
	}
	return t.put(ctx, revision, tokens.Rotated(p))
}
