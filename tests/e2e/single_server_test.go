package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/tests/harness"
)

func TestServerWithoutClusterFlagsIsAClusterOfOne(t *testing.T) {
	t.Parallel()
	a := harness.New(t).Add(t, harness.EtcdAndAPI)
	a.ClusterInit, a.Token = false, ""
	a.Start(t)
	members := harness.WaitVoters(t, a)
	a.WaitNode(t, a.Name, harness.IsReady, harness.Describes(a, members[0]))

	harness.Step(t, "it makes tokens that pin its CA", func(t *testing.T) {
		hash := sha256.Sum256([]byte(harness.ReadFile(t, a.Path(harness.FileServerCA))))
		serverToken, serverPassword := a.ReadToken(t, harness.FileToken)
		agentToken, agentPassword := a.ReadToken(t, harness.FileAgentToken)
		require.Regexp(t, fmt.Sprintf(`^K10%x::server:\w{16,}$`, hash), serverToken)
		require.Regexp(t, fmt.Sprintf(`^K10%x::node:\w{16,}$`, hash), agentToken)
		require.NotEqual(t, serverPassword, agentPassword)
		require.NotContains(t, a.Log(), serverPassword)
		require.NotContains(t, a.Log(), agentPassword)

		other := harness.New(t).Add(t, harness.EtcdOnly)
		other.Token = ""
		other.Start(t)
		_, otherPassword := other.ReadToken(t, harness.FileToken)
		require.NotEqual(t, serverPassword, otherPassword)
	})

	harness.Step(t, "a request against the last voter is refused and reset", func(t *testing.T) {
		a.SetRemove(t, a.Name, "true")
		a.WaitNode(t, a.Name, harness.ShowsNotRemoved(harness.ReasonLastVoter), harness.HasAnnotation(harness.AnnotationRemove, "false"))
		harness.Eventually(t, "a Warning gives the reason", a.HasEvents(t, a.Name, corev1.EventTypeWarning, harness.ReasonLastVoter, 1))
		require.NoError(t, a.Lists(members)(t.Context()))
	})

	harness.Step(t, "deleting its Node leaves its member", func(t *testing.T) {
		a.DeleteNode(t, a.Name)
		harness.Consistently(t, "the member stays", reactionTime, a.Lists(members))
		require.NoError(t, harness.Put(a.Kube(t)).Err)
	})

	harness.Step(t, "a restart keeps the member and the token and brings the Node back", func(t *testing.T) {
		before, _ := a.ReadToken(t, harness.FileToken)
		a.Restart(t)
		after, _ := a.ReadToken(t, harness.FileToken)
		require.Equal(t, before, after)
		require.NoError(t, a.Lists(members)(t.Context()))
		a.WaitNode(t, a.Name, harness.IsReady, harness.Describes(a, members[0]))
	})
}

func TestServerOnIPv6(t *testing.T) {
	t.Parallel()
	ip := harness.ClaimIPv6(t)
	a := harness.New(t).Add(t, harness.EtcdAndAPI)
	a.IP = ip
	a.Start(t)
	members := harness.WaitVoters(t, a)
	a.WaitNode(t, a.Name, harness.IsReady, harness.Describes(a, members[0]))
	a.WaitServing(t)
	requireEtcdctlLists(t, a, members)
	requireBindsOwnAddress(t, a)
}

// requireBindsOwnAddress asserts that s and its children listen on its node IP and nowhere else.
func requireBindsOwnAddress(t *testing.T, s *harness.Server) {
	t.Helper()
	listeners := s.Listeners(t)
	for _, port := range []uint16{harness.APIPort, harness.ServerPort, harness.EtcdPort, harness.PeerPort} {
		require.Contains(t, listeners, netip.AddrPortFrom(s.IP, port))
	}
	for _, listener := range listeners {
		require.Equal(t, s.IP, listener.Addr(), "something listens on %s", listener)
	}
}
