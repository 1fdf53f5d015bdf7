package quorum

import (
	"slices"
	"strings"
)

// A Hash sums up a member's contents at one revision. It is empty if the member cannot read them, or lacks that revision.
type Hash string

// A Comparison is what the members' contents were at one revision. The zero value is none.
//
// A learner is a copy of the leader. If the leader is corrupt, the two would outvote a sound member. So
// the contents are compared before a learner is added, and again before it votes.
type Comparison struct {
	// Members is the list when it began, with their health. It says nothing about any other list.
	Members Members
	// Hashes lacks the members that gave none.
	Hashes map[ID]Hash
	// Stale is set once it is too old to allow a step. A difference still counts.
	Stale bool
}

// Alike returns a comparison in which all members agree.
func Alike(ms Members) Comparison {
	c := Comparison{Members: slices.Clone(ms), Hashes: map[ID]Hash{}}
	for _, m := range ms {
		c.Hashes[m.ID] = "alike"
	}
	return c
}

func (c Comparison) isOf(ms Members) bool {
	return slices.EqualFunc(c.Members, ms, func(a, b Member) bool { return a.ID == b.ID && a.Learner == b.Learner })
}

// differ reports whether some of these members are known not to have the same contents.
func (v View) differ(some Members) bool {
	var hashes []Hash
	for _, m := range some {
		if hash, ok := v.Compared.Hashes[m.ID]; ok {
			hashes = append(hashes, hash)
		}
	}
	return v.Compared.isOf(v.Members) && slices.ContainsFunc(hashes, func(h Hash) bool { return h == "" || h != hashes[0] })
}

// checkDifference refuses while the contents are known to differ.
func (v View) checkDifference() *Refusal {
	if voters := v.Members.Voters(); v.differ(voters) {
		return refuse(ContentsDiffer, "the contents of the voters (%s) differ, and a change could spread or keep the wrong ones; `quorate status` says what to do", list(voters))
	}
	if learner, ok := v.Members.Find(func(m Member) bool { return m.Learner }); ok && v.differ(v.Members) {
		return refuse(ContentsDiffer, "the contents of learner %s differ from the voters', so it does not vote; it joins again shortly", learner)
	}
	return nil
}

// checkContents refuses unless all healthy members have just been found to have the same contents.
func (v View) checkContents() *Refusal {
	if r := v.checkDifference(); r != nil {
		return r
	}
	c := v.Compared
	missing := v.Members.Filter(func(m Member) bool { return m.Dependable() && c.Hashes[m.ID] == "" })
	mute := missing.Filter(func(m Member) bool {
		then, _ := c.Members.ByID(m.ID)
		return then.Dependable()
	})
	switch {
	case c.isOf(v.Members) && len(mute) > 0:
		return refuse(Comparing, "the members' contents are compared first, and %s gave no hash; if this lasts, check that the leader reaches its server's port 9345", list(mute))
	case !c.isOf(v.Members), c.Stale, len(missing) > 0:
		return refuse(Comparing, "the members' contents are being compared; this proceeds by itself")
	}
	return nil
}

// wantsComparison reports whether a new comparison could lift a refusal.
func (v View) wantsComparison(r *Refusal) bool {
	return r != nil && (r.Reason == Comparing || (r.Reason == ContentsDiffer && v.Compared.Stale))
}

func list(ms Members) string {
	var names []string
	for _, m := range ms {
		names = append(names, m.String())
	}
	return strings.Join(names, ", ")
}
