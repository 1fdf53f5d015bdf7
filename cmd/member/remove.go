package member

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/operator"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A target is what an argument names: a member, a server, or both.
type target struct {
	node   string
	member quorum.ID
}

func resolve(r health.Report, word string) (target, error) {
	matches := r.Probed.Filter(func(m quorum.Member) bool {
		return word != "" && (word == m.Name || word == m.Node() || strings.TrimLeft(strings.ToLower(word), "0") == m.ID.String())
	})
	switch {
	case len(matches) == 1:
		return target{matches[0].Node(), matches[0].ID}, nil
	case len(matches) > 1:
		return target{}, fmt.Errorf("%q could mean %s or %s; give the ID from `quorate member list`", word, matches[0], matches[1])
	case slices.Contains(r.Known, word), slices.Contains(r.Retired, word):
		return target{node: word}, nil
	}
	return target{}, fmt.Errorf("%q is no server's Node and no member's name or ID; `quorate member list` shows them", word)
}

func remove(c *cli.Context) error {
	if !c.Args().Present() {
		return errors.New("name what to remove: `quorate member remove NODE|NAME|ID...`")
	}
	client, err := cmdutil.Connect(c)
	if err != nil {
		return err
	}
	report := client.Report(c.Context)
	if report.Verdict == health.NoQuorum {
		return errors.New("etcd has no quorum, so no member can be removed; run `quorate status`")
	}
	// This host's server is off the list once its Node is deleted, and uninstalling still asks for its removal.
	if own, _ := state.Open(client.Dir).Read(); own.Node != "" {
		report.Known = append(report.Known, own.Node)
	}
	var requests []quorum.Request
	staying := report.Probed.Voters()
	for _, word := range c.Args().Slice() {
		t, err := resolve(report, word)
		switch {
		case err != nil:
			return err
		case c.Bool("retire") && t.node != "":
			requests = append(requests, quorum.Request{Want: quorum.WantRetire, Node: t.node})
		case t.member == 0:
			cmdutil.Say(c, "%s has no member", word)
		default:
			requests = append(requests, quorum.Request{Want: quorum.WantRemove, ID: t.member, Cause: quorum.CauseOperator})
		}
		staying = staying.Without(t.member)
	}
	if len(staying) == 0 && !slices.ContainsFunc(report.Servers, func(s api.Server) bool { return s.Role == api.ServerStandby }) {
		return errors.New("that would remove the last voter, and with it the only copy of the cluster; nothing was removed; join another server first")
	}
	if c.Bool("dry-run") {
		return rehearse(c, client, requests)
	}
	after, err := pursue(c, client, requests)
	if err == nil {
		cmdutil.Say(c, "Voters: %d. etcd can take %s.", len(after.Voters()), cmdutil.Failures(after.Tolerance()))
	}
	return err
}

func rehearse(c *cli.Context, client *operator.Client, requests []quorum.Request) error {
	reply, err := operator.Call(c.Context, client, serverapi.Submit, serverapi.MemberRequest{Requests: requests, DryRun: true})
	if err != nil {
		return err
	}
	for _, step := range reply.Steps {
		cmdutil.Say(c, "Would %s", step)
	}
	cmdutil.Say(c, "Fault tolerance: %s before, %s after", cmdutil.Failures(reply.Before.Tolerance()), cmdutil.Failures(reply.After.Tolerance()))
	if err := obstacle(reply); err != nil {
		return fmt.Errorf("would be refused: %w", err)
	}
	return nil
}

var errUnderway = errors.New("etcd takes a change only when its voters have been connected for 5 s")

// obstacle returns why a reply's requests are not all met, or nil.
func obstacle(r serverapi.MemberReply) (err error) {
	for _, v := range r.Verdicts {
		if v.Refusal != nil {
			return v.Refusal
		} else if !v.Done {
			err = errUnderway
		}
	}
	return err
}

// pursue asks until the requests are met, printing each step and each reason to wait.
func pursue(c *cli.Context, client *operator.Client, requests []quorum.Request) (after quorum.Members, err error) {
	var said string
	ended := cmdutil.Follow(c, 200*time.Millisecond, func(ctx context.Context) bool {
		var reply serverapi.MemberReply
		reply, err = operator.Call(ctx, client, serverapi.Submit, serverapi.MemberRequest{Requests: requests})
		for _, step := range reply.Steps {
			cmdutil.Say(c, "Done: %s", step)
		}
		if err == nil {
			err = obstacle(reply)
		}
		if refusal, ok := errors.AsType[*quorum.Refusal](err); err == nil || serverapi.Final(err) || (ok && refusal.Reason == quorum.LastVoter) {
			after = reply.After
			return true
		}
		if ctx.Err() == nil && len(reply.Steps) == 0 && err.Error() != said {
			said = err.Error()
			cmdutil.Say(c, "Waiting: %s", said)
		}
		return false
	})
	if !ended {
		return nil, fmt.Errorf("gave up after %s: %s", c.Duration("timeout"), cmp.Or(said, "no answer came; `quorate member list` shows what was done"))
	}
	return after, err
}
