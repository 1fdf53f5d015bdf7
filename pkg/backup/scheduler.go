package backup

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/sirupsen/logrus"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/pace"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/base/watched"
)

const (
	// segmentLimit is the size at which changes are saved before their period is up.
	segmentLimit = 8 << 20
	// lastSave is how long a Scheduler that is stopping may take over what it has left.
	lastSave      = 3 * time.Second
	slowSave      = 2 * time.Second
	retryInterval = time.Second
	maxRetry      = time.Minute
)

// A Source is a member's history.
type Source interface {
	// Watch delivers every change from a revision on, in whole revisions, and no
	// faster than they are taken. The channel closes if they have been compacted away.
	Watch(from int64) (changes <-chan []*mvccpb.Event, stop func())
	// Revision returns the latest.
	Revision() int64
	// Snapshot streams an image.
	Snapshot(ctx context.Context) (io.ReadCloser, error)
}

// Status is how far a store has come.
type Status struct {
	Store string `json:"store"`
	// Full is the newest snapshot, and Saved the latest point that can be restored.
	Full  Point `json:"full,omitzero"`
	Saved Point `json:"saved,omitzero"`
	// Checked is when the store was last known to be up to date.
	Checked time.Time `json:"checked,omitzero"`
	// DeltaError and SnapshotError say why the last try failed, if it did.
	DeltaError    string `json:"deltaError,omitempty"`
	SnapshotError string `json:"snapshotError,omitempty"`
	// PruneError says why old files could not be deleted or merged. The backups themselves are sound.
	PruneError string `json:"pruneError,omitempty"`
	// Shortened is when backups were last given up to leave etcd room, for as long as that matters.
	Shortened time.Time `json:"shortened,omitzero"`
	// Readable are the files that may hold Secrets in the clear.
	Readable Readable `json:"-"`
}

// A Scheduler keeps one store up to date with a member.
type Scheduler struct {
	Writer
	Source Source
	Clock  *Clock
	Status watched.Value[Status]
	// ReadableBefore is the revision since which the member has held no Secret in the clear, if it ever did. Call Rescan after a change.
	ReadableBefore atomic.Int64

	started  time.Time
	updating sync.Mutex
	// rescan and reread ask the two loops to look at the store again.
	rescan, reread watched.Trigger
	// surveying keeps the loops from each beginning the chain.
	surveying sync.Mutex
	// copying is held while copies of the database are made, and cutting while backups are given up.
	copying, cutting sync.Mutex
	shortened        watched.Value[shortening]
}

// NewScheduler returns a Scheduler that has yet to Run.
func NewScheduler(w Writer, source Source, clock *Clock) *Scheduler {
	w.Store = store.Paced(w.Store)
	k := &Scheduler{Writer: w, Source: source, Clock: clock, started: time.Now(), rescan: watched.NewTrigger(), reread: watched.NewTrigger()}
	k.Status.Set(Status{Store: w.Store.URL(""), Checked: time.Now()})
	return k
}

// Rescan has the Scheduler look at its store again, after someone else has changed it.
func (k *Scheduler) Rescan() {
	k.rescan.Fire()
	k.reread.Fire()
}

func (k *Scheduler) update(change func(*Status)) {
	k.updating.Lock()
	defer k.updating.Unlock()
	status := k.Status.Get()
	change(&status)
	k.Status.Set(status)
}

// Run keeps the store until ctx ends, and then saves the changes that it has left.
func (k *Scheduler) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { k.persist(ctx, k.keepSnapshots, func(s *Status) *string { return &s.SnapshotError }) })
	if k.settings.DeltaPeriod > 0 {
		loops.Go(func() { k.persist(ctx, k.keepDeltas, func(s *Status) *string { return &s.DeltaError }) })
	}
	if _, local := k.Store.(store.Folder); local && k.DataDir != "" {
		loops.Go(func() { k.keepRoom(ctx) })
	}
}

// persist runs a loop again whenever it ends, and keeps its failure on show.
func (k *Scheduler) persist(ctx context.Context, loop func(context.Context) error, failure func(*Status) *string) {
	var trouble logging.Once
	for pause := retryInterval; ctx.Err() == nil; {
		began := time.Now()
		if err := loop(ctx); err != nil && ctx.Err() == nil {
			trouble.Warnf("Cannot back up to %s, retrying: %v", k.Store.URL(""), err)
			k.update(func(s *Status) { *failure(s) = err.Error() })
			// A try that fails late has cost etcd a whole snapshot.
			pause = min(max(retryInterval, 10*time.Since(began)), maxRetry, 2*pause)
			watched.Pause(ctx, pause, nil)
		}
	}
}

