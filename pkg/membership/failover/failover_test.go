package failover

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// patience returns how long a silence must last before the leader is lost, or 0 if a minute does not do.
func stuckAfter(d detector) time.Duration {
	for waited := tick; waited < time.Minute; waited += tick {
		if d = d.afterTick(tick, 7); d.lost() {
			return waited
		}
	}
	return 0
}

// after returns a detector that has had n answers, each so late.
func after(d detector, n int, late time.Duration) detector {
	for range n {
		d = d.afterAnswer(beatInterval + late)
	}
	return d
}

func TestPatienceFollowsTheLinkAndTheLoad(t *testing.T) {
	fresh := detector{}.forNewLeader(time.Second)
	rack := after(fresh, 10, time.Millisecond)
	require.Equal(t, 250*time.Millisecond, stuckAfter(rack))
	require.Equal(t, 450*time.Millisecond, stuckAfter(after(fresh, 10, 100*time.Millisecond)), "between regions")
	require.Equal(t, 1250*time.Millisecond, stuckAfter(after(detector{}.forNewLeader(5*time.Second), 10, 0)), "with a longer election timeout")
	require.Equal(t, 250*time.Millisecond, stuckAfter(after(fresh, 1, time.Second)), "connecting takes longer, and says nothing")

	hiccup := after(rack, 1, 200*time.Millisecond)
	require.Equal(t, 850*time.Millisecond, stuckAfter(hiccup))
	require.Equal(t, 850*time.Millisecond, stuckAfter(after(hiccup.forNewLeader(time.Second), 1, 0)), "an election does not end the load")
	const twoMinutes = int(2 * time.Minute / beatInterval)
	require.Equal(t, 250*time.Millisecond, stuckAfter(after(after(rack, 1, time.Hour), twoMinutes, 0)), "it is forgotten")
}

func TestALeaderThatNeverAnsweredIsLeftToRaft(t *testing.T) {
	d := after(detector{}.forNewLeader(time.Second), 10, 0).forNewLeader(time.Second)
	require.Zero(t, stuckAfter(d))
	require.False(t, d.afterRefusal().lost())
}

func TestAClosedPortNeedsNoWait(t *testing.T) {
	d := after(detector{}.forNewLeader(time.Second), 10, 0).afterRefusal()
	require.True(t, d.lost())
	require.False(t, d.afterAnswer(beatInterval).lost())
}

func TestALeaderThatCommitsIsNotLost(t *testing.T) {
	d := after(detector{}.forNewLeader(time.Second), 10, 0)
	for commit := range uint64(1000) {
		d = d.afterTick(tick, commit/4)
		require.False(t, d.lost())
	}
}

func TestOnlyAMajorityCampaignsAndEachInItsOwnTurn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	const leader, term = 1, 5
	for range 5000 {
		var voters quorum.Members
		for id := range 1 + random.IntN(7) {
			voters = append(voters, quorum.Member{ID: quorum.ID(id + 1)})
		}
		var lost []Report
		noise := []Report{{}, {Voter: 99, Leader: leader, Term: term}, {Voter: leader, Leader: leader, Term: term}}
		for _, v := range voters[1:] {
			r := Report{Voter: v.ID, Leader: leader, Term: term, Commit: random.Uint64N(3)}
			switch random.IntN(6) {
			case 0:
				r.Term--
				noise = append(noise, r)
			case 1:
				r.Leader++
				noise = append(noise, r)
			default:
				lost, noise = append(lost, r), append(noise, r, r)
			}
		}
		order := make([]Report, len(lost))
		for _, own := range lost {
			place, ok := turn(own, noise, voters)
			require.Equal(t, 2*len(lost) > len(voters), ok, "%v of %d voters", lost, len(voters))
			require.Zero(t, order[place], "two share a turn")
			order[place] = own
		}
		for i := 1; i < len(order); i++ {
			require.GreaterOrEqual(t, order[i-1].Commit, order[i].Commit)
		}
	}
}
