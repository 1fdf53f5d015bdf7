package rotation

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/rollout/agents"
)

func newKeys(t *testing.T) pki.Authorities {
	a, err := pki.NewAuthorities(time.Now())
	require.NoError(t, err)
	return *a
}

func requireRefusal(t *testing.T, err error, says string) {
	t.Helper()
	require.ErrorContains(t, err, says)
	require.True(t, serverapi.HasStatus(err, http.StatusConflict))
}

func TestEveryServerMustTakePart(t *testing.T) {
	for says, edit := range map[string]func([]Server){
		"server b does not answer":         func(s []Server) { s[1].Report = Report{} },
		"server a is not ready (starting)": func(s []Server) { s[0].Unready = "starting" },
		"no server runs the Kubernetes":    func(s []Server) { s[0].Encryption, s[1].Encryption = model.NoAPIServer, model.NoAPIServer },
	} {
		servers := newView(2, 2).Servers
		edit(servers)
		_, err := planFor(servers, nil)
		requireRefusal(t, err, says)
	}
	plan, err := planFor(newView(3, 3).Servers, newView(3, 3).Members)
	require.NoError(t, err)
	require.Equal(t, Plan{Servers: []string{"a", "b", "c"}}, plan)
	two := newView(3, 2)
	plan, err = planFor(two.Servers, two.Members)
	require.NoError(t, err)
	require.Contains(t, plan.Warnings[0], "the API pauses")
	two.Members[0].Witness, two.Members[1].Witness = quorum.Paired, quorum.Paired
	plan, err = planFor(two.Servers, two.Members)
	require.NoError(t, err)
	require.Empty(t, plan.Warnings)
}

func TestTheKeyRotatesOnlyIfAllUseIt(t *testing.T) {
	beside := func(e model.Encryption) []Server {
		return []Server{{"a", Report{Encryption: model.EncryptionOn}}, {"b", Report{Encryption: e}}}
	}
	require.NoError(t, checkEncryption(beside(model.NoAPIServer)))
	require.True(t, allEncrypt(beside(model.NoAPIServer)))
	requireRefusal(t, checkEncryption(beside(model.EncryptionOff)), "server b does not encrypt")
	requireRefusal(t, checkEncryption(beside(model.EncryptionOwn)), "server b has an encryption-provider-config")
	require.False(t, allEncrypt(beside(model.EncryptionOff)))
}

func TestWhoMayBeLeftOut(t *testing.T) {
	list := model.Roster{Members: newView(1, 1).Members, Servers: []model.Server{{Node: "a"}, {Node: "standby"}}}
	reports := map[string]agents.Report{"agent": {}}
	require.NoError(t, checkWithout([]string{"standby", "agent"}, list, reports))
	requireRefusal(t, checkWithout([]string{"agent", "a"}, list, reports), "`quorate member remove a-00000000`")
	requireRefusal(t, checkWithout([]string{"typo"}, list, reports), `"typo" is neither`)
}

func TestEveryAgentMustHaveReported(t *testing.T) {
	reports, older := map[string]agents.Report{"d": {Trust: "cas"}, "new": {}, "old": {}}, []string{"old"}
	_, err := agentsToFollow(reports, nil, older)
	requireRefusal(t, err, "the agent on old is older than the last release; upgrade it by hand to 481f58b")
	_, err = agentsToFollow(reports, older, older)
	requireRefusal(t, err, "the agent on new has not been heard from")
	nodes, err := agentsToFollow(reports, []string{"new", "old"}, older)
	require.NoError(t, err)
	require.Equal(t, []string{"d"}, nodes)
}

func TestARequestDuringARotation(t *testing.T) {
	next, other, now := newKeys(t), newKeys(t), time.Now()
	s := model.Secrets{Authorities: keyring.BeginCAs(newKeys(t), next.Signers(), "seal", nil, now)}
	for _, phase := range []pki.CAPhase{pki.Trusting, pki.Issuing} {
		require.Equal(t, phase, s.Ring.CAPhase)
		for _, harmless := range []Request{{}, {Own: next.Signers()}, {Without: []string{"d"}, DryRun: true}} {
			same, err := resume(s, harmless, now)
			require.NoError(t, err)
			require.Equal(t, s, same)
		}
		_, err := resume(s, Request{Own: other.Signers()}, now)
		requireRefusal(t, err, "a rotation to other CAs is under way")
		without, err := resume(s, Request{Without: []string{"d"}}, now)
		require.NoError(t, err)
		require.Equal(t, []string{"d"}, without.Ring.Without)

		s.Authorities, err = advanced(s.Authorities, s.Ring.Serial, now)
		require.NoError(t, err)
	}
}

func TestASharedRootGetsAWarning(t *testing.T) {
	old, next, root := newKeys(t), newKeys(t), newKeys(t)
	require.Empty(t, warnings(old, next.ServerCA()))
	ca := old.CAs[datadir.ServerCA]
	ca.Cert = slices.Concat(ca.Cert, root.ServerCA())
	old.CAs[datadir.ServerCA] = ca
	require.Contains(t, warnings(old, slices.Concat(next.ServerCA(), root.ServerCA()))[0], "share a root")
}
