package hashcheck

import (
	"slices"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A witness is what one member says of its contents.
type witness struct {
	hash quorum.Hash
	// copied is set if it has had its database from another member, and has not been found sound since.
	copied bool
}

// An outcome is what one comparison shows.
type outcome struct {
	// agreed have the same contents. They are all the voters, or a majority even without the copies among them, or none.
	agreed quorum.Members
	// odd differ from that majority. Without one, they are all that answered, unless those are all alike.
	odd quorum.Members
}

// compare leaves out the voters that have given no hash. A copy cannot help to outvote a member:
// it would agree with the one that it was copied from, right or wrong.
func compare(voters quorum.Members, heard map[quorum.ID]witness) (o outcome) {
	answered := voters.Filter(func(m quorum.Member) bool {
		_, ok := heard[m.ID]
		return ok
	})
	for _, m := range answered {
		hash := heard[m.ID].hash
		// Two members that cannot read their data have nothing in common.
		alike := answered.Filter(func(other quorum.Member) bool { return hash != "" && heard[other.ID].hash == hash })
		independent := alike.Filter(func(other quorum.Member) bool { return !heard[other.ID].copied })
		if len(independent) >= quorum.Majority(len(voters)) || len(alike) == len(voters) {
			return outcome{agreed: alike, odd: answered.Filter(func(other quorum.Member) bool { return heard[other.ID].hash != hash })}
		} else if len(alike) == len(answered) {
			return outcome{}
		}
	}
	return outcome{odd: answered}
}

// toReplace returns the one member that is to give up its data now, if any. Two comparisons in a row must
// have found it odd, and the members that agree must be a healthy majority without it.
func toReplace(first, second outcome) (quorum.Member, bool) {
	if len(first.agreed) == 0 || len(second.agreed) == 0 || slices.ContainsFunc(second.agreed, func(m quorum.Member) bool { return !m.Dependable() }) {
		return quorum.Member{}, false
	}
	return second.odd.Find(func(m quorum.Member) bool {
		_, before := first.odd.ByID(m.ID)
		return before
	})
}

// commonRevision returns the highest revision that a majority of so many voters has reached.
// It is not the leader's, because a corrupt member may count revisions that no other has.
func commonRevision(reached []int64, voters int) (int64, bool) {
	i := len(reached) - quorum.Majority(voters)
	if i < 0 {
		return 0, false
	}
	return slices.Sorted(slices.Values(reached))[i], true
}
