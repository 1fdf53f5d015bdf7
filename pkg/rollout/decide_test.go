package rollout

import (
	"testing"

	"github.com/stretchr/testify/require"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func TestSpecToRestore(t *testing.T) {
	type followed = quorum.Declaration
	three := api.Spec{Size: 3, Version: "v0.2.0"}
	for name, c := range map[string]struct {
		saved, deleted cluster.SavedSpec
		followed       followed
		want           api.Spec
		complete       bool
	}{
		"a new cluster":  {complete: true},
		"the saved copy": {saved: cluster.SavedSpec{UID: "a", Spec: three}, followed: followed{Size: 3}, want: three, complete: true},
		"an edit just before the deletion": {
			saved: cluster.SavedSpec{UID: "a", Spec: three}, deleted: cluster.SavedSpec{UID: "a", Spec: api.Spec{Size: 3, Paused: true}}, followed: followed{Size: 3},
			want: api.Spec{Size: 3, Paused: true}, complete: true,
		},
		"the deletion of an earlier object": {
			saved: cluster.SavedSpec{UID: "b", Spec: three}, deleted: cluster.SavedSpec{UID: "a", Spec: api.Spec{Size: 1}}, followed: followed{Size: 3},
			want: three, complete: true,
		},
		"no copy yet": {followed: followed{Size: 3}, want: api.Spec{Size: 3}},
		"an earlier release has grown the cluster since": {
			saved: cluster.SavedSpec{UID: "a", Spec: three}, followed: followed{Size: 5}, want: api.Spec{Size: 5, Version: "v0.2.0", Paused: true},
		},
		"an earlier release has cleared the size since": {saved: cluster.SavedSpec{UID: "a", Spec: api.Spec{Size: 1}}},
		"a reset has paused it": {
			saved: cluster.SavedSpec{UID: "a", Spec: api.Spec{Size: 3}}, followed: followed{Size: 3, Paused: true}, want: api.Spec{Size: 3, Paused: true},
		},
	} {
		spec, complete := specToRestore(c.saved, c.deleted, c.followed)
		require.Equal(t, c.want, spec, name)
		require.Equal(t, c.complete, complete, name)
	}
}

func TestAMembersEntryOverridesTheVersion(t *testing.T) {
	spec := api.Spec{Version: "v0.2.0", Digests: map[string]api.Digest{"amd64": "all"}, Members: []api.MemberSpec{
		{Name: "canary", Version: "v0.3.0"}, {Name: "same", Version: "v0.2.0"},
	}}
	pinned := release.Target{Version: "v0.2.0", Digests: map[string]string{"amd64": "all"}}
	require.Equal(t, pinned, targetOf(spec, "other"))
	require.Equal(t, pinned, targetOf(spec, "same"), "the same version keeps its digests")
	require.Equal(t, release.Target{Version: "v0.3.0", Digests: map[string]string{}}, targetOf(spec, "canary"))

	servers := []model.Server{{Node: "other", Version: "v0.2.0"}, {Node: "canary", Version: "v0.2.0"}}
	require.True(t, WantsOtherVersion(spec, servers))
	require.False(t, WantsOtherVersion(spec, servers[:1]))
	require.False(t, WantsOtherVersion(api.Spec{}, servers))
}

func TestAnUpgradeCoversTheServersThatStay(t *testing.T) {
	list := model.Roster{ClusterID: 2, Servers: []model.Server{{Node: "a", Cluster: 2}, {Node: "retired", Cluster: 2}, {Node: "before-reset", Cluster: 1}}}
	ledger := quorum.Ledger{Retired: []string{"retired"}}
	entries, refusal := ToUpgrade(api.Spec{Members: []api.MemberSpec{{Name: "a"}}}, list, ledger)
	require.Nil(t, refusal)
	require.Equal(t, list.Servers[:1], entries)
	for _, name := range []string{"retired", "before-reset", "typo"} {
		_, refusal = ToUpgrade(api.Spec{Members: []api.MemberSpec{{Name: name}}}, list, ledger)
		require.True(t, refusal.Halted())
		require.Contains(t, refusal.Message, name)
	}
}

func TestAResetPausesASpecThatWouldChangeSomething(t *testing.T) {
	require.False(t, MustPause(api.Spec{}))
	for _, spec := range []api.Spec{{Size: 3}, {Version: "v0.2.0"}, {Members: []api.MemberSpec{{Name: "a"}}}} {
		require.True(t, MustPause(spec))
		spec.Paused = true
		require.False(t, MustPause(spec))
	}
}

func TestOnlyAResizeThatGoesOnIsNoHalt(t *testing.T) {
	for sizing, halted := range map[*quorum.Refusal]bool{
		nil: false, {Reason: quorum.Resizing}: false, {Reason: quorum.Blocked}: true, {Reason: quorum.MissingServers}: true,
	} {
		p := progressOf(api.EtcdCluster{}, release.Versions{}, nil, sizing)
		require.Equal(t, halted, p.Halted)
		require.Equal(t, sizing == nil, p.Reason == "")
	}
}

func TestEachServersRole(t *testing.T) {
	view := quorum.View{
		Members:  quorum.Members{{ID: 1, Name: "a-00000001"}, {ID: 2, Name: "b-00000002", Learner: true}},
		Ledger:   quorum.Ledger{Retired: []string{"c"}, Declaration: quorum.Declaration{Size: 1}},
		Standbys: []quorum.Standby{{Name: "d-00000004", PeerURL: "https://192.0.2.4:2380"}},
	}
	var roles []api.ServerRole
	for _, s := range describe(model.Roster{Servers: []model.Server{{Node: "a"}, {Node: "b"}, {Node: "c"}, {Node: "d"}, {Node: "e"}}}, view) {
		roles = append(roles, s.Role)
	}
	require.Equal(t, []api.ServerRole{api.ServerVoter, api.ServerLearner, api.ServerRetired, api.ServerStandby, api.ServerNoMember}, roles)
}
