package diskguard

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/internal/reserve"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/watched"
)

const (
	// The disk is looked at often enough for a writer of fastestWriter bytes a second, within these bounds.
	shortestPause, longestPause = 50 * time.Millisecond, time.Second
	fastestWriter               = 4 << 30
	// restFactor is how many times longer than a measurement took the next one waits, while the disk is not short.
	restFactor = 50
)

// Values are what a guard needs.
type Values struct {
	Dir  datadir.Dir
	Node string
	Kube *kube.Clients
	// Socket is the container runtime's.
	Socket string
	// StoragePath is --default-local-storage-path, and BackupDir --etcd-snapshot-dir. Either may be empty.
	StoragePath, BackupDir string
}

// A Hold lists the volumes whose Pods are stopped.
type Hold struct {
	Folders []string `json:"folders"`
	// Until is about the free space at which it ends, in bytes.
	Until int64 `json:"until"`
}

func holdFile(dir datadir.Dir) string { return dir.Path("server", "volumes-held.json") }

// Held returns the Hold of dir's server, which is empty if there is none.
func Held(dir datadir.Dir) Hold {
	hold, _ := datadir.ReadJSON[Hold](holdFile(dir)) // a volume that goes on growing is found again
	return hold
}

type guard struct {
	Values
	containers *containers
	ballast    ballast
	// orders is what the Kubernetes API is to be told.
	orders watched.Value[orders]

	hasVolumes  bool
	hold, saved Hold
	baseline    baseline
	// last is the disk at the last look, and fallen what has been taken of it since the volumes were measured.
	last      reserve.Room
	fallen    int64
	restUntil time.Time
	// endSparing is set while the backups are spared.
	endSparing func()
	trouble    logging.Once
}

// Run guards the disk of a server's member until ctx ends.
func Run(ctx context.Context, v Values) {
	g := &guard{Values: v, containers: &containers{socket: v.Socket}, hold: Held(v.Dir), saved: Held(v.Dir)}
	defer g.containers.close()
	defer g.ballast.release()
	defer g.spareBackups(false)
	g.orders.Set(orders{taint: len(g.hold.Folders) > 0})
	var api sync.WaitGroup
	defer api.Wait()
	api.Go(func() { g.followOrders(ctx) })
	api.Go(func() { g.learnRoots(ctx) })
	for g.look(ctx); watched.Pause(ctx, g.pause(), nil); {
		g.look(ctx)
	}
}

func (g *guard) pause() time.Duration {
	if !g.hasVolumes {
		return longestPause
	} else if len(g.hold.Folders) > 0 {
		return shortestPause
	}
	seconds := float64(g.last.Free-g.last.Floor-g.last.Margin) / fastestWriter
	return min(max(shortestPause, time.Duration(seconds*float64(time.Second))), longestPause)
}

// room reads etcd's disk, and counts what has been taken of it.
func (g *guard) room() reserve.Room {
	now := reserve.Measure(g.Dir, g.Dir.Etcd()).Room() // the zero value without a member
	fall := max(0, g.last.Free-now.Free)
	g.last, g.fallen, g.baseline.taken = now, g.fallen+fall, g.baseline.taken+fall
	return now
}

func (g *guard) look(ctx context.Context) {
	wasShort := g.last.Short()
	room, folders := g.room(), g.folders()
	if g.hasVolumes = len(folders) > 0; !g.hasVolumes {
		// Any volume that appears has grown from nothing.
		g.baseline, g.fallen = baseline{sizes: sizes{}, free: room.Free}, 0
		g.setHold(Hold{})
		g.order(orders{})
		g.containers.close()
		g.spareBackups(false)
		g.ballast.release()
		return
	}
	held := slices.DeleteFunc(slices.Clone(g.hold.Folders), func(f string) bool { return room.Wants() == 0 || !slices.Contains(folders, f) })
	if len(held) < len(g.hold.Folders) {
		g.baseline = baseline{} // the sizes of those that were held are out of date
	}
	due := g.baseline.sizes == nil || (room.Short() && !wasShort) || (g.fallen > step(room) && (room.Short() || time.Now().After(g.restUntil)))
	if due {
		g.spareBackups(true)
		held = append(held, g.examine(ctx, slices.DeleteFunc(slices.Clone(folders), func(f string) bool { return slices.Contains(held, f) }))...)
		room = g.last
	}
	pods, err := g.containers.stop(ctx, held)
	if err != nil && ctx.Err() == nil {
		g.trouble.Warnf("Cannot stop the containers that fill etcd's disk: %v", err)
	}
	g.order(g.orders.Get().with(len(held) > 0, pods))
	if room.Free >= 2*ballastSize(room) {
		g.ballast.take(g.Dir, folders[0], room)
	} else if len(pods) == 0 && err == nil {
		g.ballast.yield(room)
	}
	g.setHold(Hold{Folders: held, Until: room.Free + room.Wants()})
	g.spareBackups(len(held) > 0 || !room.Short())
}

// examine measures the volumes, and returns those to hold.
func (g *guard) examine(ctx context.Context, folders []string) []string {
	start, began := g.last, time.Now()
	g.fallen = 0
	now, unmeasured := measure(ctx, folders, func() (giveUp bool) {
		room := g.room()
		return room.Short() && (!start.Short() || g.fallen > allowance(start))
	})
	g.restUntil = time.Now().Add(restFactor * time.Since(began))
	room := g.room()
	if ctx.Err() != nil {
		return nil
	} else if len(unmeasured) > 0 && !start.Short() { // the shortage has only just begun
		return g.examine(ctx, folders)
	}
	v := judge(room, g.baseline, now, unmeasured)
	if v.cleared {
		g.baseline = baseline{sizes: now, free: room.Free}
	}
	return v.hold
}

func (g *guard) setHold(next Hold) {
	if !slices.Equal(next.Folders, g.hold.Folders) {
		for _, folder := range next.Folders {
			if !slices.Contains(g.hold.Folders, folder) {
				logrus.Warnf("The volume in %s is filling etcd's disk. Its Pods are stopped, and this Node takes no new ones, "+
					"until %s are free or the volume is deleted", folder, humanize.IBytes(uint64(next.Until)))
			}
		}
		if g.hold = next; len(next.Folders) == 0 {
			logrus.Infof("No volume is filling etcd's disk any more, so this Node takes Pods again")
		}
	}
	if slices.Equal(g.saved.Folders, g.hold.Folders) {
		return
	}
	save := func(path string) error { return datadir.WriteJSON(path, g.hold) }
	if len(g.hold.Folders) == 0 {
		save = datadir.Remove
	}
	if save(holdFile(g.Dir)) == nil { // on a full disk, the next look tries again
		g.saved = g.hold
	}
}

// spareBackups is on unless the disk is short for some other cause than a volume.
func (g *guard) spareBackups(on bool) {
	if on && g.endSparing == nil {
		g.endSparing = reserve.SpareBackups(g.Dir)
	} else if !on && g.endSparing != nil {
		g.endSparing()
		g.endSparing = nil
	}
}
