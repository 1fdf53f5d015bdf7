// Package snapshots decides which backups a server keeps, and shows how far they are.
//
// A voter or a standby keeps its folder, and the leader S3 as well. The leader renews the two
// snapshot Leases, from S3 if there is one and else from its folder.
package snapshots

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/backup/drill"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/kube"
)

// Cluster is what a server knows of its cluster.
type Cluster interface {
	Known() model.Roster
	// Current reports whether a member of that etcd cluster may serve.
	Current(quorum.ID) bool
}

// Values configures a Controller.
type Values struct {
	// Member is this server's while one runs, and Etcd reaches any voter.
	Member      *watched.Value[*etcd.Member]
	Etcd        *clientv3.Client
	Cluster     Cluster
	Kube        *kube.Clients
	Settings    config.Backup
	Dir         datadir.Dir
	Node        string
	Fingerprint string
	// APIReady reports whether a Kubernetes API server is in reach.
	APIReady func() bool
	// ReadableBefore returns the revision before which backups may hold Secrets in the clear, or zero.
	ReadableBefore func() int64
	// IsStandby reports whether the server waits for a member. Probed returns the last revision that a voter has shown, or zero without a quorum.
	IsStandby func() bool
	Probed    func() int64
}

// Controller is the snapshot controller.
type Controller struct {
	Values
	clock backup.Clock
	// schedulers holds that of the folder and that of S3, each while it runs.
	schedulers [2]watched.Value[*backup.Scheduler]
	// drills holds the latest of each, while its scheduler runs.
	drills   [2]watched.Value[api.Drill]
	drilling sync.Mutex
	// keptUntil holds when each last stopped, in Unix milliseconds.
	keptUntil [2]atomic.Int64
	// idle is the last listing of the folder while it has no scheduler.
	idle atomic.Pointer[idleFolder]
}

// New returns a controller that has yet to Run.
func New(v Values) *Controller { return &Controller{Values: v} }

// Run keeps the backups until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	if c.Settings.S3.Warning != "" {
		logrus.Warn(c.Settings.S3.Warning)
	}
	if c.Settings.Disabled {
		return
	}
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { c.keep(ctx, 0, c.folderSource) })
	if c.Settings.S3.Enabled {
		loops.Go(func() { c.keep(ctx, 1, c.s3Source) })
	}
	for watched.Pause(ctx, watched.Beat(backup.ClockInterval), nil) {
		if m := c.Member.Get(); c.votes(m) && m.CaughtUp() {
			c.clock.Tell(m.Revision(), time.Now())
		} else if revision := c.Probed(); c.IsStandby() && revision > 0 {
			c.clock.Tell(revision, time.Now())
		}
		c.followEncryption()
	}
}

func (c *Controller) votes(m *etcd.Member) bool {
	if m == nil || !m.IsReady() || watched.Closed(m.Stopped()) || !c.Cluster.Current(m.ClusterID()) || c.Cluster.Known().ClusterID == 0 {
		return false
	}
	self, listed := m.Listed().ByID(m.ID())
	return listed && !self.Learner
}

// folderSource and s3Source return nil while this server does not keep that store.
func (c *Controller) folderSource() (source, <-chan struct{}) {
	m, changed := c.Member.Watch()
	if id := c.Cluster.Known().ClusterID; c.IsStandby() && c.Cluster.Current(id) {
		return remote{streamed{c.Etcd}, c, id}, changed
	} else if c.votes(m) {
		return own{m, streamed{c.Etcd}}, changed
	}
	return nil, changed
}

func (c *Controller) s3Source() (source, <-chan struct{}) {
	m, changed := c.Member.Watch()
	if c.votes(m) && m.Leads() {
		return own{m, streamed{c.Etcd}}, changed
	}
	return nil, changed
}

