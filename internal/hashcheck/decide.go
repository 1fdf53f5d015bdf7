package hashcheck

import (
	"slices"

	"quorate.dev/quorate/pkg/membership"
)

// A Hash sums up a member's contents at one revision. It is empty if the member cannot read them, or lacks that revision.
type Hash string

// An outcome is what one comparison shows.
type outcome struct {
	// agreed are a majority of the voters with the same contents, or none.
	agreed membership.Members
	// odd differ from that majority. Without one, they are all that answered, unless those are all alike.
	odd membership.Members
}

// compare leaves out the voters that have given no hash.
func compare(voters membership.Members, hashes map[membership.ID]Hash) (o outcome) {
	answered := voters.Filter(func(m membership.Member) bool {
		_, ok := hashes[m.ID]
		return ok
	})
	for _, m := range answered {
		// Two members that cannot read their data have nothing in common.
		alike := answered.Filter(func(other membership.Member) bool { return hashes[m.ID] != "" && hashes[other.ID] == hashes[m.ID] })
		if len(alike) >= membership.Majority(len(voters)) {
			return outcome{agreed: alike, odd: answered.Filter(func(other membership.Member) bool { return hashes[other.ID] != hashes[m.ID] })}
		} else if len(alike) == len(answered) {
			return outcome{}
		}
	}
	return outcome{odd: answered}
}

// toReplace returns the one member that is to give up its data now, if any. Two comparisons in a row must
// have found it odd, and the members that agree must be a healthy majority without it.
func toReplace(first, second outcome) (membership.Member, bool) {
	if len(first.agreed) == 0 || len(second.agreed) == 0 || slices.ContainsFunc(second.agreed, func(m membership.Member) bool { return !m.Dependable() }) {
		return membership.Member{}, false
	}
	return second.odd.Find(func(m membership.Member) bool {
		_, before := first.odd.ByID(m.ID)
		return before
	})
}

// commonRevision returns the highest revision that a majority of so many voters has reached.
// It is not the leader's, because a corrupt member may count revisions that no other has.
func commonRevision(reached []int64, voters int) (int64, bool) {
	i := len(reached) - membership.Majority(voters)
	if i < 0 {
		return 0, false
	}
	return slices.Sorted(slices.Values(reached))[i], true
}
