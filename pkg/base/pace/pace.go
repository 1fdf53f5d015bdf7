// Package pace slows work that can wait, so that it leaves the cores and the disk to work that cannot.
package pace

import (
	"context"
	"io"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
)

const (
	// burst is the least work that is worth a rest.
	burst = time.Millisecond
	// restPerWork holds the work to a fifth of the time.
	restPerWork = 4
	// maxRest keeps a wait for something else, such as a slow store, from counting as hard work.
	maxRest = 40 * time.Millisecond
)

// A Pacer paces one task. The zero value is ready to use.
type Pacer struct{ rested time.Time }

// Rest pauses in proportion to the time since the last rest. It reports whether ctx is still live.
func (p *Pacer) Rest(ctx context.Context) bool {
	if !p.rested.IsZero() {
		worked := time.Since(p.rested)
		if worked < burst {
			return ctx.Err() == nil
		}
		watched.Pause(ctx, min(restPerWork*worked, maxRest), nil)
	}
	p.rested = time.Now()
	return ctx.Err() == nil
}

// Reader paces whoever reads r, until ctx ends.
func Reader(ctx context.Context, r io.ReadCloser) io.ReadCloser {
	return &reader{ReadCloser: r, ctx: ctx}
}

type reader struct {
	io.ReadCloser
	ctx   context.Context
	pacer Pacer
}

func (r *reader) Read(p []byte) (int, error) {
	if !r.pacer.Rest(r.ctx) {
		return 0, r.ctx.Err()
	}
	return r.ReadCloser.Read(p)
}
