package roles

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/cluster/model"
)

const (
	onA, onB, earlierOnA identity = "a_quorate-2", "b_quorate-1", "a_quorate-1"
	// upstreamOnB is the identity that a child of the last release gives itself.
	upstreamOnB identity = "b_0f8fad5b-d9cb-469f-a165-70867728950e"
)

var start = time.Unix(1e9, 0)

func TestWhenALeaseMayBeTaken(t *testing.T) {
	all := model.Roster{Servers: []model.Server{{Node: "a"}, {Node: "b"}}}
	down := liveness.Verdict{Down: []string{"b"}}
	for name, c := range map[string]struct {
		holder  identity
		record  claim
		verdict liveness.Verdict
		roster  model.Roster
		age     time.Duration
		want    cause
	}{
		"nobody holds it":                  {want: vacant},
		"a try failed halfway":             {holder: onA, want: vacant},
		"its holder is well":               {holder: onB, record: claim{Holder: onB}, roster: all, age: 14 * time.Second},
		"its holder has only just won":     {holder: onB, record: claim{Holder: earlierOnA, Released: true}, roster: all},
		"its holder has let go":            {holder: onB, record: claim{Holder: onB, Released: true}, roster: all, want: released},
		"this server crashed with it":      {holder: earlierOnA, record: claim{Holder: earlierOnA}, want: released},
		"its holder's server is down":      {holder: onB, verdict: down, roster: all, want: serverLost},
		"a reset left its holder out":      {holder: onB, roster: model.Roster{Servers: all.Servers[:1]}, want: serverLost},
		"this server knows of no others":   {holder: onB},
		"it has expired":                   {holder: onB, roster: all, age: 15 * time.Second, want: expired},
		"an unfenced holder is down":       {holder: upstreamOnB, verdict: down, roster: all, age: 14 * time.Second},
		"an unfenced holder's has expired": {holder: upstreamOnB, roster: all, age: 15 * time.Second, want: expired},
	} {
		seen := seenLease{}.after(seenLease{holder: c.holder, duration: leaseDuration, lost: c.holder.lostTo("a", c.verdict, c.roster)}, start)
		require.Equal(t, c.want, mayTake(onA, seen, c.record, start.Add(c.age)), name)
	}
}

func TestOnlyARenewalPutsOffTheExpiry(t *testing.T) {
	look := seenLease{holder: onB, version: "1", duration: leaseDuration}
	seen := seenLease{}.after(look, start).after(look, start.Add(time.Second))
	require.Equal(t, start.Add(leaseDuration), seen.expiry())
	look.version = "2"
	require.Equal(t, start.Add(time.Minute+leaseDuration), seen.after(look, start.Add(time.Minute)).expiry())
}

func TestAServerThatTookTheLeaseWhileItCountedAsDownKeepsIt(t *testing.T) {
	seen := seenLease{}.after(seenLease{holder: earlierOnA}, start)
	for i, c := range []struct {
		lost bool
		want cause
	}{{true, none}, {true, none}, {false, none}, {true, serverLost}} {
		seen = seen.after(seenLease{holder: onB, duration: leaseDuration, lost: c.lost}, start)
		require.Equal(t, c.want, mayTake(onA, seen, claim{Holder: onB}, start), i)
	}
}

func TestWhenATermEnds(t *testing.T) {
	ago := func(seconds int) time.Time { return start.Add(-time.Duration(seconds) * time.Second) }
	for name, c := range map[string]struct {
		term
		want cause
	}{
		"all is well":                      {term{renewed: ago(9), heard: ago(5)}, none},
		"an unfenced successor may come":   {term{renewed: ago(10), heard: start}, unrenewed},
		"every successor would fence it":   {term{renewed: ago(59), heard: start, allFence: true}, none},
		"the server has long been cut off": {term{renewed: ago(60), heard: start, allFence: true}, unrenewed},
		"the child is frozen":              {term{renewed: start, heard: ago(6)}, silent},
		"its API has failed one check":     {term{renewed: start, heard: start, apiDown: start}, none},
		"its API stays down":               {term{renewed: start, heard: start, apiDown: ago(1)}, apiDown},
		"the cluster is another":           {term{renewed: start, heard: start, reset: true}, newCluster},
	} {
		require.Equal(t, c.want, c.mustEnd(start), name)
	}
}
