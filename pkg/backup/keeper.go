package backup

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/sirupsen/logrus"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/watched"
)

const (
	// segmentLimit is the size at which changes are saved before their period is up.
	segmentLimit = 8 << 20
	// lastSave is how long a Keeper that is stopping may take over what it has left.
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
}

// A Keeper keeps one store up to date with a member.
type Keeper struct {
	Writer
	Source Source
	Clock  *Clock
	Status watched.Value[Status]

	started  time.Time
	updating sync.Mutex
	// rescan and reread ask the two loops to look at the store again.
	rescan, reread watched.Bell
	// surveying keeps the loops from each beginning the chain.
	surveying sync.Mutex
}

// NewKeeper returns a Keeper that has yet to Run.
func NewKeeper(w Writer, source Source, clock *Clock) *Keeper {
	k := &Keeper{Writer: w, Source: source, Clock: clock, started: time.Now(), rescan: watched.NewBell(), reread: watched.NewBell()}
	k.Status.Set(Status{Store: w.Store.URL(""), Checked: time.Now()})
	return k
}

// Rescan has the Keeper look at its store again, after someone else has changed it.
func (k *Keeper) Rescan() {
	k.rescan.Ring()
	k.reread.Ring()
}

func (k *Keeper) update(change func(*Status)) {
	k.updating.Lock()
	defer k.updating.Unlock()
	status := k.Status.Get()
	change(&status)
	k.Status.Set(status)
}

// Run keeps the store until ctx ends, and then saves the changes that it has left.
func (k *Keeper) Run(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	loops.Go(func() { k.persist(ctx, k.keepSnapshots, func(s *Status) *string { return &s.SnapshotError }) })
	if k.settings.DeltaPeriod > 0 {
		loops.Go(func() { k.persist(ctx, k.keepDeltas, func(s *Status) *string { return &s.DeltaError }) })
	}
}

// persist runs a loop again whenever it ends, and keeps its failure on show.
func (k *Keeper) persist(ctx context.Context, loop func(context.Context) error, failure func(*Status) *string) {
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

// survey reads the chain, and begins it with a snapshot if it has none.
func (k *Keeper) survey(ctx context.Context, gapAfter int64) (Chain, error) {
	k.surveying.Lock()
	defer k.surveying.Unlock()
	for {
		catalog, err := ReadCatalog(ctx, k.Store)
		if err != nil {
			return Chain{}, err
		}
		chain := catalog.Chain(k.Timeline)
		if spans := chain.Spans(); len(spans) > 0 && spans[len(spans)-1].To.Revision > gapAfter {
			k.update(func(s *Status) { s.Full, s.Saved = chain.newest().Point, spans[len(spans)-1].To })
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

func (k *Keeper) capture(ctx context.Context) (Image, error) {
	return Capture(ctx, k.Scratch, k.Source.Snapshot)
}

func (k *Keeper) take(ctx context.Context, kind Kind, round int64) error {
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
func (k *Keeper) keepSnapshots(ctx context.Context) error {
	schedule, err := cron.ParseStandard(k.settings.Schedule)
	if err != nil {
		return err
	}
	for tidied := time.Now(); ctx.Err() == nil; {
		chain, err := k.survey(ctx, 0)
		if err != nil {
			return err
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
				_, err = k.Prune(ctx)
			}
		case interval > 0 && now.Sub(tidied) >= interval:
			tidied = now
			if _, err := k.Compact(ctx, false, k.capture); err != nil && ctx.Err() == nil {
				logrus.Warnf("Cannot compact the backups in %s: %v", k.Store.URL(""), err)
			}
			k.reread.Ring()
		}
		if err != nil {
			return err
		}
	}
	return nil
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
func (k *Keeper) Interval(after time.Time) time.Duration {
	schedule, err := cron.ParseStandard(k.settings.Schedule)
	if err != nil {
		return 0
	}
	next := schedule.Next(after.Local())
	return schedule.Next(next).Sub(next)
}
