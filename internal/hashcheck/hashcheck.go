// Package hashcheck finds a member whose contents differ from the others', and has it replaced.
//
// The leader regularly has every voter hash its contents at one revision. It never raises etcd's
// CORRUPT alarm, which would stop the sound members too. Without a majority that agrees, it only reports.
package hashcheck

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/internal/run"
	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/watched"
)

const (
	// firstCheck is how soon a new leader compares, so that changes of leader cannot put it off for good.
	firstCheck = 20 * time.Second
	// hashTimeout is less than the five minutes of history that the API server leaves.
	hashTimeout = 4 * time.Minute
)

// Values configures a Checker.
type Values struct {
	Cluster *cluster.Cluster
	Folder  etcd.Folder
	// Interval is the time between two comparisons, or zero for none.
	Interval time.Duration
	// GiveUp takes the server's own member out of service, for a cause. It was last found sound at agreed.
	GiveUp func(m *etcd.Member, cause string, agreed time.Time)
	// Event records something on a Node.
	Event func(node, reason, message string)
}

// Checker is one server's part in the comparisons.
type Checker struct {
	v       Values
	hashing hashing
	// unresolved is what the leader has found, and cannot heal.
	unresolved watched.Value[[]api.ServerProblem]
	trouble    logging.Once
}

// New returns a Checker that has yet to Run.
func New(v Values) *Checker { return &Checker{v: v} }

// Problems names the members that differ and are not being replaced. Only the leader knows of any.
func (c *Checker) Problems() []api.ServerProblem { return c.unresolved.Get() }

// Run compares the voters whenever this server leads, until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	if c.v.Interval == 0 {
		return
	}
	run.WhileLeading(ctx, &c.v.Cluster.Local, func(ctx context.Context, local *etcd.Member) {
		defer c.unresolved.Set(nil)
		for pause := min(firstCheck, c.v.Interval); watched.Pause(ctx, pause, nil); pause = c.v.Interval {
			c.check(ctx, local)
		}
	})
}

func (c *Checker) check(ctx context.Context, local *etcd.Member) {
	first, revision := c.compare(ctx, local)
	latest := first
	if len(first.odd) > 0 {
		latest, revision = c.compare(ctx, local)
	}
	// One at a time: a learner may be the replacement of the last.
	members := local.Listed()
	if odd, ok := toReplace(first, latest); ok && len(members.Voters()) == len(members) {
		logrus.Warnf("The contents of member %s differ from those of a majority at revision %d, so it is told to rejoin", odd, revision)
		c.v.Event(odd.Node(), "MemberCorrupt", fmt.Sprintf("The contents of member %s differ from those of a majority", odd))
		if c.tell(ctx, odd, verdict{ID: odd.ID, Revision: revision}) {
			latest.odd = latest.odd.Without(odd.ID)
		}
	}
	var telling sync.WaitGroup
	for _, m := range latest.agreed {
		telling.Go(func() { c.tell(ctx, m, verdict{ID: m.ID, Revision: revision, Agreed: true}) })
	}
	telling.Wait()
	problems := latest.problems()
	if c.unresolved.Set(problems); len(problems) > 0 && ctx.Err() == nil {
		c.trouble.Warnf("The members' contents differ, and that cannot be healed now; run `quorate status`")
	}
}

// compare has the voters hash their contents, all at once.
func (c *Checker) compare(ctx context.Context, local *etcd.Member) (outcome, int64) {
	voters, probes := c.v.Cluster.Pool.Probe(ctx, local.Listed().Voters(), local.Settled())
	var reached []int64
	for _, answer := range probes {
		reached = append(reached, answer.Header.Revision)
	}
	revision, ok := commonRevision(reached, len(voters))
	if !ok || len(voters) < 2 {
		return outcome{}, 0
	}
	ctx, cancel := context.WithTimeout(ctx, hashTimeout)
	defer cancel()
	hashes := map[membership.ID]Hash{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, m := range voters.Filter(membership.Member.Dependable) {
		asking.Go(func() {
			if hash, err := c.ask(ctx, m, revision); err == nil {
				mu.Lock()
				defer mu.Unlock()
				hashes[m.ID] = hash
			}
		})
	}
	asking.Wait()
	return compare(voters, hashes), revision
}

func (o outcome) problems() (problems []api.ServerProblem) {
	for _, m := range o.odd {
		message := fmt.Sprintf("the contents of member %s differ from those of a majority; it is replaced once the others are healthy and none is joining", m)
		if len(o.agreed) == 0 {
			var others []string
			for _, other := range o.odd.Without(m.ID) {
				others = append(others, other.String())
			}
			message = fmt.Sprintf("member %s was compared with %s; their contents differ and no majority agrees, so nothing was changed", m, strings.Join(others, ", "))
			if len(others) == 0 {
				message = fmt.Sprintf("member %s cannot read its contents, and no other could be asked, so nothing was changed", m)
			}
		}
		problems = append(problems, api.ServerProblem{Node: m.Node(), Reason: api.ProblemContentsDiffer, Subject: m.Name, Message: message})
	}
	return problems
}
