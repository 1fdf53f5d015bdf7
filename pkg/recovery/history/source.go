// Package history reads the history of Kubernetes objects out of a cluster's backups.
//
// It only reads the store, and its scratch files have no names, so that no crash can leave one behind.
package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/backup/hostbackups"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/operator"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube/objects"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
	"quorate.dev/quorate/pkg/recovery"
)

const (
	// askTimeout is how long this host's server has to name its revision, and saveTimeout to back it up.
	askTimeout  = 2 * time.Second
	saveTimeout = 5 * time.Second
)

// Options says which store to read.
type Options struct {
	Backups *hostbackups.Stores
	// From is a folder or an s3:// URL. The default is this host's folder.
	From string
	// Token opens encrypted Secrets, on a host that is not one of the cluster's servers.
	Token   token.Token
	Scratch string
	// Warn hears what makes a result less certain.
	Warn func(string)
}

// A Source is a store's history.
type Source struct {
	objects.Decoder
	history backup.History
	// live is the running cluster's revision when the source was opened, or zero if that is unknown.
	live int64
	warn func(string)
	// until is the last target that was read. A token that has since been rotated still opens that point.
	until config.Target
}

// Open lists a store. If this host's cluster writes that store, it has it save its latest changes first.
func Open(ctx context.Context, o Options) (*Source, error) {
	own := o.Backups.Writers[0].Timeline.Fingerprint
	q := backup.Request{Settings: o.Backups.Settings, Fingerprint: cmp.Or(identity.FingerprintOf(o.Token, o.Backups.Dir), own), Scratch: o.Scratch}
	q.Path = cmp.Or(o.From, o.Backups.Settings.Dir)
	if o.From != "" && !strings.Contains(o.From, "/") { // a restore would take a bare name for a snapshot's
		q.Path = "./" + o.From
	}
	history, err := backup.OpenHistory(ctx, q)
	if err != nil {
		return nil, err
	}
	s := &Source{history: history, warn: o.Warn}
	s.Keys = sync.OnceValues(func() ([]pki.SecretsKey, error) {
		if timeline, _ := history.End(); timeline.Fingerprint == own {
			if keys, err := pki.LoadAuthorities(o.Backups.Dir); err == nil {
				return keys.AllSecretsKeys(), nil
			}
		}
		return recovery.SecretsKeys(ctx, o.Backups.Dir, o.Token, func() (backup.Found, error) { return s.history.Find(ctx, s.until) })
	})
	return s, s.catchUp(ctx, o.Backups)
}

func (s *Source) catchUp(ctx context.Context, b *hostbackups.Stores) (err error) {
	client, err := operator.Open(b.Dir)
	if err != nil {
		return nil // no server has run here, so there is none to ask
	}
	defer client.API.Close()
	timeline, _ := s.history.End()
	s.live = liveRevision(ctx, client, timeline.Cluster)
	store := slices.IndexFunc(b.Writers, func(w backup.Writer) bool { return w.Store.URL("") == s.history.URL() })
	if s.live == 0 || store < 0 || b.Settings.Disabled || b.Settings.DeltaPeriod == 0 {
		return nil
	}
	if store > 0 { // the leader writes S3
		b.Announce(ctx)
	} else {
		quick, cancel := context.WithTimeout(ctx, askTimeout)
		defer cancel()
		_, _ = operator.CallLocal(quick, client, serverapi.RescanBackups, serverapi.None{}) // a store that stays behind is reported as such
	}
	deadline := time.Now().Add(saveTimeout)
	for pause := 20 * time.Millisecond; err == nil && !s.current() && time.Now().Before(deadline) && watched.Pause(ctx, pause, nil); pause += pause / 2 {
		s.history, err = s.history.Reread(ctx)
	}
	return cmp.Or(err, ctx.Err())
}

// liveRevision returns the revision that a quorum of a cluster has reached, or zero if this host's server cannot say.
func liveRevision(ctx context.Context, c *operator.Client, id quorum.ID) int64 {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	// etcd's client would wait for a server that is down.
	if _, err := operator.CallLocal(ctx, c, serverapi.Identify, serverapi.None{}); err != nil {
		return 0
	}
	client, err := etcd.Dial(c.Dir)
	if err != nil {
		return 0
	}
	defer func() { _ = client.Close() }()
	reply, err := client.Get(ctx, cluster.Prefix, clientv3.WithCountOnly())
	if err != nil || quorum.ID(reply.Header.ClusterId) != id {
		return 0
	}
	return reply.Header.Revision
}

// current reports whether the store has all that the cluster had acknowledged when the source was opened.
func (s *Source) current() bool {
	_, end := s.history.End()
	return s.live != 0 && end.Revision >= s.live
}

// pin returns the store's end for the zero target, and for a later time if nothing has happened since.
func (s *Source) pin(target config.Target) config.Target {
	_, end := s.history.End()
	if target == (config.Target{}) && !s.current() {
		s.warn(s.tail(end).String())
	}
	if target == (config.Target{}) || (s.current() && target.Time.After(end.Time) && !target.Time.After(time.Now())) {
		target = config.Target{Revision: end.Revision}
	}
	s.until = target
	return target
}

// tail is the gap that follows the last point that could be read.
func (s *Source) tail(end backup.Point) Gap {
	if _, last := s.history.End(); last.Revision > end.Revision {
		return Gap{From: end, Cause: "files are missing or damaged"}
	} else if s.live > end.Revision {
		return Gap{From: end, Cause: fmt.Sprintf("the cluster is at revision %d, and %s lacks the rest", s.live, s.history.URL())}
	}
	return Gap{From: end, Cause: "the backups end there"}
}

// Database rebuilds the whole database at a target.
func (s *Source) Database(ctx context.Context, target config.Target) (backup.Found, error) {
	found, err := s.history.Find(ctx, s.pin(target))
	s.report(found.Skipped, found.Suspects)
	return found, err
}

func (s *Source) report(damaged []error, suspects []string) {
	for _, err := range damaged {
		if !errors.Is(err, fs.ErrNotExist) {
			s.warn(err.Error())
		}
	}
	if len(suspects) > 0 {
		s.warn(recovery.SuspectWarning(suspects))
	}
}
