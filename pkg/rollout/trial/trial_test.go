package trial

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/state"
)

func TestAReleaseIsKeptOnlyOnceItStaysReady(t *testing.T) {
	for name, tc := range map[string]struct {
		ready func(since time.Duration) bool
		kept  bool
	}{
		"ready at once":         {func(time.Duration) bool { return true }, true},
		"ready just in time":    {func(d time.Duration) bool { return d > ForServer.Deadline-time.Second }, true},
		"never ready":           {func(time.Duration) bool { return false }, false},
		"never for long enough": {func(d time.Duration) bool { return d%ForServer.Steady > time.Second }, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dir, began := datadir.Dir(t.TempDir()), time.Now()
				var restarted watched.Value[bool]
				trial := &Trial{
					Releases: &release.Host{Store: release.Store{Dir: dir}},
					Stopping: restarted.Get, Restart: func() { restarted.Set(true) },
					Ready: func() error {
						if tc.ready(time.Since(began)) {
							return nil
						}
						return errors.New("not ready")
					},
				}
				require.NoError(t, errors.Join(trial.Releases.Store.SetState(release.State{Trial: true}), state.Open(dir).StayOut("removed")))
				trial.Active.Set(true)
				go trial.Run(t.Context(), &watched.Value[cluster.Observed]{}, func() bool { return false })
				time.Sleep(2 * ForServer.Deadline) // on the test's own clock

				stored, err := trial.Releases.Store.State()
				require.NoError(t, err)
				require.Equal(t, !tc.kept, restarted.Get())
				require.Equal(t, !tc.kept, stored.Trial && trial.Active.Get())
				require.Equal(t, !tc.kept, datadir.Exists(dir.StayOut()), "a dropped release must not let a removed server rejoin")
			})
		})
	}
}

func TestAProgramThatExitsBetweenTwoLooksCounts(t *testing.T) {
	began := time.Unix(1e9, 0)
	// verdict looks at a Ready Node every second, on which a program exits every five seconds for a while.
	verdict := func(crashing time.Duration) (Verdict, time.Duration) {
		judge := ForAgent.Begin(began)
		for since := time.Second; since < time.Hour; since += time.Second {
			judge.Upset(began.Add(min(since, crashing).Truncate(5 * time.Second)))
			if v := judge.Look(true, began.Add(since)); v != Undecided {
				return v, since
			}
		}
		return Undecided, 0
	}
	v, after := verdict(time.Minute)
	require.Equal(t, Keep, v)
	require.Equal(t, time.Minute+ForAgent.Steady, after)
	v, after = verdict(time.Hour)
	require.Equal(t, Drop, v)
	require.Equal(t, ForAgent.Deadline+5*time.Second, after)
}
