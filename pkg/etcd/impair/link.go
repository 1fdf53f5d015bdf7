package impair

import (
	"math/bits"
	"slices"
	"time"
)

const (
	// A link is lossy if lossyCount of its last 64 probes had to be sent again.
	// One that loses 1% of its packets gets there less than once in 10,000 times.
	lossyCount = 8
	// resendTime is the least that TCP waits before it resends a lone packet. A probe that was
	// quicker was not lost, even if the kernel has resent something just in case.
	resendTime = 200 * time.Millisecond
)

// Link is what the probes that one other member has answered show of the way to it.
type Link struct {
	// recent holds the times of the last few probes, and lost a bit for each of the last 64.
	recent [5]time.Duration
	lost   uint64
	count  int
}

// After adds a probe. resent says whether TCP has resent anything since the one before.
func (l Link) After(took time.Duration, resent bool) Link {
	l.recent[l.count%len(l.recent)] = took
	l.count++
	if l.lost <<= 1; resent && took >= resendTime {
		l.lost |= 1
	}
	return l
}

func (l Link) roundTrip() time.Duration {
	if l.count == 0 {
		return 0
	}
	return slices.Min(l.recent[:min(l.count, len(l.recent))])
}

// Network sums up the links from one server to the other members.
type Network struct {
	// RoundTrip is that to the farthest member.
	RoundTrip time.Duration
	// Unsure is set while more probes would soon show whether the server's own link is lossy.
	Unsure bool

	// percent is the figure of the verdict that holds until lossyUntil.
	percent    int
	lossyUntil time.Time
}

// After takes the links to the members that have just answered. The server blames its own link only
// if all of them are lossy, and there are at least two: with one, the fault may be at either end.
func (n Network) After(links []Link, now time.Time) Network {
	fewest, percent := 64, 100
	if len(links) > 0 {
		n.RoundTrip = 0
	}
	for _, l := range links {
		lost := bits.OnesCount64(l.lost)
		n.RoundTrip, fewest, percent = max(n.RoundTrip, l.roundTrip()), min(fewest, lost), min(percent, 100*lost/max(1, min(l.count, 64)))
	}
	if len(links) >= 2 && fewest >= lossyCount {
		if old := n.Lossy(now); percent > 2*old {
			n.percent = percent
		}
		n.lossyUntil = now.Add(holdDown)
	}
	n.Unsure = len(links) >= 2 && fewest >= 2
	return n
}

// Lossy returns the percentage of probes that had to be sent again if the server's link is lossy, and otherwise zero.
func (n Network) Lossy(now time.Time) int {
	if now.Before(n.lossyUntil) {
		return n.percent
	}
	return 0
}
