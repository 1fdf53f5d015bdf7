package stopcheck

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyTheLastReadyAPIServerOfSeveralMustStay(t *testing.T) {
	oneLeft := APIServers{{"a", true}, {"b", false}, {"c", false}}
	require.ErrorContains(t, oneLeft.CheckStop("a"), "on b or c first")
	require.NoError(t, oneLeft.CheckStop("b"), "a restart may be what repairs it")
	require.NoError(t, oneLeft.CheckStop("etcd-only"))
	require.False(t, oneLeft.Only("a"))

	require.NoError(t, APIServers{{"a", true}, {"b", true}, {"c", false}}.CheckStop("a"))
	require.NoError(t, APIServers{{"a", false}, {"b", false}}.CheckStop("a"))

	alone := APIServers{{"a", true}}
	require.NoError(t, alone.CheckStop("a"), "waiting would not help")
	require.True(t, alone.Only("a"))
	require.False(t, alone.Only("etcd-only"))
}
