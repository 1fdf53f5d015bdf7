package release

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestServersStayWithinThreeMinorsOfEveryKubelet(t *testing.T) {
	now, next := Versions{"v0.4.0", "v1.40.0", "v3.7.4"}, Versions{"v0.5.0", "v1.41.0", "v3.7.4"}
	v := View{MinVersion: now, Servers: []Server{{Node: "a", Target: next.Quorate, Report: Report{Running: now, Staged: next}}}}
	v.Oldest = Kubelet{"d", "v1.38.1+quorate"}
	require.Equal(t, ReasonSnapshot, Next(v).Reason)
	v.Oldest.Version = "v1.37.2+quorate"
	require.Equal(t, ReasonRefused, Next(v).Reason)
	require.Contains(t, Next(v).Message, "the kubelet on d")
}
