// Package trial runs the release that a rollout has started on trial, until it has shown that it works.
//
// A release that stays ready for a while is kept. One that does not become ready is restarted,
// which counts as a crash, and package release drops one that keeps crashing.
package trial

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
)

const checkInterval = 100 * time.Millisecond

// Trial is one server's part in upgrades.
type Trial struct {
	Releases *release.Host
	// Ready returns nil if the server can take traffic, and otherwise why not.
	Ready func() error
	// Stopping reports whether the server has begun to stop.
	Stopping func() bool
	// Restart stops the server, and starts it again as the same process.
	Restart func()
	// Active is set while the running release may still be dropped.
	Active watched.Value[bool]
}

// Serve adds the routes with which the leader upgrades this server. ctx bounds the fetching of releases.
func (t *Trial) Serve(ctx context.Context, mux *serverapi.Mux) {
	serverapi.PrepareRelease.Serve(mux, func(_ context.Context, target release.Target) (release.Report, error) {
		report, err := t.Releases.Prepare(ctx, target)
		if unready := t.Ready(); unready != nil {
			report.Unready = unready.Error()
		}
		return report, err
	})
	serverapi.StartRelease.Serve(mux, func(_ context.Context, target release.Target) (none serverapi.None, err error) {
		if target.Version == version.Quorate || t.Stopping() { // an order that came twice
			return none, nil
		}
		if err := t.Releases.Switch(ctx, target); err != nil {
			return none, err
		}
		logrus.Infof("Restarting as release %s", target.Version)
		t.Restart()
		return none, nil
	})
}

// Run sees a trial through, and then records the versions that all servers have reached, until ctx ends.
func (t *Trial) Run(ctx context.Context, seen *watched.Value[cluster.Observed], registered func() bool) {
	if t.Active.Get() && !t.passes(ctx) {
		return
	}
	var recorded release.Versions
	var confirmed bool
	run.Loop{Name: "record this server's version", Every: time.Second, Wake: seen.Changed}.Run(ctx, func(context.Context) error {
		if !confirmed && !t.Stopping() {
			if err := t.confirm(); err != nil {
				return err
			}
			confirmed = true
		}
		if reached := seen.Get().Reached(); registered() && reached != recorded && !release.Older(version.Quorate, reached.Quorate) {
			if err := t.record(reached); err != nil {
				return err
			}
			recorded = reached
		}
		return nil
	})
}

func (t *Trial) passes(ctx context.Context) bool {
	judge := ForServer.Begin(time.Now())
	for watched.Pause(ctx, checkInterval, nil) {
		switch judge.Look(t.Ready() == nil, time.Now()) {
		case Keep:
			return true
		case Drop:
			logrus.Warnf("Release %s has not become ready in %s; restarting", version.Quorate, ForServer.Deadline)
			t.Restart()
			return false
		}
	}
	return false
}

// confirm ends the trial. With it ends the restart that quorate itself has caused, so the next is an operator's.
func (t *Trial) confirm() error {
	err := errors.Join(t.Releases.Confirm(), state.Open(t.Releases.Store.Dir).EndStayOut())
	t.Active.Set(err != nil)
	return err
}

// record makes the versions that all servers have reached this data dir's minimum.
func (t *Trial) record(reached release.Versions) (err error) {
	if reached.Quorate == version.Quorate {
		err = t.Releases.Settle()
	}
	return cmp.Or(err, t.Releases.Store.RaiseMinVersion(reached))
}
