package pace

import (
	"context"
	"io"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
)

// A Timetable says when each byte of a transfer is due. Unlike a Pacer, it never
// delays a transfer that is slow already. The zero value has every byte due at once.
type Timetable struct {
	Start time.Time
	// Rate is in bytes a second.
	Rate float64
}

// From returns the timetable of what begins at an offset.
func (t Timetable) From(offset int64) Timetable {
	if t.Rate > 0 {
		t.Start = t.Start.Add(time.Duration(float64(offset) / t.Rate * float64(time.Second)))
	}
	return t
}

// Hold returns r, with each read held back until it is due or ctx ends.
func (t Timetable) Hold(ctx context.Context, r *io.SectionReader) *io.SectionReader {
	return io.NewSectionReader(held{r, ctx, t}, 0, r.Size())
}

type held struct {
	io.ReaderAt
	ctx       context.Context
	timetable Timetable
}

func (h held) ReadAt(p []byte, offset int64) (int, error) {
	if early := time.Until(h.timetable.From(offset).Start); early > 0 && !watched.Pause(h.ctx, early, nil) {
		return 0, h.ctx.Err()
	}
	return h.ReaderAt.ReadAt(p, offset)
}
