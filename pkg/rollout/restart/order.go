package restart

import (
	"cmp"
	"slices"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A Candidate is a server that has yet to restart. Its fields decide the order, from the first to the last.
// A kind of restart leaves unset those that do not matter to it.
type Candidate struct {
	// Ordered goes first: the order that the last leader gave it may still be on its way.
	Ordered bool
	// Unready goes early, as the restart may be what it lacks.
	Unready bool
	// NoAPIServer goes late, so that its kubelet gets its Pods' tokens from API servers that have restarted.
	NoAPIServer bool
	// Leads goes late, so that the leadership moves only once.
	Leads bool
	// Memberless goes early, as etcd does not miss it.
	Memberless bool
	Node       string
}

// First returns the Node of the candidate that restarts next. There must be one.
func First(candidates []Candidate) string {
	return slices.MinFunc(candidates, func(a, b Candidate) int {
		return cmp.Or(
			early(a.Ordered, b.Ordered),
			early(a.Unready, b.Unready),
			-early(a.NoAPIServer, b.NoAPIServer),
			-early(a.Leads, b.Leads),
			early(a.Memberless, b.Memberless),
			cmp.Compare(a.Node, b.Node),
		)
	}).Node
}

// early sorts true before false.
func early(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// Work is a kind of change to the servers. The leader does one at a time.
type Work int

// The kinds. Upgrading includes looking whether there is anything to upgrade.
const (
	Resizing Work = iota
	Upgrading
	Rotating
)

// Underway says what has begun and not ended.
type Underway struct{ Upgrade, Rotation bool }

// Declare returns what the members are to follow: what is wanted, but with the size in force while servers restart.
func (u Underway) Declare(wanted quorum.Declaration, inForce int) quorum.Declaration {
	if u.Upgrade || u.Rotation {
		wanted.Size = inForce
	}
	return wanted
}

// Next says what goes next. sizing is the members' progress towards what Declare has returned.
func (u Underway) Next(sizing *quorum.Refusal) Work {
	switch {
	case u.Upgrade:
		return Upgrading
	case u.Rotation && (sizing == nil || sizing.Reason != quorum.Resizing):
		return Rotating
	// With no server to take in, the size is as near as it can get.
	case sizing == nil || sizing.Reason == quorum.MissingServers:
		return Upgrading
	}
	return Resizing
}
