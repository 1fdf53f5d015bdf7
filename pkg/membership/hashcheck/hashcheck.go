// Package hashcheck finds a member whose contents differ from the others', and has it replaced.
//
// The leader regularly has every voter hash its contents at one revision. It never raises etcd's
// CORRUPT alarm, which would stop the sound members too. Without a majority that agrees, it only reports.
// It also compares whenever a change of membership waits for that.
package hashcheck

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	// firstCheck is how soon a new leader compares, so that changes of leader cannot put it off for good.
	firstCheck = 20 * time.Second
	// hashTimeout is less than the five minutes of history that the API server leaves.
	hashTimeout = 4 * time.Minute
	// freshFor is how long a comparison allows a change of membership. It outlasts etcd's five seconds of settling.
	freshFor = 10 * time.Second
)

// Values configures a Checker.
type Values struct {
	// Local is this server's member while one runs, and Seen what it has last learned of the cluster.
	Local  *watched.Value[*etcd.Member]
	Seen   *watched.Value[cluster.Observed]
	API    *serverapi.Client
	Pool   *etcd.Pool
	Folder etcd.Folder
	// Interval is the time between two comparisons. With zero only joins are checked, and no member is replaced.
	Interval time.Duration
	// GiveUp takes the server's own member out of service, for a cause. It was last found sound at agreed.
	GiveUp func(m *etcd.Member, cause string, agreed time.Time)
	// Suspect marks the backups of a member since it was last found sound.
	Suspect func(m *etcd.Member, agreed time.Time)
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

	// disputed is the server's own member, while it differs from others and no majority agrees.
	disputed watched.Value[*etcd.Member]

	wanted watched.Trigger
	latest watched.Value[finished]
	// reading is the revision that is being compared, or zero.
	reading atomic.Int64
}

type finished struct {
	quorum.Comparison
	at time.Time
}

// A round is one comparison. Its outcome is the voters' alone.
type round struct {
	outcome
	quorum.Comparison
	revision int64
}

// New returns a Checker that has yet to Run.
func New(v Values) *Checker { return &Checker{v: v, wanted: watched.NewTrigger()} }

// Latest returns the last comparison that this server has made since it began to lead.
func (c *Checker) Latest() quorum.Comparison {
	latest := c.latest.Get()
	latest.Stale = time.Since(latest.at) > freshFor
	return latest.Comparison
}

// Compare asks for a comparison at once, and does not wait for it. Whoever still lacks one afterwards asks again.
func (c *Checker) Compare() { c.wanted.Fire() }

// Reading returns the revision that is being compared, or zero.
func (c *Checker) Reading() int64 { return c.reading.Load() }

// Problems names the members that differ and are not being replaced. Only the leader knows of any.
func (c *Checker) Problems() []api.ServerProblem { return c.unresolved.Get() }

// Run compares the members whenever this server leads, until ctx ends.
func (c *Checker) Run(ctx context.Context) {
	var watching sync.WaitGroup
	defer watching.Wait()
	watching.Go(func() { c.watchDisputed(ctx) })
	run.WhileLeading(ctx, c.v.Local, func(ctx context.Context, local *etcd.Member) {
		defer c.unresolved.Set(nil)
		defer c.latest.Set(finished{})
		interval := cmp.Or(c.v.Interval, math.MaxInt64)
		for pause := cmp.Or(min(firstCheck, c.v.Interval), interval); ctx.Err() == nil; pause = interval {
			differed := len(c.unresolved.Get()) > 0
			if differed { // so that status soon shows what an operator has done about it
				pause = min(pause, firstCheck)
			}
			select {
			case <-ctx.Done():
			case <-c.wanted:
				began := time.Now()
				if r := c.check(ctx, local, !differed); len(r.Hashes) < len(r.Members.Filter(quorum.Member.Dependable)) {
					watched.Pause(ctx, max(time.Since(began), 100*time.Millisecond), nil) // it will be asked for again
				}
			case <-time.After(pause):
				if len(local.Listed()) > 1 || differed {
					c.check(ctx, local, false)
				}
			}
		}
	})
}

