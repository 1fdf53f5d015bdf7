package pair

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func TestWhatAnOutcomeShows(t *testing.T) {
	b, w, began := quorum.Member{ID: 2, Name: "b-00000000"}, pairing.Address{Name: "w"}, time.Unix(1, 0)
	for name, c := range map[string]struct {
		outcome
		after    time.Duration
		standing quorum.Witnessed
		problem  api.ProblemReason
	}{
		"paired":                     {outcome{Other: b, Pairing: "id"}, time.Hour, quorum.Paired, ""},
		"b has just become a voter":  {outcome{}, time.Hour, quorum.Pairing, ""},
		"about to pair":              {outcome{Other: b, Err: pairing.ErrPairing}, time.Second, quorum.Pairing, ""},
		"never pairing":              {outcome{Other: b, Err: errors.New("b refuses")}, pairingTime, "", api.ProblemWitnessUnusable},
		"the witness is down":        {outcome{Other: b, Err: pairing.ErrUnusable}, 0, "", api.ProblemWitnessUnusable},
		"the contents differ":        {outcome{Other: b, Err: errDisputed}, 0, "", ""},
		"they differ, and b is lost": {outcome{Other: b, Lost: true, Err: errDisputed}, quietTime, "", api.ProblemCannotGoOnAlone},
		"both are starting":          {outcome{Other: b, Lost: true, Err: pairing.ErrRestarted}, time.Second, quorum.Pairing, ""},
		"only this one has started":  {outcome{Other: b, Lost: true, Err: pairing.ErrRestarted}, pairingTime, "", api.ProblemCannotGoOnAlone},
		"the other has gone on":      {outcome{Other: b, Lost: true, Err: pairing.ErrOutvoted}, pairingTime, "", api.ProblemOutvoted},
		"paired with an earlier one": {outcome{Other: quorum.Member{ID: 3}, Pairing: "id"}, 0, quorum.Pairing, ""},
	} {
		t.Run(name, func(t *testing.T) {
			o, now := c.outcome.after(outcome{}, began), began.Add(c.after)
			o = c.outcome.after(o, now)
			require.Equal(t, c.standing, o.standing(b.ID, w, now))
			require.Empty(t, o.standing(b.ID, pairing.Address{}, now), "without a witness")
			require.Empty(t, o.standing(0, w, now), "without two voters")
			var problem api.ProblemReason
			for _, p := range o.problems("a", w, now) {
				problem = p.Reason
			}
			require.Equal(t, c.problem, problem)
		})
	}
}
