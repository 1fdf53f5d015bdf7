package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/controlplane"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/node/payload"
	"quorate.dev/quorate/pkg/process"
	"quorate.dev/quorate/pkg/release"
	"quorate.dev/quorate/pkg/seat"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/version"
	"quorate.dev/quorate/pkg/watched"
)

// ErrRestart is Run's request to be started again as the same process, with release.Restart.
var ErrRestart = errors.New("the server restarts itself")

const (
	// trialTime is how long a new release has to stay ready before the rollout goes on.
	trialTime = 3 * time.Second
	// trialLimit is when one that is still not ready counts as having crashed.
	trialLimit = 10 * time.Minute
)

// Check reports whether this binary could take over from the server that is running with cfg.
func Check(cfg *config.Server) error {
	dir := datadir.Dir(cfg.DataDir)
	if _, err := etcd.Tune(cfg.Args.Etcd); err != nil {
		return err
	}
	if _, err := loadIdentity(dir); err != nil {
		return err
	}
	for _, program := range controlplane.New(cfg).Programs("") {
		if err := process.CheckExtra(context.Background(), program.Name, program.Extra); err != nil {
			return err
		}
	}
	if !cfg.Disable.Agent && !payload.Available() {
		return errors.New("it was built without the container runtime, and this server runs Pods")
	}
	return errors.Join(dir.CheckFormat(), release.Shelf{Dir: dir}.CheckOwn())
}

func (s *server) releaseRoutes(ctx context.Context, mux *serverapi.Mux) {
	serverapi.PrepareRelease.Serve(mux, func(_ context.Context, t release.Target) (release.Report, error) {
		report, err := s.releases.Prepare(ctx, t)
		if unready := s.ready(); unready != nil {
			report.Unready = unready.Error()
		}
		return report, err
	})
	serverapi.StartRelease.Serve(mux, func(_ context.Context, t release.Target) (none, error) {
		if t.Version == version.Quorate || s.stopping.Load() { // an order that came twice
			return none{}, nil
		}
		if err := s.releases.Switch(ctx, t); err != nil {
			return none{}, err
		}
		logrus.Infof("Restarting as release %s", t.Version)
		s.restart(ErrRestart)
		return none{}, nil
	})
}

// restart stops the server for a cause that wraps ErrRestart. That is no start in
// an operator's sense, so a server whose member was removed stays out.
func (s *server) restart(cause error) {
	if s.seat != nil && s.seat.State.Get().Phase == seat.Removed {
		if err := datadir.WriteFile(s.dir.StayOut(), []byte(s.seat.State.Get().Text), 0o600); err != nil {
			logrus.Warnf("This server may rejoin etcd after its restart: %v", err)
		}
	}
	s.stopping.Store(true)
	s.end(cause)
}

// followVersions trusts the running release once it has been ready for a while,
// and from then on records the versions that all servers have reached.
func (s *server) followVersions(ctx context.Context) {
	began := time.Now()
	for since := began; s.onTrial.Get() && time.Since(since) < trialTime; {
		if !watched.Pause(ctx, 100*time.Millisecond, nil) {
			return
		}
		if s.ready() != nil {
			since = time.Now()
		}
		if since.Sub(began) > trialLimit {
			logrus.Warnf("Release %s has not become ready in %s; restarting", version.Quorate, trialLimit)
			s.restart(ErrRestart)
			return
		}
	}
	var trouble logging.Once
	var last release.Versions
	for confirmed := false; ; {
		seen, changed := s.cluster.Seen.Watch()
		var err error
		if !confirmed && !s.stopping.Load() {
			err = errors.Join(s.releases.Confirm(), datadir.Remove(s.dir.StayOut()))
			confirmed = err == nil
			s.onTrial.Set(!confirmed)
		}
		if reached := seen.Reached(); err == nil && s.enrolled.Get() && reached != last && !release.Older(version.Quorate, reached.Quorate) {
			if reached.Quorate == version.Quorate {
				err = s.releases.Settle()
			}
			if err = cmp.Or(err, s.releases.Shelf.RaiseFloor(reached)); err == nil {
				last = reached
			}
		}
		if err != nil {
			trouble.Warnf("Cannot record this server's version: %v", err)
		}
		if !watched.Pause(ctx, time.Second, changed) {
			return
		}
	}
}
