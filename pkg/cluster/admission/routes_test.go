package admission

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

func TestAServerFromBeforeTheOldestReleaseCannotJoin(t *testing.T) {
	check := func(body string, secrets model.Secrets) error {
		var request serverapi.JoinRequest
		require.NoError(t, json.Unmarshal([]byte(body), &request))
		return checkRelease(request, secrets)
	}
	var first, rotated model.Secrets
	rotated.Ring.Serial = 1

	err := check(`{"node": "b", "id": "1"}`, first)
	require.ErrorContains(t, err, "server b is older than 481f58b; upgrade to release 481f58b there first")
	require.True(t, serverapi.Final(err), "the joiner prints it and stops")
	require.NoError(t, check(`{"node": "b", "id": "1", "hosts": ["b"]}`, first), "481f58b joins")
	require.NoError(t, check(`{"node": "b", "id": "1"}`, rotated), "481f58b fetches the keys of a rotation that it has missed")
}
