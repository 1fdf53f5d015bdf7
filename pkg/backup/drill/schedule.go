package drill

import (
	"context"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	// settle keeps a drill away from a start or an election.
	settle = 10 * time.Minute
	// retry is how soon a drill that did not pass, or did not end, is repeated.
	retry         = time.Hour
	checkInterval = time.Second
)

// A record is what etcd holds of one store's drills. A change that older servers would misread takes a new key.
type record struct {
	Cluster quorum.ID `json:"cluster"`
	Store   string    `json:"store"`
	// Began is when the last drill began, which is after Last.Time if it has not ended.
	Began time.Time `json:"began"`
	Last  api.Drill `json:"last,omitzero"`
}

// due returns when to drill next. started is when this server began to write the store, and snapshot the time of its newest.
func (r record) due(interval time.Duration, started, snapshot, now time.Time) time.Time {
	next := r.Began.Add(interval)
	switch ended := !r.Last.Time.Time.Before(r.Began.Truncate(time.Second)); {
	case r.Began.After(now): // by a clock that was wrong
		next = now
	case ended && r.Last.Result == api.DrillFailed && snapshot.After(r.Began) && !snapshot.After(now): // it may be the remedy
		next = now
	case !ended || r.Last.Result == api.DrillFailed || r.Last.Result == api.DrillSkipped:
		next = r.Began.Add(min(interval, retry))
	}
	if settled := started.Add(min(interval, settle)); next.Before(settled) {
		return settled
	}
	return next
}

// A Schedule drills one store.
type Schedule struct {
	Job
	Scheduler *backup.Scheduler
	Member    Contents
	Etcd      clientv3.KV
	// Turn is shared by a server's schedules, whose drills may not fit on its disk together.
	Turn *sync.Mutex
	// Last is set to the latest result.
	Last *watched.Value[api.Drill]
}

// Run drills until ctx ends.
func (s Schedule) Run(ctx context.Context) {
	defer s.Last.Set(api.Drill{})
	key := cluster.Record[record](cluster.Prefix + "drills/folder/" + s.Scheduler.Node)
	if s.S3 {
		key = cluster.Prefix + "drills/s3"
	}
	var r record
	var trouble logging.Once
	for started, read := time.Now(), false; s.Settings.DrillInterval > 0 && watched.Pause(ctx, checkInterval, nil); {
		status := s.Scheduler.Status.Get()
		if !read {
			stored, err := key.Get(ctx, s.Etcd)
			if r, read = stored.Value, err == nil; r.Cluster != s.Timeline.Cluster || r.Store != status.Store { // from before a restore, or other settings
				r = record{Cluster: s.Timeline.Cluster, Store: status.Store}
			}
			s.Last.Set(r.Last)
		}
		now := time.Now()
		// A store that cannot be written is reported already.
		if !read || status.Saved.Revision == 0 || status.DeltaError != "" || now.Before(r.due(s.Settings.DrillInterval, started, status.Full.Time, now)) {
			continue
		}
		if s.Turn.TryLock() {
			r = s.drill(ctx, key, r, &trouble)
			s.Turn.Unlock()
		}
	}
}

// drill runs one, and returns the record as it then stands.
func (s Schedule) drill(ctx context.Context, key cluster.Record[record], before record, trouble *logging.Once) record {
	r := before
	if r.Began = time.Now(); key.Put(ctx, s.Etcd, r) != nil { // without a quorum there is nothing to compare with
		return before
	}
	s.Revision = s.Scheduler.Status.Get().Saved.Revision
	live, unread := liveDigest(ctx, s.Member, s.Revision) // first, as etcd keeps a revision for only minutes
	result, message := judge(s.inChild(ctx), live, unread)
	if ctx.Err() != nil {
		return r
	}
	r.Last = api.Drill{Node: s.Scheduler.Node, Store: r.Store, Time: metav1.Now().Rfc3339Copy(), Result: result, Revision: s.Revision, Message: message}
	s.Last.Set(r.Last)
	log := logrus.Infof
	if result == api.DrillFailed || result == api.DrillSkipped {
		log = trouble.Warnf
	}
	log("Restore drill of %s: %s; %s", r.Store, result, message)
	_ = key.Put(ctx, s.Etcd, r) // if this is lost, a restart repeats the drill early
	return r
}
