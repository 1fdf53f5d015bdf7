package failover

import (
	"cmp"
	"slices"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A Report is a voter's word that it has lost the leader of a term.
type Report struct {
	Voter  quorum.ID `json:"voter"`
	Leader quorum.ID `json:"leader"`
	Term   uint64    `json:"term"`
	// Commit is the voter's commit index at that moment.
	Commit uint64 `json:"commit"`
}

// turn returns this server's place, from 0, in the order in which the voters campaign.
// ok is false unless a majority of all voters has lost the same leader.
func turn(own Report, others []Report, voters quorum.Members) (place int, ok bool) {
	var agreed []Report
	for _, voter := range voters.Without(own.Leader) {
		i := slices.IndexFunc(others, func(r Report) bool { return r.Voter == voter.ID && r.Leader == own.Leader && r.Term == own.Term })
		if voter.ID == own.Voter {
			agreed = append(agreed, own)
		} else if i >= 0 {
			agreed = append(agreed, others[i])
		}
	}
	slices.SortFunc(agreed, func(a, b Report) int { return cmp.Or(cmp.Compare(b.Commit, a.Commit), cmp.Compare(a.Voter, b.Voter)) })
	place = slices.Index(agreed, own)
	return place, place >= 0 && len(agreed) >= quorum.Majority(len(voters))
}