// survey reads the chain, and begins it with a snapshot if it has none, none that is beyond doubt, or none with encrypted Secrets.
func (k *Scheduler) survey(ctx context.Context, gapAfter int64) (Chain, error) {
	k.surveying.Lock()
	defer k.surveying.Unlock()
	for taken := false; ; taken = true {
		catalog, err := ReadCatalog(ctx, k.Store)
		if err != nil {
			return Chain{}, err
		}
		chain := catalog.Chain(k.Timeline)
		before := k.ReadableBefore.Load()
		sound := taken || (!chain.endsSuspect() && chain.newest().Revision >= before)
		if spans := chain.Spans(); len(spans) > 0 && spans[len(spans)-1].To.Revision > gapAfter && sound {
			k.update(func(s *Status) {
				s.Full, s.Saved, s.Readable = chain.newest().Point, spans[len(spans)-1].To, catalog.Readable(k.Timeline.Fingerprint, before)
			})
			return chain, nil
		}
		if gapAfter > 0 {
			logrus.Warnf("The backups in %s end at revision %d, and etcd no longer has the next; they go on from a new snapshot, after a gap", k.Store.URL(""), gapAfter)
		}
		if err := k.take(ctx, Base, 0); err != nil {
			return Chain{}, err
		}
		gapAfter = 0
	}
}

func (k *Scheduler) capture(ctx context.Context) (Image, error) {
	if err := k.roomForSnapshot(ctx); err != nil {
		return Image{}, err
	}
	if err := reserve.CheckCopies(k.DataDir, k.Scratch, 1); err != nil {
		return Image{}, err
	}
	return Capture(ctx, k.Scratch, func(ctx context.Context) (io.ReadCloser, error) {
		stream, err := k.Source.Snapshot(ctx)
		if err != nil {
			return nil, err
		}
		return pace.Reader(ctx, stream), nil
	})
}

func (k *Scheduler) take(ctx context.Context, kind Kind, round int64) error {
	k.copying.Lock()
	defer k.copying.Unlock()
	defer reserve.Borrow(k.DataDir)()
	image, err := k.capture(ctx)
	if err != nil {
		return err
	}
	defer image.Close()
	s, err := k.Save(ctx, image, k.settings.Name, kind, round)
	if err == nil {
		logrus.Infof("Saved snapshot %s, at revision %d", k.Store.URL(s.Name), s.Revision)
	}
	return err
}

// keepSnapshots waits for the next round or tidying, and does it.
func (k *Scheduler) keepSnapshots(ctx context.Context) error {
	schedule, err := cron.ParseStandard(k.settings.Schedule)
	if err != nil {
		return err
	}
	for tidied := time.Now(); ctx.Err() == nil; {
		chain, err := k.survey(ctx, 0)
		if err != nil {
			return err
		}
		if _, full := chain.oldestKept(k.Retention); full && chain.newest().Time.After(k.shortened.Get().Time) {
			k.endShortening() // all the rounds that retention keeps are there again
		}
		round := chain.nextRound(schedule, k.started, time.Now())
		if round.After(time.Now()) {
			k.update(func(s *Status) { s.SnapshotError = "" })
		}
		wake, interval := round, k.settings.ReconcileInterval
		if interval > 0 && tidied.Add(interval).Before(wake) {
			wake = tidied.Add(interval)
		}
		watched.Pause(ctx, time.Until(wake), k.rescan)
		switch now := time.Now(); {
		case ctx.Err() != nil:
		case !now.Before(round):
			if err = k.take(ctx, Scheduled, round.Unix()); err == nil {
				k.update(func(s *Status) { s.SnapshotError = "" })
				if expired, failure := k.Prune(ctx); len(expired) > 0 || failure != nil {
					k.tidied(ctx, failure)
				}
			}
		case interval > 0 && now.Sub(tidied) >= interval:
			tidied = now
			k.copying.Lock()
			endLoan := reserve.Borrow(k.DataDir)
			_, failure := k.Compact(ctx, false, k.capture)
			endLoan()
			k.copying.Unlock()
			k.tidied(ctx, failure)
			k.reread.Fire()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tidied notes how pruning or compacting went. Neither is needed for a restore, so a failure is not the backup's.
func (k *Scheduler) tidied(ctx context.Context, err error) {
	var text string
	if ctx.Err() != nil {
		return
	} else if errors.Is(err, errMayNotDelete) {
		// It is on purpose as often as not, so it is said once.
		if text = errMayNotDelete.Error(); k.Status.Get().PruneError != text {
			logrus.Warnf("Old backups stay in %s: %s", k.Store.URL(""), text)
		}
	} else if err != nil {
		text = err.Error()
		logrus.Warnf("Cannot prune or compact the backups in %s: %s", k.Store.URL(""), text)
	}
	k.update(func(s *Status) { s.PruneError = text })
}

// nextRound returns when the next scheduled snapshot is due. Of the rounds that
// were missed, in an outage or a change of leader, the last is made up for.
func (c Chain) nextRound(schedule cron.Schedule, started, now time.Time) time.Time {
	// A time in the future is that of a clock that was wrong.
	last := c.Snapshots[0].Time
	if last.After(now) {
		last = started
	}
	for _, s := range c.Snapshots {
		if round := time.Unix(s.Round, 0); s.Kind == Scheduled && round.After(last) && !round.After(now) {
			last = round
		}
	}
	round := schedule.Next(last.Local())
	for next := schedule.Next(round); next.After(round) && !next.After(now); next = schedule.Next(round) {
		round = next
	}
	return round
}

// Interval returns the time from one scheduled round to the next.
func (k *Scheduler) Interval(after time.Time) time.Duration {
	schedule, err := cron.ParseStandard(k.settings.Schedule)
	if err != nil {
		return 0
	}
	next := schedule.Next(after.Local())
	return schedule.Next(next).Sub(next)
}
