package leader

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// threeVoters returns a view of the healthy members of the Nodes a, b and c. The first leads.
func threeVoters() quorum.View {
	v := quorum.View{Cluster: 9, Leader: 1, Ledger: quorum.Ledger{Cluster: 9}, NodesKnown: true}
	for i, node := range []string{"a", "b", "c"} {
		v.Members = append(v.Members, quorum.Member{ID: quorum.ID(i + 1), Name: node + "-00000001", PeerURL: node, Health: quorum.Healthy})
		v.Nodes = append(v.Nodes, quorum.Node{Name: node, UID: node, Etcd: true})
	}
	v.Compared = quorum.Alike(v.Members)
	return v
}

func TestARemovalRestsOnTheNodeAsItIsNow(t *testing.T) {
	annotated := quorum.Node{Name: "b", UID: "b", Etcd: true, Remove: "true"}
	for name, tc := range map[string]struct {
		now  quorum.Node
		err  error
		want string
	}{
		"still annotated": {now: annotated, want: "remove b-00000001 (Annotation)"},
		"cancelled":       {now: quorum.Node{Name: "b", UID: "b", Etcd: true, Remove: "false"}, want: "add d-00000001 as a learner at d"},
		"gone":            {want: "add d-00000001 as a learner at d"},
		"no API":          {now: annotated, err: errors.New("refused"), want: "add d-00000001 as a learner at d"},
	} {
		v := threeVoters()
		v.Nodes[1], v.Requests = annotated, []quorum.Request{{Want: quorum.WantJoin, Name: "d-00000001", PeerURL: "d"}}
		var read []string
		plan := decide(v, func(node string) (quorum.Node, bool, error) {
			read = append(read, node)
			return tc.now, tc.now.Name != "", tc.err
		})
		require.Equal(t, tc.want, plan.Step.String(), name)
		require.Equal(t, []string{"b"}, read, name)
		require.Equal(t, annotated, v.Nodes[1], "%s: the published view has changed", name)
	}
}

func TestOnlyFinishedStepsAreAnnounced(t *testing.T) {
	remove, retire := quorum.Step{Action: quorum.Remove, ID: 2}, quorum.Step{Action: quorum.Retire, Name: "b"}
	ledger := quorum.Ledger{InFlight: &remove}
	require.Nil(t, completes(ledger, remove))
	require.Nil(t, completes(ledger, quorum.Step{Action: quorum.Abandon}))
	require.Equal(t, &remove, completes(ledger, quorum.Step{Action: quorum.Settle}))
	require.Equal(t, &retire, completes(ledger, retire))
}

func TestADeclinedChangeExplainsItsOwnNodeForAMoment(t *testing.T) {
	now := time.Now()
	d := declined{quorum.Step{Action: quorum.Remove, Node: "b"}, now}
	require.Equal(t, quorum.Settling, d.refusal("b", now.Add(time.Second)).Reason)
	require.Nil(t, d.refusal("c", now))
	require.Nil(t, d.refusal("b", now.Add(3*time.Second)))
}

func TestFreeingSpace(t *testing.T) {
	// Sizes are in hundredths of the quota.
	type db struct {
		size, inUse int64
		down        bool
	}
	lean, wasteful, full, down := db{size: 10, inUse: 10}, db{size: 40, inUse: 10}, db{size: 100, inUse: 100}, db{down: true}
	for name, tc := range map[string]struct {
		dbs              []db
		alarm, compacted bool
		want             spaceAction
		member           quorum.ID
	}{
		"nothing to gain":                    {dbs: []db{lean, lean, lean}},
		"a follower before the leader":       {dbs: []db{wasteful, wasteful, lean}, want: defragmentMember, member: 2},
		"the leader hands over":              {dbs: []db{wasteful, lean, lean}, want: handOverFirst, member: 1},
		"a lone leader cannot":               {dbs: []db{wasteful}, want: defragmentMember, member: 1},
		"not while a member is down":         {dbs: []db{lean, wasteful, down}},
		"unless etcd takes no writes":        {dbs: []db{lean, wasteful, down}, alarm: true, want: defragmentMember, member: 2},
		"a follower finds out what is free":  {dbs: []db{full, full, full}, alarm: true, compacted: true, want: defragmentMember, member: 2},
		"and so does a lone leader":          {dbs: []db{full}, alarm: true, compacted: true, want: defragmentMember, member: 1},
		"live data keeps the alarm":          {dbs: []db{full, full, full}, alarm: true, want: keepAlarm, member: 1},
		"room clears it":                     {dbs: []db{lean, lean, lean}, alarm: true, compacted: true, want: clearAlarm},
		"although a full member is not back": {dbs: []db{lean, lean, {100, 100, true}}, alarm: true, want: clearAlarm},
	} {
		s := space{leader: 1, alarm: tc.alarm, compacted: tc.compacted}
		for i, d := range tc.dbs {
			m := threeVoters().Members[i]
			if d.down {
				m.Health = quorum.Silent
			}
			s.storage = append(s.storage, quorum.Storage{Member: m, Size: d.size << 20, InUse: d.inUse << 20, Quota: 100 << 20})
		}
		action, member := s.next()
		require.Equal(t, tc.want, action, name)
		require.Equal(t, tc.member, member.ID, name)
	}
}

func TestAnImpairedLeaderHandsOverOnlyToASoundVoter(t *testing.T) {
	members := threeVoters().Members
	members[1].Impaired = true
	require.True(t, hasSoundSuccessor(members, 1))
	members[2].Health = quorum.Lagging
	require.False(t, hasSoundSuccessor(members, 1))
	require.False(t, hasSoundSuccessor(members[:1], 1))
}
