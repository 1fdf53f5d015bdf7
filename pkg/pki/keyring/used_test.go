package keyring

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/pki"
)

func TestKeysThatWereRetiredOrAbortedDoNotComeBack(t *testing.T) {
	now := time.Now()
	fresh := func() pki.Authorities {
		a, err := pki.NewAuthorities(now)
		require.NoError(t, err)
		return *a
	}
	first, aborted, other := fresh(), fresh(), fresh()
	a, err := Abort(BeginCAs(first, aborted.Signers(), "seal", nil, now), now)
	require.NoError(t, err)
	require.NoError(t, CheckUnused(a, other.Signers()))
	require.ErrorContains(t, CheckUnused(a, aborted.Signers()), "server-ca")

	other.CAs[datadir.RequestHeaderCA], other.ServiceAccountKey = aborted.CAs[datadir.ClientCA], first.ServiceAccountKey
	require.ErrorContains(t, CheckUnused(a, other.Signers()), "key of request-header-ca and service.key before")

	a.Ring.UsedKeys = nil // as an earlier release has left it
	require.ErrorContains(t, CheckUnused(a, aborted.Signers()), "key of server-ca before")
}
