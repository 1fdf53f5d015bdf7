package term

import (
	"os"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

// A Bar counts bytes.
type Bar struct {
	screen *mpb.Progress
	bar    *mpb.Bar
}

// NewBar returns a bar that shows on out, if that is a terminal.
func NewBar(out *os.File, label string) *Bar {
	if !IsTerminal(out) {
		return &Bar{}
	}
	screen := mpb.New(mpb.WithOutput(out), mpb.WithWidth(40))
	return &Bar{screen, screen.AddBar(0,
		mpb.PrependDecorators(decor.Name(label)), mpb.AppendDecorators(decor.CountersKibiByte("% .1f of % .1f")))}
}

// Set moves the bar.
func (b *Bar) Set(done, total int64) {
	if b.bar != nil {
		b.bar.SetTotal(total, false)
		b.bar.SetCurrent(done)
	}
}

// Close leaves the bar as it stands.
func (b *Bar) Close() {
	if b.bar != nil {
		b.bar.Abort(false)
		b.screen.Wait()
	}
}
