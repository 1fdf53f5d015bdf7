package diskguard

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/base/trash"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// The disk is looked at often enough for a writer of fastestWriter bytes a second, within these bounds.
	shortestPause, longestPause = 50 * time.Millisecond, time.Second
	fastestWriter               = 4 << 30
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

type guard struct {
	Values
	containers *containers
	ballast    ballast
	// orders is what the Kubernetes API is to be told.
	orders watched.Value[orders]

	growth      growth
	hold, saved reserve.Hold
	// endSparing is set while the backups are spared.
	endSparing func()
	trouble    logging.Once
}

// Run guards the disk of a server's member until ctx ends.
func Run(ctx context.Context, v Values) {
	g := &guard{Values: v, containers: &containers{socket: v.Socket}, growth: growth{sizeOf: trash.Size}, hold: reserve.Held(v.Dir), saved: reserve.Held(v.Dir)}
	defer g.containers.close()
	defer g.ballast.release()
	defer g.spareBackups(false)
	g.orders.Set(orders{taint: len(g.hold.Folders) > 0})
	var api sync.WaitGroup
	defer api.Wait()
	api.Go(func() { g.followOrders(ctx) })
	api.Go(func() { g.learnRoots(ctx) })
	for pause := time.Duration(0); watched.Pause(ctx, pause, nil); {
		pause = g.look(ctx)
	}
}

// look does what the disk calls for, and returns how soon to look again.
func (g *guard) look(ctx context.Context) (pause time.Duration) {
	room, folders := reserve.Measure(g.Dir, g.Dir.Etcd()).Room(), g.folders()
	held := slices.DeleteFunc(slices.Clone(g.hold.Folders), func(f string) bool { return room.Wants() == 0 || !slices.Contains(folders, f) })
	found := g.growth.look(ctx, room, slices.DeleteFunc(slices.Clone(folders), func(f string) bool { return slices.Contains(held, f) }), g.hold.Folders)
	held = append(held, found.hold...)
	g.spareBackups(len(folders) > 0 && (len(held) > 0 || found.open || !room.Short()))

	pods, err := g.containers.stop(ctx, held, found.interrupt)
	if err != nil && ctx.Err() == nil {
		g.trouble.Warnf("Cannot stop the containers that fill etcd's disk: %v", err)
	}
	g.order(g.orders.Get().with(len(held) > 0, pods))
	g.setHold(reserve.Hold{Folders: held, Until: room.Free + room.Wants()})
	switch {
	case len(folders) == 0:
		g.ballast.release()
		return longestPause
	case room.Free >= 2*ballastSize(room):
		g.ballast.take(g.Dir, folders[0], room)
	case len(pods) == 0 && err == nil && (!found.open || len(found.interrupt) > 0):
		g.ballast.yield(room)
	}
	if len(held) > 0 {
		return shortestPause
	}
	seconds := float64(room.Free-room.MinFree-room.Margin) / fastestWriter
	return min(max(shortestPause, time.Duration(seconds*float64(time.Second))), longestPause)
}

func (g *guard) setHold(next reserve.Hold) {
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
	if save(reserve.HoldFile(g.Dir)) == nil { // on a full disk, the next look tries again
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
