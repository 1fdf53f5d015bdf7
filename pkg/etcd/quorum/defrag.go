package quorum

// Storage is a member with the state of its database.
type Storage struct {
	Member
	// Size is the file's, InUse that of its live pages, and Quota the size at which etcd stops taking writes.
	Size, InUse, Quota int64
	// Busy is set while it sends clients elsewhere.
	Busy bool
	// Churning is set while its free pages are about to be used again.
	Churning bool
	// Unscrubbed is set if its free pages hold values that must go.
	Unscrubbed bool
}

// Defragmenting pays if it halves the file and frees a thirty-second of the quota (64 MiB by default). The closer
// the file is to its quota, the less it has to free. A flood of Events alone stays below that: it would
// stop the member again and again, for as long as it takes to copy three quarters of the quota.
func (s Storage) wasteful() bool {
	free := s.Size - s.InUse
	halves, near, nearer := free >= s.Size/2 && !s.Churning, s.Size >= s.Quota*4/5, s.Size >= s.Quota-s.Quota/8
	return free >= s.Quota/32 && (halves || (near && free >= s.Quota/8) || nearer)
}

// RefusesEvents reports whether the rest of the quota is kept for other objects: a quarter
// of it by the live pages, and an eighth by the file, whose free pages may be too scattered to use.
func (s Storage) RefusesEvents() bool {
	return s.Quota > 0 && (s.InUse >= s.Quota-s.Quota/4 || s.Size >= s.Quota-s.Quota/8)
}

// Cramped reports whether a NOSPACE alarm would be back almost at once.
func (s Storage) Cramped() bool { return s.Size >= s.Quota-s.Quota/32 }

// NextDefrag picks the member to defragment: one for which it pays, the leader
// last, and none while any member is unwell.
//
// Under a NOSPACE alarm a dead member does not stop it. etcd then takes no
// writes, so there is none to disturb, and that member could not be removed either.
func NextDefrag(all []Storage, leader ID, noSpace bool) (next Member, ok bool) {
	// A member counts pages as free only at its next write, and under the alarm
	// none comes. All hold the same data, so the lowest count is the true one.
	live := int64(1<<63 - 1)
	for _, s := range all {
		if s.Dependable() {
			live = min(live, s.InUse)
		}
	}
	for _, s := range all {
		if s.Busy || (!noSpace && (!s.Dependable() || s.Learner)) {
			return Member{}, false
		}
		pays := s.wasteful() || s.Unscrubbed || (noSpace && s.Cramped() && (s.Size-s.InUse >= s.Quota/64 || s.Size-live >= s.Quota/4))
		if pays && s.Dependable() && (!ok || next.ID == leader) {
			next, ok = s.Member, true
		}
	}
	return next, ok
}
