package epoch

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

func TestDecide(t *testing.T) {
	const old, next quorum.ID = 1, 2
	reset := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	around := func(from, to time.Duration) Stretch { return Stretch{reset.Add(from), reset.Add(to)} }
	for name, tc := range map[string]struct {
		change func(*Own, *Claim)
		want   verdict
	}{
		"off at the time of the reset":   {func(*Own, *Claim) {}, join},
		"started with the others since":  {func(o *Own, _ *Claim) { o.Stretch = around(time.Minute, time.Minute+Grace) }, join},
		"served only before":             {func(o *Own, _ *Claim) { o.Stretch = around(-time.Hour, -time.Second) }, join},
		"had a quorum during the reset":  {func(o *Own, _ *Claim) { o.Stretch = around(-time.Second, time.Second) }, refuse},
		"has served for long since":      {func(o *Own, _ *Claim) { o.Stretch = around(time.Minute, time.Hour) }, refuse},
		"did so in an earlier run":       {func(o *Own, _ *Claim) { o.Record.ServedUntil = reset.Add(time.Hour) }, refuse},
		"was itself made by a later one": {func(o *Own, _ *Claim) { o.Record.Reset = Reset{Cluster: old, At: reset.Add(time.Hour)} }, refuse},
		"has refused before":             {func(o *Own, _ *Claim) { o.Record.Rivals = []Rival{{Cluster: next, Refused: true}} }, refuse},
		"has been overruled": {func(o *Own, c *Claim) {
			o.Stretch, c.Record.Reset.Overrules = around(-time.Hour, time.Hour), []quorum.ID{old}
		}, join},
		"the same epoch":                   {func(o *Own, _ *Claim) { o.Peers.Epoch = 1 }, report},
		"the destination of a move":        {func(_ *Own, c *Claim) { c.Peers.Origin = "export" }, report},
		"an older release's, at a peer":    {func(_ *Own, c *Claim) { c.Record = Record{} }, join},
		"an older release's, which called": {func(_ *Own, c *Claim) { c.Record, c.URL = Record{}, "" }, report},
		"a lower epoch":                    {func(o *Own, _ *Claim) { o.Peers.Epoch = 2 }, ignore},
		"a lower epoch that stays": {func(o *Own, c *Claim) {
			o.Peers.Epoch, c.Serving, c.Record.Rivals = 2, true, []Rival{{Cluster: old}}
		}, report},
	} {
		t.Run(name, func(t *testing.T) {
			own := Own{Peers: model.Roster{ClusterID: old}, Record: Record{Cluster: old}}
			claim := Claim{
				URL:    "https://x",
				Peers:  model.Roster{ClusterID: next, Epoch: 1, Servers: []model.Server{{Node: "x", URL: "https://x", Cluster: next}}},
				Record: Record{Cluster: next, Reset: Reset{Cluster: next, At: reset}},
			}
			tc.change(&own, &claim)
			out := Decide(own, []Claim{claim}, reset.Add(2*time.Hour))
			rival, _ := out.Record.rival(next)
			require.Equal(t, tc.want == join, out.Join != nil, "joins")
			require.Equal(t, tc.want == report || tc.want == refuse, len(out.Rivals) > 0, "reports")
			require.Equal(t, tc.want == refuse, rival.Refused, "refuses for good")
		})
	}
}

func TestNewsThatComesBetweenTwoAnswersOfTheQuorumWaitsForTheNext(t *testing.T) {
	at := func(ms int) time.Time { return time.UnixMilli(int64(1_000_000 + ms)) }
	own := model.Roster{ClusterID: 1}
	news := []Claim{{URL: "https://x", Peers: model.Roster{ClusterID: 2, Epoch: 1}, Record: Record{Reset: Reset{Cluster: 2, At: at(200)}}}}
	serving := NewMemory(own, Record{})
	serving.Confirm(own, at(0))
	rivals, left := serving.Weigh(news, at(600))
	require.Empty(t, rivals)
	require.Zero(t, left)

	silent := serving
	_, left = silent.Weigh(news, at(5000))
	require.Equal(t, own.ClusterID, left)

	serving.Confirm(own, at(1000))
	rivals, left = serving.Weigh(news, at(9000))
	require.Equal(t, []string{"https://x"}, rivals)
	require.Zero(t, left)
}

func TestAServerTakesOverItsPeersRefusal(t *testing.T) {
	own := Own{Peers: model.Roster{ClusterID: 1}}
	peer := Claim{Peers: own.Peers, Record: Record{Cluster: 1, Rivals: []Rival{{Cluster: 2, Epoch: 1, Refused: true}}}}
	rival := Claim{URL: "https://x", Peers: model.Roster{ClusterID: 2, Epoch: 1}}
	require.NotNil(t, Decide(own, []Claim{rival}, time.Time{}).Join)
	require.Nil(t, Decide(own, []Claim{rival, peer}, time.Time{}).Join)
}

func TestTheTimeOfAResetIsReadOnItsOwnClock(t *testing.T) {
	now, theirs := time.Unix(1000, 0), time.Unix(5000, 0)
	claim := Claim{Peers: model.Roster{ClusterID: 2}, Now: theirs, Record: Record{Reset: Reset{Cluster: 2, At: theirs.Add(-time.Minute)}}}
	require.Equal(t, now.Add(-time.Minute), claim.Received(now).Record.Reset.At)
}

func TestAFailedWriteIsRepeated(t *testing.T) {
	var writes int
	write := func(model.Roster, Record) error {
		if writes++; writes == 1 {
			return errors.New("the disk is full")
		}
		return nil
	}
	var m Memory
	require.True(t, m.Confirm(model.Roster{ClusterID: 7}, time.Unix(1, 0)))
	require.Error(t, m.Save(write))
	require.NoError(t, m.Save(write))
	require.NoError(t, m.Save(write))
	require.Equal(t, 2, writes)
}
