package backup

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/etcd/offline"
)

// A Reader rebuilds databases from a store, which it only reads.
type Reader struct {
	Store store.Store
	Keys  Keys
	// Scratch is a folder on a file system with room for a few copies of the database.
	Scratch string
	// Progress, if set, hears how many of the bytes to be read have been.
	Progress func(done, total int64)
}

// Restored is a database that has been rebuilt. Closing it deletes it.
type Restored struct {
	*datadir.Scratch
	Point
	Keys int
	Plan Plan
	// Skipped says which files were damaged, if others led to the target.
	Skipped []error
	// Suspects names the files that were used although a corrupt member may have written them.
	Suspects []string
}

// A fileError is a failure to read one file of a plan.
type fileError struct {
	name, url string
	err       error
	// reached is the last point before the failure.
	reached Point
}

func (e *fileError) Error() string {
	if errors.Is(e.err, errDamaged) {
		return fmt.Sprintf("%s is %v", e.url, e.err)
	}
	return fmt.Sprintf("cannot read %s: %v", e.url, e.err)
}

func (e *fileError) Unwrap() error { return e.err }

// Restore rebuilds a point of a chain, going round damaged files and suspect snapshots where it can.
func (r Reader) Restore(ctx context.Context, chain Chain, target config.Target) (Restored, error) {
	target = chain.pin(target)
	var skipped []error
	for {
		plan, err := chain.withoutSuspects().Plan(target)
		if err != nil {
			plan, err = chain.Plan(target)
		}
		if err != nil {
			if len(skipped) > 0 {
				first, _ := errors.AsType[*fileError](skipped[0])
				err = fmt.Errorf("%w; %s", first, chain.nearest(target, first.reached))
			}
			return Restored{}, err
		}
		restored, err := r.Replay(ctx, plan, target)
		if !skippable(err) {
			restored.Skipped, restored.Suspects = skipped, chain.suspects(plan)
			return restored, err
		}
		skipped = append(skipped, err)
		if chain, err = r.skip(ctx, chain, skipped); err != nil {
			return Restored{}, err
		}
	}
}

// skippable reports whether err is the fault of one file, which others may replace.
func skippable(err error) bool {
	_, ok := errors.AsType[*fileError](err)
	return ok && (errors.Is(err, errDamaged) || errors.Is(err, fs.ErrNotExist))
}

// skip returns a chain without the files of some skippable errors, of which the last is new.
func (r Reader) skip(ctx context.Context, chain Chain, skipped []error) (Chain, error) {
	if errors.Is(skipped[len(skipped)-1], fs.ErrNotExist) { // merged into another since the listing
		catalog, err := ReadCatalog(ctx, r.Store)
		if err != nil {
			return chain, err
		}
		chain = catalog.Chain(chain.Timeline)
	}
	for _, err := range skipped {
		file, _ := errors.AsType[*fileError](err)
		chain = chain.without(file.name)
	}
	return chain, nil
}

// nearest names the last point before a target that can be restored, or failing that the first after it.
func (c Chain) nearest(target config.Target, reached Point) string {
	spans := c.Spans()
	if len(spans) == 0 {
		return "nothing else in this timeline can be restored"
	}
	point := spans[0].From
	for _, span := range spans {
		if compare(span.To, target) <= 0 {
			point = span.To
		}
	}
	return "the nearest point that can be restored is " + later(point, reached).String()
}

// errArrived ends a replay.
var errArrived = errors.New("arrived")

