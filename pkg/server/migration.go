package server

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/internal/state"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
	"quorate.dev/quorate/pkg/watched"
)

const (
	// gossipInterval is how soon a server that was out of reach learns of a fence or an abort.
	gossipInterval = 2 * time.Second
	// locateHold is how long an agent's question waits for news.
	locateHold = 15 * time.Second
)

// errFence restarts a server at once: requests that are under way could no longer succeed.
var errFence = fmt.Errorf("%w: its fence has changed", ErrRestart)

// migration is a server's knowledge of its cluster's moves.
type migration struct {
	// mu is held while known is changed, and guards told.
	mu    sync.Mutex
	known watched.Value[serverapi.Migration]
	// told holds the export that each agent last said it knows.
	told        map[string]string
	whereabouts watched.Value[serverapi.Whereabouts]
	// stopped is the server's report if it runs fenced.
	stopped serverapi.MigrationReport
}

func (s *server) loadMigration() error {
	known, err := state.Fence(s.dir)
	s.migration.told = map[string]string{}
	s.migration.known.Set(known)
	return err
}

// learn merges in what others know. If that raises or lifts the fence, the server restarts.
func (s *server) learn(others ...serverapi.Migration) error {
	m := &s.migration
	m.mu.Lock()
	defer m.mu.Unlock()
	known := m.known.Get()
	next := known.Merge(s.cluster.Known().ClusterID, others...)
	if reflect.DeepEqual(next, known) {
		return nil
	}
	if err := datadir.WriteJSON(s.dir.Fence(), next); err != nil {
		return err
	}
	m.known.Set(next)
	s.publishWhereabouts()
	if next.Export.ID != known.Export.ID {
		_ = os.RemoveAll(s.dir.Exports())
	}
	switch {
	case next.Export.Fenced && (!known.Export.Fenced || next.Export.ID != known.Export.ID):
		logrus.Warnf("Stopping etcd and Kubernetes, as %s", next.Export.Explain())
	case known.Export.Fenced && !next.Export.Fenced:
		logrus.Infof("Export %s has been aborted; serving again", known.Export.ID)
	default:
		return nil
	}
	s.restart(errFence)
	return nil
}

func (s *server) publishWhereabouts() {
	known := s.cluster.Known()
	next := serverapi.Whereabouts{Migration: s.migration.known.Get(), Origin: known.Origin}
	if next.Digest = token.Digest(fmt.Sprint(next, known.Serving())); next.Digest != s.migration.whereabouts.Get().Digest {
		s.migration.whereabouts.Set(next)
	}
}

// followMigration exchanges what is known with the other servers, until ctx ends.
func (s *server) followMigration(ctx context.Context) {
	var trouble logging.Once
	for {
		quick, cancel := context.WithTimeout(ctx, gossipInterval)
		var others []serverapi.Migration
		for _, theirs := range serverapi.Locate.CallAll(quick, s.cluster.API, s.cluster.Known().URLs(s.cfg.Name), "") {
			others = append(others, theirs.Migration)
		}
		cancel()
		if err := s.learn(others...); err != nil {
			trouble.Warnf("Cannot record a move of the cluster: %v", err)
		}
		if !watched.Pause(ctx, gossipInterval, nil) {
			return
		}
	}
}

// announceServers wakes the agents when the list of servers changes.
func (s *server) announceServers(ctx context.Context) {
	for {
		_, changed := s.cluster.Seen.Watch()
		s.migration.mu.Lock()
		s.publishWhereabouts()
		s.migration.mu.Unlock()
		if !watched.Pause(ctx, time.Second, changed) {
			return
		}
	}
}

func (s *server) migrationRoutes(mux *serverapi.Mux) {
	m := &s.migration
	s.publishWhereabouts()
	serverapi.Locate.Serve(mux, func(ctx context.Context, last string) (serverapi.Whereabouts, error) {
		ctx, cancel := context.WithTimeout(ctx, locateHold)
		defer cancel()
		now, _ := m.whereabouts.Await(ctx, func(w serverapi.Whereabouts) bool { return w.Digest != last })
		return now, nil
	})
	serverapi.Migrate.Serve(mux, func(_ context.Context, theirs serverapi.Migration) (serverapi.MigrationReport, error) {
		err := s.learn(theirs)
		m.mu.Lock()
		defer m.mu.Unlock()
		report := m.stopped
		report.Node, report.Migration = s.cfg.Name, m.known.Get()
		report.Stopped = report.Stopped && report.Export.Fenced
		for node, id := range m.told {
			if id == report.Export.ID {
				report.Told = append(report.Told, node)
			}
		}
		return report, err
	})
}

func (m *migration) noteTold(node, id string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if delete(m.told, node); id != "" {
		m.told[node] = id
	}
}
