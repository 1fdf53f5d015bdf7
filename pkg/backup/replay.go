package backup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"quorate.dev/quorate/pkg/base/config"
)

// A replay passes changes on, each once and in order, until it is at its target.
type replay struct {
	pass func(Change) error
	// deltas is nil to check the segments without decoding them.
	deltas   *deltaReader
	timeline Timeline
	target   config.Target
	at       Point
	// blind is set if the target is a time of which the store knows nothing.
	blind error
}

func (p *replay) apply(ctx context.Context, d Delta, file io.Reader) error {
	return p.until(ctx, d, func() error { return p.step(file, p.decode) })
}

// until takes one segment after another, to the end of a delta.
func (p *replay) until(ctx context.Context, d Delta, next func() error) error {
	for p.at.Revision < d.Last.Revision && ctx.Err() == nil {
		if err := next(); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// step reads and verifies one segment, and uses it if it has anything new.
func (p *replay) step(file io.Reader, use func(segment) error) error {
	s, err := readSegment(file)
	if errors.Is(err, errChecksum) && s.Last <= p.at.Revision {
		return nil // not needed, and if its header lies the next shows a gap
	} else if err != nil {
		return cutShort(err, io.EOF)
	}
	if err := p.check(s.segmentHeader); err != nil || s.Last <= p.at.Revision {
		return err
	}
	return use(s)
}

// check refuses a segment that cannot come next.
func (p *replay) check(h segmentHeader) error {
	if h.Cluster != p.timeline.Cluster {
		return damaged("it is of cluster %s, not %s", h.Cluster, p.timeline.Cluster)
	} else if h.First > p.at.Revision+1 {
		return damaged("it lacks revisions %d to %d", p.at.Revision+1, h.First-1)
	}
	return nil
}

func (p *replay) decode(s segment) error {
	if p.deltas == nil {
		p.at.Revision = s.Last
		return nil
	}
	return p.deltas.read(s, p.take)
}

func (p *replay) take(c Change) error {
	if c.Revision <= p.at.Revision { // deltas overlap each other, and snapshots
		return nil
	}
	if p.target != (config.Target{}) && compare(c.Point, p.target) > 0 {
		if c.Late && p.target.Revision == 0 && p.target.Time.Sub(p.at.Time) > time.Second {
			p.blind = fmt.Errorf("this store's server was off at %s, so it does not know which writes had been made by then; "+
				"the nearest points are %s and %s; give one of them or a revision, or use another store", p.target, p.at, c.Point)
		}
		return errArrived
	}
	p.at = c.Point
	if err := p.pass(c); err != nil || c.Revision != p.target.Revision {
		return err
	}
	return errArrived
}
