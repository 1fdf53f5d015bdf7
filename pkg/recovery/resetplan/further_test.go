package resetplan

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/epoch"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func logOf(node string, term, index uint64, revision int64) Reach {
	return Reach{Node: node, Epoch: 1, Cluster: 7, Term: term, Index: index, Revision: revision}
}

func storeAt(location string, revision int64) Reach {
	return Reach{Store: location, Epoch: 1, Cluster: 7, Revision: revision}
}

func TestNothingThatGoesFurtherIsDropped(t *testing.T) {
	own := logOf("", 3, 120, 100)
	pending, learner, folder := logOf("b", 3, 121, 100), logOf("l", 3, 500, 400), storeAt("/backups", 150)
	pending.Pending, learner.Learner, folder.Node = 1, true, "b"
	for name, tc := range map[string]struct {
		kept   Reach
		others []Reach
		says   string
	}{
		"alone":                           {own, nil, ""},
		"level with all":                  {own, []Reach{logOf("b", 3, 120, 100), storeAt("s3://b/f", 100)}, ""},
		"a deposed leader's longer log":   {own, []Reach{logOf("b", 2, 130, 100)}, ""},
		"a timeline that was given up":    {own, []Reach{{Store: "/old", Cluster: 5, Revision: 900}}, ""},
		"a store":                         {own, []Reach{storeAt("s3://b/f", 101)}, "s3://b/f goes further.*revision 101 against 100.*restore-path s3://b/f` instead.*accept-loss"},
		"a store with an awkward name":    {own, []Reach{storeAt("/it's $HOME", 101)}, `restore-path '/it'\\''s \$HOME'`},
		"a later reset":                   {own, []Reach{{Store: "/new", Epoch: 2, Cluster: 8, Revision: 5}}, "epoch 2, from a later reset"},
		"an entry that is not applied":    {own, []Reach{pending}, "entry 121 of term 3.*stop quorate on b and run `quorate server --cluster-reset` there"},
		"a shorter log of a later term":   {own, []Reach{logOf("b", 4, 119, 99)}, "on b"},
		"the furthest of several":         {own, []Reach{logOf("b", 3, 130, 110), logOf("c", 3, 140, 120), storeAt("/f", 120), learner}, "on c"},
		"a store beyond every server":     {own, []Reach{logOf("b", 3, 130, 110), storeAt("/f", 111)}, "restore-path /f`"},
		"another server's folder":         {own, []Reach{folder}, "stop quorate on b and run `.*restore-path /backups` there"},
		"only a learner":                  {own, []Reach{learner}, "is a learner"},
		"a restore behind this data dir":  {storeAt("/f", 99), []Reach{own}, "this server's log goes further than the backup store /f.*without --cluster-reset-restore-path"},
		"a restore behind a server's log": {storeAt("/f", 100), []Reach{pending}, "1 more log entries.*on b"},
		"a restore that is level":         {storeAt("/f", 100), []Reach{own, storeAt("/f", 100)}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			err := History{}.CheckLoss(tc.kept, Evidence{Reaches: tc.others})
			if tc.says == "" {
				require.NoError(t, err)
				return
			}
			require.ErrorAs(t, err, new(*Loss))
			require.Regexp(t, tc.says, err.Error())
		})
	}
}

func TestWhatCannotBeReadIsNotTakenToBeBehind(t *testing.T) {
	down := errors.New("the store is down")
	err := History{}.CheckLoss(logOf("", 1, 1, 1), Evidence{Unread: []error{down}})
	require.ErrorIs(t, err, down)
	require.ErrorContains(t, err, acceptLoss)
}

func TestAResetMayChooseAgainstAReportedRival(t *testing.T) {
	remembered := []state.Contents{{Peers: clusterAt(7, 1, "a"), Epochs: epoch.Record{Rivals: []epoch.Rival{{Cluster: 8, Epoch: 2}}}}}
	own, rival := logOf("", 1, 1, 1), Evidence{Reaches: []Reach{{Store: "s3://b", Epoch: 2, Cluster: 8, Revision: 9}}}
	require.NoError(t, NewHistory(remembered, nil, true).CheckLoss(own, rival))
	require.Error(t, NewHistory(remembered, nil, false).CheckLoss(own, rival))
}

func TestAnAcceptedLossGoesBeyondTheEpochThatItGivesUp(t *testing.T) {
	past := NewHistory([]state.Contents{{Peers: clusterAt(7, 1, "a")}}, nil, true)
	next, reset := past.GoOn(logOf("", 1, 1, 42)).Beyond(Evidence{Reaches: []Reach{{Epoch: 4}}}).Next(9, quorum.Member{}, time.Now())
	require.EqualValues(t, 5, next.Epoch)
	require.Equal(t, epoch.Point{Cluster: 7, Revision: 42}, reset.From)
}

func TestABundleThatIsOutOfDateIsRefused(t *testing.T) {
	end := storeAt("", 100)
	fenced := Survey{Moves: []model.Migration{{Export: model.Export{ID: "e", Fenced: true}, Revoked: []string{"earlier"}}}}
	fenced.Reaches = []Reach{storeAt("s3://b", 100)}
	require.NoError(t, CheckImport("e", end, fenced))
	for phrase, s := range map[string]Survey{
		"restored already, and serves": {QuorumAt: "b", Alive: model.Roster{Origin: "e"}},
		"still has a quorum":           {QuorumAt: "b"},
		"was aborted, so":              {Moves: []model.Migration{{}, {Revoked: []string{"e"}}}},
		"s3://b goes further":          {Evidence: Evidence{Reaches: []Reach{storeAt("s3://b", 101)}}},
		"cannot find out":              {Clock: errors.New("the clock")},
	} {
		require.ErrorContains(t, CheckImport("e", end, s), phrase)
	}
}
