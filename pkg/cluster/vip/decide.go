// Package vip keeps each --api-vip address on one server.
//
// A record in etcd names the holder, and is written only when something is wrong or the address moves.
// The holder renews the address after each read that shows it as the holder, unchallenged. The other
// servers ask the holder whether it is well, and challenge it if not. A holder that is well clears the
// challenge. One that stays is taken over, once the address must have expired and nothing on the link answers for it.
package vip

import (
	"time"

	"quorate.dev/quorate/pkg/base/linkaddr"
)

const (
	interval = 200 * time.Millisecond
	// askTimeout is how long a holder may be silent before it is challenged.
	askTimeout = 400 * time.Millisecond
	// readLimit is how old a read may be and still renew the address. It is below takeoverWait, so that
	// the last renewal before a challenge comes before the challenger's probe.
	readLimit = 750 * time.Millisecond
	// takeoverWait, together with askTimeout, outlasts the address on a holder that is cut off and so fails no probe.
	takeoverWait = linkaddr.Lifetime + 250*time.Millisecond
	// probeTime is how long the link has to answer before a takeover.
	probeTime = 60 * time.Millisecond
	// unreadyGrace keeps one failed health check from moving the address.
	unreadyGrace = time.Second
	// stallGrace is how long a holder may go without a read and still count as well. It outlasts an election.
	stallGrace = 3 * time.Second
)

// holder is a server. ID is its data dir's.
type holder struct {
	Node string `json:"node"`
	ID   string `json:"id"`
}

// claim is the record of one address. There is none while nobody holds it.
type claim struct {
	holder
	Challenged bool `json:"challenged,omitempty"`
}

// view is all that a server's next action rests on.
type view struct {
	claim
	self holder
	// challengedFor is how long this server has seen the present challenge.
	challengedFor time.Duration
	// unreadyFor is zero while its APIs are ready and its link is up.
	unreadyFor time.Duration
	// serving is set once it has put the address on its link under the present claim.
	serving bool
}

type action int

const (
	wait action = iota
	// watch asks the holder whether it is well, and challenges it if not.
	watch
	take
	renew
	// defend clears a challenge.
	defend
	release
)

func (v view) well() bool { return v.unreadyFor == 0 || (v.serving && v.unreadyFor < unreadyGrace) }

func (v view) next() action {
	own := v.holder == v.self
	switch {
	// Only a ready server challenges. While none is, a move would gain nothing.
	case own && !v.well() && (v.Challenged || !v.serving):
		return release
	case own && v.Challenged:
		return defend
	case own:
		return renew
	case v.unreadyFor > 0:
		return wait
	case v.holder == holder{}, v.Challenged && v.challengedFor >= takeoverWait:
		return take
	case v.Challenged:
		return wait
	}
	return watch
}
