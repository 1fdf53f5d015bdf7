// Package epoch decides what a server does about another cluster that has the same keys.
//
// Every reset or restore makes a new cluster with a higher epoch. The old
// cluster's servers leave theirs and join it, unless theirs has gone on serving:
// leaving would then drop acknowledged writes, so both sides report a rival and
// the operator chooses.
//
// The package does no I/O and reads no clock.
package epoch

import (
	"cmp"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Compare is the route on which two servers exchange their Claims.
var Compare = serverapi.Route[Claim, Claim]{Path: "/v1/epoch", Access: model.Servers}

// A Reset describes the reset, restore or import that made a cluster.
type Reset struct {
	// Cluster is the one that it made. It is zero if nothing is known of the reset.
	Cluster quorum.ID `json:"cluster"`
	At      time.Time `json:"at"`
	// Former lists the URLs of earlier clusters' servers, which may not know of this one.
	Former []string `json:"former,omitempty"`
	// Overrules lists the rivals that the operator has decided against with this reset.
	Overrules []quorum.ID `json:"overrules,omitempty"`
	// From is where the cluster went on from. It is zero if that is not known.
	From Point `json:"from,omitzero"`
}

// A Point is a revision of a cluster.
type Point struct {
	Cluster  quorum.ID `json:"cluster"`
	Revision int64     `json:"revision"`
}

// A Rival is another cluster with the same keys.
type Rival struct {
	Cluster quorum.ID `json:"cluster"`
	Epoch   uint64    `json:"epoch"`
	URLs    []string  `json:"urls"`
	// Refused is set once this cluster has declined to join it, which then holds for good.
	Refused bool `json:"refused,omitempty"`
}

// A Record is what a server keeps on disk.
type Record struct {
	Reset Reset `json:"reset,omitzero"`
	// Cluster is the one that the fields below describe.
	Cluster quorum.ID `json:"cluster"`
	// ServedUntil is the last time at which it had kept a quorum for longer than Grace.
	ServedUntil time.Time `json:"servedUntil,omitzero"`
	Rivals      []Rival   `json:"rivals,omitempty"`
}

// For returns the record without what it says of any other cluster.
func (r Record) For(cluster quorum.ID) Record {
	if r.Reset.Cluster != cluster {
		r.Reset = Reset{}
	}
	if r.Cluster != cluster {
		r = Record{Reset: r.Reset, Cluster: cluster}
	}
	return r
}

func (r Record) rival(cluster quorum.ID) (Rival, bool) {
	if i := slices.IndexFunc(r.Rivals, func(rival Rival) bool { return rival.Cluster == cluster }); i >= 0 {
		return r.Rivals[i], true
	}
	return Rival{}, false
}

func (r Record) with(rival Rival) Record {
	old, _ := r.rival(rival.Cluster)
	rival.URLs, rival.Refused = union(old.URLs, rival.URLs), old.Refused || rival.Refused
	r.Rivals = slices.DeleteFunc(slices.Clone(r.Rivals), func(other Rival) bool { return other.Cluster == rival.Cluster })
	at, _ := slices.BinarySearchFunc(r.Rivals, rival, func(a, b Rival) int { return cmp.Compare(a.Cluster, b.Cluster) })
	r.Rivals = slices.Insert(r.Rivals, at, rival)
	return r
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// A Claim is what one server says of its cluster.
type Claim struct {
	Peers  model.Roster `json:"peers"`
	Record Record       `json:"record"`
	// Serving is set if the server has a quorum in reach.
	Serving bool `json:"serving,omitempty"`
	// Now is the server's clock, by which the times in its Record are to be read.
	Now time.Time `json:"now"`
	// URL is where the server was asked. It is empty if the server called by itself.
	URL string `json:"-"`
}

// Received returns the claim with the time of its reset on the receiver's clock.
func (c Claim) Received(now time.Time) Claim {
	c.Record = c.Record.For(c.Peers.ClusterID)
	if c.Record.Reset.Cluster != 0 {
		c.Record.Reset.At = now.Round(0).Add(c.Record.Reset.At.Sub(c.Now))
	}
	return c
}

const (
	// Grace is how long old servers may serve after a reset, and still join the new cluster by
	// themselves. It lets all servers be started together.
	Grace = 30 * time.Second
	// maxGap is the longest time between two answers of a quorum that counts as unbroken service.
	maxGap = 4 * time.Second
)

// A Stretch is a time throughout which a server had a quorum in reach.
type Stretch struct{ From, To time.Time }

// Extend notes that a quorum has answered.
func (s Stretch) Extend(now time.Time) Stretch {
	if !s.mayGoOn(now) {
		s.From = now
	}
	s.To = now
	return s
}

// mayGoOn reports whether an answer at this time would still belong to the stretch.
func (s Stretch) mayGoOn(now time.Time) bool { return !s.To.IsZero() && now.Sub(s.To) <= maxGap }
