// Package restart decides whether a server may stop, which one goes next, and whose turn it is.
//
// Upgrades, rotations, servers that catch up with a rotation, and `quorate member ok-to-stop` all ask here.
// It does no I/O and reads no clock.
package restart

import (
	"fmt"
	"slices"
	"strings"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Cluster is what is known of the cluster when a server is to stop.
type Cluster struct {
	// Members have just been probed.
	Members quorum.Members
	// LeftOut are the Nodes that a rotation goes on without. It will cut their members off, so those do not count.
	LeftOut []string
	// APIServers are all that the cluster is meant to have. It is empty if they have not been asked.
	APIServers APIServers
}

// APIServer is the Kubernetes API server of one server.
type APIServer struct {
	Node  string
	Ready bool
}

// APIServers are those of several servers.
type APIServers []APIServer

// Only reports whether no other server than the Node's runs an API server.
func (all APIServers) Only(node string) bool { return len(all) == 1 && all[0].Node == node }

// Options are the ways in which a kind of restart departs from the plain rule.
type Options struct {
	// AllowPause accepts a time without quorum if waiting would not prevent it: with one voter or two,
	// of which the other is healthy, and for a server that has no vote.
	AllowPause bool
	// AwaitJoin refuses while there is a learner.
	AwaitJoin bool
	// AllHealthy refuses unless every member is healthy, that of the server itself too.
	AllHealthy bool
	// AllowUnhealthy accepts the stop of a voter that is not healthy itself, if a majority follows the leader without it, be it with a lag.
	AllowUnhealthy bool
}

// The options of each kind of restart.
var (
	// ByOperator is the plain rule.
	ByOperator = Options{}
	// ForRotation also holds for a server that catches up. Old keys may be why a member is unhealthy.
	ForRotation = Options{AllowPause: true, AwaitJoin: true}
	// ForUpgrade is the strictest, as a new release may not come back.
	ForUpgrade = Options{AllowPause: true, AwaitJoin: true, AllHealthy: true}
	// ForTakingBack is for a server that is unready on trial. Its release may be why members are unhealthy, or a join does not end.
	ForTakingBack = Options{AllowPause: true, AllowUnhealthy: true}
)

// A Refusal says why a server must not stop now.
type Refusal struct {
	// Member is the one to wait for, if there is any.
	Member  quorum.Member
	Message string
	// Brief is set if the member is well, and the wait ends by itself in a moment.
	Brief bool
}

func (r *Refusal) Error() string { return r.Message }

// MayStop returns nil if a Node's server may stop now. The plain rule is that a majority of
// the voters stays healthy without it, or that the other of two can go on alone, and that it does not run the last API server that is ready.
func MayStop(c Cluster, node string, o Options) *Refusal {
	if m, found := c.Members.Find(func(m quorum.Member) bool {
		return (o.AwaitJoin && m.Learner) || (o.AllHealthy && !m.Dependable())
	}); found {
		return &Refusal{Member: m, Message: fmt.Sprintf("member %s is not a healthy voter", m)}
	}
	if refusal := c.checkMajority(node, o); refusal != nil {
		return refusal
	}
	return c.APIServers.checkLast(node)
}

func (c Cluster) checkMajority(node string, o Options) *Refusal {
	voters := c.Members.Voters()
	majority := quorum.Majority(len(voters))
	if !o.AllowPause && c.Members.Tolerance() < 0 {
		down := c.unfit(voters)
		return refuse(down, "fewer than %d of the %d voters are healthy; bring back %s", majority, len(voters), down)
	}
	own, listed := c.Members.OfNode(node)
	if !listed || own.Learner {
		return nil
	}
	others := voters.Without(own.ID)
	down := c.unfit(others)
	up := len(others) - len(down)
	if len(voters) == 2 && len(down) == 0 && others[0].Witness == quorum.Paired {
		return nil
	}
	if m, found := voters.Find(func(m quorum.Member) bool { return m.Witness == quorum.Pairing }); found && len(down) == 0 && !o.AllowUnhealthy {
		return &Refusal{Member: m, Brief: true, Message: fmt.Sprintf("member %s has yet to agree on the witness; wait a moment", m)}
	}
	if up >= majority || (o.AllowPause && len(down) == 0) {
		return nil
	}
	following := others.Filter(func(m quorum.Member) bool { return m.Health == quorum.Healthy || m.Health == quorum.Lagging })
	if o.AllowUnhealthy && !own.Dependable() && len(following) >= majority {
		return nil
	}
	remedy := "join more servers first"
	if len(voters) == 2 {
		remedy += ", or give these two a witness that they can reach"
	}
	if len(down) > 0 {
		remedy = fmt.Sprintf("bring back %s first", down)
	}
	return refuse(down, "with %s stopped only %d of %d voters would be healthy, and quorum needs %d; %s", node, up, len(voters), majority, remedy)
}

// unfit are members that cannot be counted on.
type unfit quorum.Members

func (c Cluster) unfit(ms quorum.Members) unfit {
	return unfit(ms.Filter(func(m quorum.Member) bool { return !m.Dependable() || slices.Contains(c.LeftOut, m.Node()) }))
}

func (ms unfit) String() string {
	names := make([]string, len(ms))
	for i, m := range ms {
		names[i] = m.String()
	}
	return strings.Join(names, ", ")
}

func refuse(down unfit, format string, args ...any) *Refusal {
	r := &Refusal{Message: fmt.Sprintf(format, args...)}
	if len(down) > 0 {
		r.Member = down[0]
	}
	return r
}

// checkLast refuses to stop the last API server that is ready, if there are others to repair first.
func (all APIServers) checkLast(node string) *Refusal {
	var ready, down []string
	for _, s := range all {
		if s.Ready {
			ready = append(ready, s.Node)
		} else {
			down = append(down, s.Node)
		}
	}
	if len(down) == 0 || !slices.Equal(ready, []string{node}) {
		return nil
	}
	return refuse(nil, "it runs the last Kubernetes API server that is ready; bring back the one on %s first, and see `quorate status`", strings.Join(down, " or "))
}
