package encryption

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
)

// A Leader takes the cluster through the stages.
type Leader struct {
	*Server
	Etcd clientv3.KV
	// Roster reads the servers through a quorum.
	Roster  func(context.Context) (model.Roster, error)
	Secrets Secrets
	// Erase goes on with removing all that is older than a revision from every member's database.
	Erase func(ctx context.Context, revision int64) (done bool, err error)
}

// Run works until ctx ends. It asks etcd nothing while the watched records show nothing to do.
func (l Leader) Run(ctx context.Context) {
	defer l.stuck.Set("")
	var pass Pass
	loop := run.Loop{Name: "encrypt the Secrets yet", Every: time.Second, Wake: l.Records.Changed}
	loop.Run(ctx, func(ctx context.Context) error {
		r, known := l.record()
		s := sortServers(l.Known().Current())
		working := (r.Stage == Rewriting || r.Stage == Erasing) && s.allEncrypt()
		if !working {
			pass = Pass{}
		}
		if !known || (!working && r.next(s) == r) {
			return nil
		}
		err := l.step(ctx, &pass)
		if err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrConflict) {
			l.stuck.Set(err.Error())
		} else {
			l.stuck.Set("")
		}
		return err
	})
}

// step reads the record and the servers afresh, and goes on with one stage.
func (l Leader) step(ctx context.Context, pass *Pass) error {
	stored, err := Key.Get(ctx, l.Etcd)
	if err != nil {
		return err
	}
	list, err := l.Roster(ctx)
	if err != nil || len(list.Current()) == 0 { // just after a reset, no server has registered
		return err
	}
	r, s := stored.Value.Or(l.Settings), sortServers(list.Current())
	next := r.next(s)
	if next == r && s.allEncrypt() {
		if next, err = l.work(ctx, r, pass); err != nil {
			return err
		}
	}
	if next == r {
		return nil
	}
	if err := Key.Swap(ctx, l.Etcd, stored.Revision, next); err != nil {
		return err
	}
	logrus.Infof("Encryption of Secrets: %s", next.Stage)
	failpoint.Reach("encryption-advanced")
	return nil
}

// work returns the next stage once that of r has been completed, and until then r.
func (l Leader) work(ctx context.Context, r Record, pass *Pass) (_ Record, err error) {
	var done bool
	var next Record
	switch r.Stage {
	case Rewriting:
		done, err = l.Secrets.Rewrite(ctx, pass, func(key string) bool { return key == Plain })
		next.Stage = Erasing
	case Erasing:
		done, err = l.Erase(ctx, r.Revision)
		next.Stage = Done
	}
	if !done || err != nil {
		return r, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	now, err := l.Etcd.Get(ctx, string(Key), clientv3.WithCountOnly())
	if err != nil {
		return r, err
	}
	next.Revision = now.Header.Revision + 1 // writing the record reaches it
	return next, nil
}
