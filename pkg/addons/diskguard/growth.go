package diskguard

import (
	"context"
	"maps"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/base/reserve"
)

const (
	// restFactor is how many times longer than a volume took to measure it is then left alone, while the disk is not short.
	restFactor = 50
	// slowWalk is how long a volume's size is waited for, however fast the disk fills.
	slowWalk = 500 * time.Millisecond
)

// A volume is what is known of one folder.
type volume struct {
	// counted is false until its first size, if it was there before it was watched. Any other has grown from nothing.
	counted bool
	size    int64
	// walk is set while it is being measured, which began then.
	walk      chan measurement
	began     time.Time
	restUntil time.Time
}

type measurement struct {
	size int64
	took time.Duration
}

// growth follows the volumes that are not held. It measures each in the background, so that a large one holds up no other.
type growth struct {
	// sizeOf fails only when ctx ends.
	sizeOf func(ctx context.Context, folder string) (int64, error)

	volumes  map[string]*volume
	baseline baseline
	// last is the disk at the last look, and fallen what has been taken of it since measuring was last begun.
	last   reserve.Room
	fallen int64
	// round is the disk when the measuring that is under way began, with what has been taken since.
	round struct{ free, taken int64 }
	// again asks for another round after this one.
	again bool
}

// A finding is what follows from one look at the disk.
type finding struct {
	// hold are the volumes that fill it. interrupt are those that might, and are too large to measure before it is full.
	hold, interrupt []string
	// open says that some have yet to be measured.
	open bool
}

// look takes in the disk and the folders as they are now. The sizes that those in resumed have are no growth.
func (g *growth) look(ctx context.Context, room reserve.Room, folders, resumed []string) (f finding) {
	if g.volumes == nil {
		g.volumes, g.baseline, g.last, resumed = map[string]*volume{}, baseline{sizes: sizes{}, free: room.Free}, room, folders
	}
	fall, due := max(0, g.last.Free-room.Free), room.Short() && !g.last.Short()
	g.last, g.fallen, g.baseline.taken, g.round.taken = room, g.fallen+fall, g.baseline.taken+fall, g.round.taken+fall
	maps.DeleteFunc(g.volumes, func(folder string, _ *volume) bool { return !slices.Contains(folders, folder) })
	for _, folder := range folders {
		if g.volumes[folder] == nil {
			delete(g.baseline.sizes, folder)
			g.volumes[folder], due = &volume{counted: !slices.Contains(resumed, folder)}, true
		}
	}
	if now, fresh := g.collect(); fresh {
		v := judge(room, g.baseline, now, g.round.free)
		if f.hold = v.hold; v.cleared && len(g.measuring()) == 0 {
			g.baseline = baseline{sizes: now, free: g.round.free, taken: g.round.taken}
		}
	} else if len(folders) == 0 {
		g.baseline = baseline{sizes: sizes{}, free: room.Free}
	}
	if room.Short() && room.Free < g.round.free/2 {
		f.interrupt = slices.DeleteFunc(g.measuring(), func(folder string) bool { return time.Since(g.volumes[folder].began) < slowWalk })
	}
	if due || g.fallen > step(room) || (g.again && len(g.measuring()) == 0) {
		g.measure(ctx, room)
	}
	f.open = len(g.measuring()) > 0
	return f
}

// collect returns the latest sizes, and whether any has just come in.
func (g *growth) collect() (now sizes, fresh bool) {
	now = sizes{}
	for folder, v := range g.volumes {
		select {
		case m := <-v.walk:
			if !v.counted {
				g.baseline.sizes[folder] = m.size
			}
			*v, fresh = volume{counted: true, size: m.size, restUntil: time.Now().Add(restFactor * m.took)}, true
		default:
		}
		if v.counted {
			now[folder] = v.size
		}
	}
	return now, fresh
}

func (g *growth) measuring() (folders []string) {
	for folder, v := range g.volumes {
		if v.walk != nil {
			folders = append(folders, folder)
		}
	}
	return folders
}

func (g *growth) measure(ctx context.Context, room reserve.Room) {
	// One that is being measured now may miss what has just happened.
	if g.fallen, g.again = 0, len(g.measuring()) > 0; !g.again {
		g.round.free, g.round.taken = room.Free, 0
	}
	for folder, v := range g.volumes {
		if v.walk != nil || (!room.Short() && time.Now().Before(v.restUntil)) {
			continue
		}
		walk, began := make(chan measurement, 1), time.Now()
		v.walk, v.began = walk, began
		go func() {
			if size, err := g.sizeOf(ctx, folder); err == nil {
				walk <- measurement{size, time.Since(began)}
			}
		}()
	}
}