func (c *Checker) check(ctx context.Context, local *etcd.Member, hurry bool) round {
	first := c.compare(ctx, local, hurry)
	latest := first
	if len(first.problems()) > 0 {
		latest = c.compare(ctx, local, hurry)
	}
	// One at a time: a learner may be the replacement of the last.
	members := local.Listed()
	if odd, ok := toReplace(first.outcome, latest.outcome); ok && len(members.Voters()) == len(members) && c.v.Interval > 0 {
		logrus.Warnf("The contents of member %s differ from those of a majority at revision %d, so it is told to rejoin", odd, latest.revision)
		c.v.Event(odd.Node(), "MemberCorrupt", fmt.Sprintf("The contents of member %s differ from those of a majority", odd))
		if c.tell(ctx, odd, verdict{ID: odd.ID, Revision: latest.revision}) {
			latest.odd = latest.odd.Without(odd.ID)
		}
	}
	var telling sync.WaitGroup
	for _, m := range latest.Members.Filter(latest.isSound) {
		telling.Go(func() { c.tell(ctx, m, verdict{ID: m.ID, Revision: latest.revision, Agreed: true, Independent: true}) })
	}
	c.dispute(ctx, latest)
	telling.Wait()
	c.latest.Set(finished{latest.Comparison, time.Now()})
	select {
	case <-c.wanted: // that was most likely for this one
	default:
	}
	problems := latest.problems()
	if c.unresolved.Set(problems); len(problems) > 0 && ctx.Err() == nil {
		c.trouble.Warnf("The members' contents differ, and that cannot be healed now; run `quorate status`")
	}
	return latest
}

// compare has the members hash their contents, all at once.
func (c *Checker) compare(ctx context.Context, local *etcd.Member, hurry bool) round {
	members, probes := c.v.Pool.Probe(ctx, local.Listed(), local.Settled())
	r := round{Comparison: quorum.Comparison{Members: members, Hashes: map[quorum.ID]quorum.Hash{}}}
	var reached []int64
	for _, m := range members.Voters() {
		if answer := probes[m.ID]; answer != nil {
			reached = append(reached, answer.Header.Revision)
		}
	}
	var ok bool
	if r.revision, ok = commonRevision(reached, len(members.Voters())); !ok {
		return r
	}
	c.reading.Store(r.revision)
	defer c.reading.Store(0)
	ctx, cancel := context.WithTimeout(ctx, hashTimeout)
	defer cancel()
	heard := map[quorum.ID]witness{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, m := range members.Filter(quorum.Member.Dependable) {
		asking.Go(func() {
			if w, err := c.ask(ctx, m, r.revision, hurry); err == nil {
				mu.Lock()
				defer mu.Unlock()
				heard[m.ID], r.Hashes[m.ID] = w, w.hash
			}
		})
	}
	asking.Wait()
	r.outcome = compare(members.Voters(), heard)
	return r
}

// isSound reports whether a voter or a learner has the contents on which the voters agree. One member alone shows nothing.
func (r round) isSound(m quorum.Member) bool {
	return len(r.agreed) > 0 && len(r.Hashes) > 1 && r.Hashes[m.ID] == r.Hashes[r.agreed[0].ID]
}

func (r round) problems() []api.ServerProblem {
	problems := r.outcome.problems()
	for _, m := range r.Members {
		if _, answered := r.Hashes[m.ID]; answered && m.Learner && len(r.agreed) > 0 && !r.isSound(m) {
			message := fmt.Sprintf("the contents of learner %s differ from the voters', so it does not vote, and will join again", m)
			problems = append(problems, api.ServerProblem{Node: m.Node(), Reason: api.ProblemContentsDiffer, Subject: m.Name, Message: message})
		}
	}
	return problems
}

func (o outcome) problems() (problems []api.ServerProblem) {
	for _, m := range o.odd {
		message := fmt.Sprintf("the contents of member %s differ from those of a majority; it is replaced once the others are healthy and none is joining", m)
		if len(o.agreed) == 0 {
			var others []string
			for _, other := range o.odd.Without(m.ID) {
				others = append(others, other.String())
			}
			message = fmt.Sprintf("member %s was compared with %s; their contents differ and no majority agrees, so nothing was changed, and no server can join", m, strings.Join(others, ", "))
			if len(others) == 0 {
				message = fmt.Sprintf("member %s cannot read its contents, and no other could be asked, so nothing was changed", m)
			}
		}
		problems = append(problems, api.ServerProblem{Node: m.Node(), Reason: api.ProblemContentsDiffer, Subject: m.Name, Message: message})
	}
	return problems
}
