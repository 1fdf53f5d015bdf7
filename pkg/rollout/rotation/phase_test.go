package rotation

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/rollout/agents"
)

func TestWhomAPhaseWaitsFor(t *testing.T) {
	var entries []model.Server
	for i, node := range []string{"retired", "retired-off", "up", "off", "out-off", "out-behind", "out-back"} {
		entries = append(entries, model.Server{Node: node, URL: "/" + node, Retired: i < 2})
	}
	behind, back := Report{Stored: "old"}, Report{Stored: "new"}
	reports := map[string]Report{"/retired": behind, "/up": behind, "/out-behind": behind, "/out-back": back}
	without := []string{"out-off", "out-behind", "out-back"}
	servers, urls := Awaited(model.Roster{Servers: entries}, reports, without, "new")
	require.Equal(t, []string{"out-off", "out-behind"}, LeftOut(without, servers))
	require.Equal(t, []Server{{"retired", behind}, {"up", behind}, {"off", Report{}}, {"out-back", back}}, servers)
	require.Equal(t, map[string]string{"retired": "/retired", "up": "/up", "off": "/off", "out-back": "/out-back"}, urls)

	all := map[string]agents.Report{"done": {Trust: "new"}, "behind": {Trust: "old"}, "unheard": {}, "out": {Trust: "old"}}
	require.Equal(t, []string{"behind", "unheard"}, lacking(all, "new", []string{"out"}))
}

func TestOnlyThePhaseThatWasReachedAdvances(t *testing.T) {
	now, next := time.Now(), newKeys(t)
	steps := func(a pki.Authorities) (all []string) {
		for !a.Ring.Resting() {
			all = append(all, Describe(a.Ring.CAPhase, a.Ring.KeyPhase))
			require.Less(t, len(all), 4)
			var err error
			a, err = advanced(a, a.Ring.Serial, now)
			require.NoError(t, err)
		}
		return all
	}
	begun := keyring.BeginCAs(newKeys(t), next.Signers(), "seal", nil, now)
	require.Equal(t, []string{"trusting the new CAs (step 1 of 3)", "issuing from the new CAs (step 2 of 3)"}, steps(begun))
	require.Equal(t, []string{"adding the new key (step 1 of 3)", "encrypting with the new key (step 2 of 3)", "dropping the old key (step 3 of 3)"},
		steps(keyring.BeginKey(next, now)))

	aborted, err := keyring.Abort(begun, now)
	require.NoError(t, err)
	same, err := advanced(aborted, begun.Ring.Serial, now)
	require.NoError(t, err)
	require.Equal(t, aborted, same, "no host has reached the phase that the abort began")
}

func TestACommandShowsOnlyStepsOfThePresentPhase(t *testing.T) {
	var r Rotation
	s := Status{CAPhase: pki.Trusting, Progress: r.progress(pki.Ring{CAPhase: pki.Trusting}, "restarting a")}
	require.Equal(t, "restarting a", s.Step())
	s.CAPhase = pki.Issuing
	require.Empty(t, s.Step())
	s.Progress.Rotation = nil
	require.Equal(t, "trusting the new CAs (step 1 of 3): restarting a", s.Step(), "from a server of the last release")
	s.Progress = &health.Progress{Reason: "Resizing", Message: "b is joining"}
	require.Equal(t, "b is joining", s.Step())
	s.Progress.Reason = health.CARotationUnfinished
	require.Empty(t, s.Step())

	s = Status{KeyPhase: pki.AddingKey, Progress: r.progress(pki.Ring{KeyPhase: pki.AddingKey}, "restarting a")}
	require.Equal(t, "restarting a", s.Step())
	s.KeyPhase = pki.Reencrypting
	require.Empty(t, s.Step())
}
