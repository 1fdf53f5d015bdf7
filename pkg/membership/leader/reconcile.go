package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	// changeTimeout is needed because etcd silently drops a change that arrives during another.
	changeTimeout = 5 * time.Second
	// maxSteps bounds one reconcile, so that others get their turn.
	maxSteps = 32
)

type result struct {
	serverapi.MemberReply
	// retry is set if there is more to do shortly.
	retry bool
}

// reconcile takes steps until none is left.
func (c *Controller) reconcile(ctx context.Context, requests []quorum.Request) (r result, err error) {
	release, err := c.takeTurn(ctx)
	if err != nil {
		return r, err
	}
	defer release()
	for range maxSteps {
		local := c.cluster.Local.Get()
		if !local.Leads() {
			c.latest.Set(nil)
			c.remember(func(m *quorum.Memory, _ time.Time) { m.Forget() })
			return r, errNotLeader
		}
		o, err := c.observe(ctx, local, requests)
		if err != nil {
			return r, err
		}
		c.publish(o)
		plan := decide(o.View, func(name string) (quorum.Node, bool, error) { return c.readNode(ctx, name) })
		if r.Verdicts, r.After = plan.Verdicts, o.Members; r.Before == nil {
			r.Before = o.Members
		}
		if plan.Step == nil {
			if r.retry = plan.Compare; plan.Compare {
				c.Contents.Compare()
			}
			return r, nil
		}
		if err := c.act(ctx, local, o, *plan.Step); errors.Is(err, etcd.ErrDeclined) {
			c.declined = declined{step: *plan.Step, at: time.Now()}
			break
		} else if err != nil {
			return r, fmt.Errorf("%s: %w", plan.Step, err)
		}
		if done := completes(o.Ledger, *plan.Step); done != nil {
			c.announce(*done)
			r.Steps = append(r.Steps, *done)
		}
	}
	r.retry = true
	return r, nil
}

// rehearse says what reconcile would do.
func (c *Controller) rehearse(ctx context.Context, local *etcd.Member, requests []quorum.Request) (r serverapi.MemberReply, err error) {
	release, err := c.takeTurn(ctx)
	if err != nil {
		return r, err
	}
	defer release()
	o, err := c.observe(ctx, local, requests)
	if err == nil {
		r.Before = o.Members
		r.Steps, r.Verdicts, r.After = quorum.Rehearse(o.View)
	}
	return r, err
}

// act records a step and then carries it out.
func (c *Controller) act(ctx context.Context, local *etcd.Member, o observation, step quorum.Step) error {
	if step.Action == quorum.HandOver {
		return c.handOver(ctx, local, o.Members, step)
	}
	ledger := o.Ledger.With(step)
	if err := cluster.LedgerRecord.Swap(ctx, c.cluster.Etcd, o.ledgerRevision, ledger); err != nil {
		return err
	}
	failpoint.Reach("recorded-" + string(step.Action))
	if step.Action == quorum.Settle {
		c.declined = declined{}
		c.cluster.Refresh()
	}
	if !step.ChangesMembers() {
		return nil
	}
	if m, _ := o.Members.ByID(step.ID); step.Action == quorum.Remove && m.Health != quorum.Silent {
		c.drain(ctx, m)
	}
	changeCtx, cancel := context.WithTimeout(ctx, changeTimeout)
	defer cancel()
	failpoint.Reach("before-" + string(step.Action))
	err := local.Change(changeCtx, step)
	if err == nil {
		failpoint.Reach("after-" + string(step.Action))
	}
	if errors.Is(err, etcd.ErrDeclined) {
		// Known not to have happened, so the request can still be cancelled.
		if err := c.withdraw(ctx, step); err != nil {
			return err
		}
	}
	return err
}

func (c *Controller) withdraw(ctx context.Context, step quorum.Step) error {
	stored, err := cluster.LedgerRecord.Get(ctx, c.cluster.Etcd)
	if err != nil || stored.Value.InFlight == nil || *stored.Value.InFlight != step || !c.cluster.Local.Get().Leads() {
		return err
	}
	return cluster.LedgerRecord.Swap(ctx, c.cluster.Etcd, stored.Revision, stored.Value.With(quorum.Step{Action: quorum.Abandon}))
}

// drain has a member send its clients elsewhere. If its server cannot be told,
// the removal is still safe; only the calls under way there may fail.
func (c *Controller) drain(ctx context.Context, m quorum.Member) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if server, ok := c.cluster.Seen.Get().Server(m.Node()); ok {
		if _, err := serverapi.Drain.Call(ctx, c.cluster.API, server.URL, m.ID); err != nil {
			logrus.Warnf("Could not drain member %s before its removal: %v", m, err)
		}
	}
}

var eventReasons = map[quorum.Action]string{
	quorum.AddLearner: "LearnerAdded",
	quorum.Promote:    "MemberPromoted",
	quorum.UpdatePeer: "MemberMoved",
	quorum.Remove:     "MemberRemoved",
	quorum.HandOver:   "LeadershipMoved",
	quorum.Retire:     "ServerRetired",
	quorum.Allow:      "ServerAllowed",
}

// announce logs a step that took effect, and makes it an Event on the member's Node.
func (c *Controller) announce(step quorum.Step) {
	logrus.Infof("etcd membership step done: %s", step)
	node := quorum.NodeOf(step.Name)
	if step.Action == quorum.Retire || step.Action == quorum.Allow {
		node = step.Name
	}
	c.kube.NodeEvent(cmp.Or(node, step.ID.String()), eventReasons[step.Action], "Done: "+step.String())
}