// Replay carries out a plan, as far as target if that is set.
func (r Reader) Replay(ctx context.Context, plan Plan, target config.Target) (_ Restored, err error) {
	progress := &meter{report: r.Progress, total: plan.Size()}
	db, err := r.open(ctx, plan.Base, progress)
	if err != nil {
		return Restored{}, err
	}
	defer db.Close()

	p := replay{deltas: newDeltaReader(r.Keys), timeline: plan.Base.Timeline, target: target, at: Point{db.Revision(), plan.Base.Time}}
	p.pass = func(c Change) error { return db.Apply(c.Revision, c.Events) }
	defer p.deltas.decoder.Close()
	for _, d := range plan.Deltas {
		if err := r.read(ctx, d.Name, progress, func(file io.Reader) error { return p.apply(ctx, d, file) }); errors.Is(err, errArrived) {
			break
		} else if failure, ok := errors.AsType[*fileError](err); ok {
			failure.reached = p.at
			return Restored{}, err
		}
	}
	if p.blind != nil {
		return Restored{}, p.blind
	}
	result, err := datadir.NewScratch(r.Scratch)
	if err != nil {
		return Restored{}, err
	}
	defer result.CloseOn(&err)
	if err := db.WriteTo(result.Path()); err != nil {
		return Restored{}, fmt.Errorf("write the restored database: %w", err)
	}
	progress.add(progress.total - progress.done)
	return Restored{Scratch: result, Point: p.at, Keys: db.Keys(), Plan: plan}, nil
}

// open returns a scratch copy of a snapshot's database. Closing it deletes it.
func (r Reader) open(ctx context.Context, s Snapshot, progress *meter) (*offline.DB, error) {
	var file *datadir.Scratch
	if err := r.read(ctx, s.Name, progress, func(stored io.Reader) (err error) {
		file, err = unpack(stored, r.Keys, r.Scratch)
		return err
	}); err != nil {
		return nil, err
	}
	defer file.Close() // the database opens it anew
	db, err := offline.Open(file.Path())
	if err != nil {
		return nil, r.blame(s.Name, damaged("%v", err))
	}
	if err := s.checkRevision(db.Revision()); err != nil {
		db.Close()
		return nil, r.blame(s.Name, err)
	}
	return db, nil
}

// checkRevision refuses a database that is not the one that the marker places.
func (s Snapshot) checkRevision(revision int64) error {
	if s.Revision != 0 && revision != s.Revision {
		return damaged("it holds revision %d, and its marker says %d", revision, s.Revision)
	}
	return nil
}

func (r Reader) blame(name string, err error) error {
	return &fileError{name: name, url: r.Store.URL(name), err: err}
}

func (r Reader) read(ctx context.Context, name string, progress *meter, use func(io.Reader) error) error {
	file, err := r.Store.Open(ctx, name)
	if err == nil {
		defer func() { _ = file.Close() }()
		source := &transfer{Reader: file}
		if err = use(bufio.NewReaderSize(io.TeeReader(source, progress), 64<<10)); source.failure != nil && errors.Is(err, errDamaged) {
			err = source.failure
		}
	}
	if err != nil {
		return r.blame(name, cmp.Or(ctx.Err(), err))
	}
	return nil
}

// readAt is read for a Store that is a Folder, whose files can be read in any order.
func (r Reader) readAt(ctx context.Context, name string, use func(*os.File, *io.SectionReader) error) error {
	file, size, err := r.Store.(store.Folder).OpenFile(name)
	if err == nil {
		defer func() { _ = file.Close() }()
		err = use(file, io.NewSectionReader(file, 0, size))
	}
	if err != nil {
		return r.blame(name, cmp.Or(ctx.Err(), err))
	}
	return nil
}

// A transfer remembers its own failure, which would otherwise pass for damage to the file.
type transfer struct {
	io.Reader
	failure error
}

func (t *transfer) Read(p []byte) (int, error) {
	n, err := t.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		t.failure = err
	}
	return n, err
}

type meter struct {
	report      func(done, total int64)
	done, total int64
}

func (m *meter) add(n int64) {
	if m.done += n; m.report != nil {
		m.report(m.done, m.total)
	}
}

func (m *meter) Write(p []byte) (int, error) {
	m.add(int64(len(p)))
	return len(p), nil
}