// keep runs the Scheduler of one store whenever it has a source.
func (c *Controller) keep(ctx context.Context, store int, sources run.Source[source]) {
	run.While(ctx, sources, func(ctx context.Context, from source) {
		run.Loop{Name: "back up", Every: time.Second}.Run(ctx, func(ctx context.Context) error {
			writers, err := c.writers()
			if len(writers) <= store || (err != nil && store > 0) {
				return err
			}
			scheduler := backup.NewScheduler(writers[store], from, &c.clock)
			c.schedulers[store].Set(scheduler)
			defer c.schedulers[store].Set(nil)
			var drills sync.WaitGroup
			defer drills.Wait()
			schedule := drill.Schedule{Scheduler: scheduler, Member: from, Etcd: c.Etcd, Turn: &c.drilling, Last: &c.drills[store]}
			schedule.Job = drill.Job{Dir: c.Dir, Settings: c.Settings, Timeline: scheduler.Timeline, S3: store > 0}
			drills.Go(func() { schedule.Run(ctx) })
			scheduler.Run(ctx)
			c.keptUntil[store].Store(time.Now().UnixMilli())
			return nil
		})
	})
}

func (c *Controller) writers() ([]backup.Writer, error) {
	known := c.Cluster.Known()
	timeline := backup.Timeline{Fingerprint: c.Fingerprint, Epoch: known.Epoch, Cluster: known.ClusterID}
	writers, err := backup.Writers(c.Settings, timeline, c.Node, c.Dir.DB())
	for i := range writers {
		writers[i].DataDir = c.Dir
	}
	return writers, err
}

// Save takes a snapshot now, into every store, whether backups are on or not.
func (c *Controller) Save(ctx context.Context, name string) error {
	writers, err := c.writers()
	if err != nil {
		return err
	}
	if err := reserve.CheckCopies(c.Dir, c.Dir.DB(), 1); err != nil {
		return err
	}
	image, err := backup.Capture(ctx, c.Dir.DB(), streamed{c.Etcd}.Snapshot)
	if err != nil {
		return err
	}
	defer image.Close()
	defer c.Rescan()
	for _, w := range writers {
		if _, err := w.Save(ctx, image, name, backup.OnDemand, 0); err != nil {
			return err
		}
	}
	return nil
}

// MarkSuspect marks, in every store, what this server has backed up since a corrupt member was last found sound.
// That member is at a revision now.
func (c *Controller) MarkSuspect(ctx context.Context, revision int64, since time.Time) error {
	writers, err := c.writers()
	until := backup.Point{Revision: revision, Time: time.Now()}
	for i, w := range writers {
		ownFolder := i == 0 && !c.Settings.Disabled
		wroteDeltas := ownFolder || c.schedulers[i].Get() != nil || c.keptUntil[i].Load() > since.UnixMilli()
		err = errors.Join(err, w.MarkSuspect(ctx, since, until, wroteDeltas))
	}
	return err
}

// Rescan has the stores looked at again, after a command has changed them.
func (c *Controller) Rescan() {
	c.idle.Store(nil)
	for i := range c.schedulers {
		if k := c.schedulers[i].Get(); k != nil {
			k.Rescan()
		}
	}
}

// primary is the store that speaks for the cluster, on the leader.
func (c *Controller) primary() int {
	if c.Settings.S3.Enabled {
		return 1
	}
	return 0
}

// Backups says how this server's stores stand.
func (c *Controller) Backups() health.Backups {
	leads := c.Member.Get().Leads()
	all := health.Backups{Off: leads && c.Settings.Disabled, Readable: c.readable()}
	for i := range c.schedulers {
		if k := c.schedulers[i].Get(); k != nil {
			status := k.Status.Get()
			all.Stores = append(all.Stores, health.Store{
				Node: c.Node, URL: status.Store, Primary: leads && i == c.primary(), Failure: c.failure(status, time.Now()),
				Revision: status.Saved.Revision, Time: status.Saved.Time, FullRevision: status.Full.Revision, FullTime: status.Full.Time,
				PruneFailure: status.PruneError, Shortened: status.Shortened, Drill: c.drills[i].Get(),
			})
		}
	}
	return all
}

// stallSlack is how much longer than two periods a store may take before it counts as stuck.
const stallSlack = 30 * time.Second

func (c *Controller) failure(s backup.Status, now time.Time) string {
	period := c.Settings.DeltaPeriod
	if failure := cmp.Or(s.DeltaError, s.SnapshotError); failure != "" || period == 0 || now.Sub(s.Checked) < 2*period+stallSlack {
		return failure
	}
	return "nothing has been saved since " + s.Checked.UTC().Format(time.RFC3339)
}
