package recovery

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
)

func TestARestoreDoesNoHarmUnasked(t *testing.T) {
	rotated, suspect := source{rotatedLater: true}, []string{"x.delta"}
	remembered := rotated
	remembered.newest.Ring.Serial = 1
	for name, tc := range map[string]struct {
		plan
		want string
	}{
		"a sound point":                  {},
		"retired CAs":                    {plan{source: rotated}, "would bring back the old ones"},
		"the data dir has the new ones":  {plan{source: remembered}, ""},
		"a copy gets CAs of its own":     {plan{source: rotated, request: config.Restore{Copy: true}}, ""},
		"what a corrupt member wrote":    {plan{suspects: suspect}, "x.delta"},
		"a copy of that":                 {plan{suspects: suspect, request: config.Restore{Copy: true}}, "x.delta"},
		"both, and the loss is accepted": {plan{source: rotated, suspects: suspect, request: config.Restore{AcceptLoss: true}}, ""},
	} {
		if err := tc.refusal(); tc.want == "" {
			require.NoError(t, err, name)
		} else {
			require.ErrorContains(t, err, tc.want, name)
			require.ErrorContains(t, err, "--cluster-reset-accept-loss", name)
		}
	}
}
