// Package fence keeps what a server knows of its cluster's moves, and tells the other servers and the agents.
//
// A fenced server has recorded that its cluster is moving, and runs neither etcd nor Kubernetes
// until the move is aborted. Raising or lifting the fence restarts the server.
package fence

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/pki/token"
)

const (
	// gossipInterval is how soon a server that was out of reach learns of a fence or an abort.
	gossipInterval = 2 * time.Second
	// locateHold is how long an agent's question waits for news.
	locateHold = 15 * time.Second
)

// Values configures a Fence.
type Values struct {
	Dir  datadir.Dir
	Node string
	// Cluster returns the cluster as the server remembers it.
	Cluster func() model.Roster
	// Restart stops the server at once, and starts it again.
	Restart func()
}

// Fence is what one server knows of its cluster's moves.
type Fence struct {
	Values
	location watched.Value[serverapi.Location]

	// mu guards the rest.
	mu    sync.Mutex
	known model.Migration
	// told holds the export that each agent last said it knows.
	told map[string]string
	// stopped is the server's report if it runs fenced.
	stopped serverapi.MigrationReport
}

// New starts from what the data dir holds.
func New(v Values, known model.Migration) *Fence {
	f := &Fence{Values: v, known: known, told: map[string]string{}}
	f.Announce()
	return f
}

// NeedsRestart reports whether the fence has been raised, lifted or replaced.
func NeedsRestart(before, after model.Migration) bool {
	return before.Export.Fenced != after.Export.Fenced || (after.Export.Fenced && before.Export.ID != after.Export.ID)
}

// learn merges in what others know.
func (f *Fence) learn(others ...model.Migration) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	before := f.known
	after := before.Merge(f.Cluster().ClusterID, others...)
	if reflect.DeepEqual(before, after) {
		return nil
	}
	if err := state.Open(f.Dir).SetFence(after); err != nil {
		return err
	}
	f.known = after
	f.announce()
	if after.Export.ID != before.Export.ID {
		_ = os.RemoveAll(f.Dir.Exports()) // what stays is only wasted room
	}
	if !NeedsRestart(before, after) {
		return nil
	}
	if after.Export.Fenced {
		logrus.Warnf("Stopping etcd and Kubernetes, as %s", after.Export.Explain())
	} else {
		logrus.Infof("Export %s has been aborted; serving again", before.Export.ID)
	}
	f.Restart()
	return nil
}

// Announce wakes the agents if the list of servers has changed.
func (f *Fence) Announce() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.announce()
}

func (f *Fence) announce() {
	known := f.Cluster()
	next := serverapi.Location{Migration: f.known, Origin: known.Origin}
	next.Digest = token.Digest(fmt.Sprint(next, known.Serving()))
	if next.Digest != f.location.Get().Digest {
		f.location.Set(next)
	}
}

// Gossip asks the other servers what they know, until ctx ends.
func (f *Fence) Gossip(ctx context.Context, api *serverapi.Client) {
	run.Loop{Name: "record a move of the cluster", Every: gossipInterval}.Run(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, gossipInterval)
		defer cancel()
		var others []model.Migration
		for _, theirs := range serverapi.Locate.CallAll(ctx, api, f.Cluster().URLs(f.Node), "") {
			others = append(others, theirs.Migration)
		}
		return f.learn(others...)
	})
}

// Serve adds the routes for moving a cluster to a mux.
func (f *Fence) Serve(mux *serverapi.Mux) {
	serverapi.Locate.Serve(mux, f.locate)
	serverapi.Migrate.Serve(mux, f.migrate)
}

func (f *Fence) locate(ctx context.Context, last string) (serverapi.Location, error) {
	ctx, cancel := context.WithTimeout(ctx, locateHold)
	defer cancel()
	now, _ := f.location.Await(ctx, func(w serverapi.Location) bool { return w.Digest != last }) // no news is an answer too
	return now, nil
}

func (f *Fence) migrate(_ context.Context, theirs model.Migration) (serverapi.MigrationReport, error) {
	err := f.learn(theirs)
	f.mu.Lock()
	defer f.mu.Unlock()
	report := f.stopped
	report.Node, report.Migration = f.Node, f.known
	report.Stopped = report.Stopped && report.Export.Fenced
	for node, id := range f.told {
		if id == report.Export.ID {
			report.Told = append(report.Told, node)
		}
	}
	return report, err
}

// NoteAgent records the export that an agent says it knows of, which may be none.
func (f *Fence) NoteAgent(node, export string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if export == "" {
		delete(f.told, node)
	} else {
		f.told[node] = export
	}
}
