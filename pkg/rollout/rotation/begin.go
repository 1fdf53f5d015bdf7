package rotation

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/pki/token"
	"quorate.dev/quorate/pkg/rollout/agents"
	"quorate.dev/quorate/pkg/rollout/turn"
)

// Request asks for a rotation of the CAs.
type Request struct {
	// Own are the operator's. New ones are made for all that it lacks.
	Own pki.Signers `json:"own,omitzero"`
	// Without names the Nodes not to wait for.
	Without []string `json:"without,omitempty"`
	DryRun  bool     `json:"dryRun,omitempty"`
}

// Plan is what a rotation that has begun will do, or in a dry run would.
type Plan struct {
	// UnderWay is set if one had begun before. The rest is then empty.
	UnderWay bool     `json:"underWay,omitempty"`
	Servers  []string `json:"servers,omitempty"`
	Agents   []string `json:"agents,omitempty"`
	// Recipients holds the public key to which each server's copy of the new keys is encrypted.
	Recipients map[string]string `json:"recipients,omitempty"`
	Warnings   []string          `json:"warnings,omitempty"`
}

func (r *Rotation) beginCAs(ctx context.Context, request Request) (plan Plan, err error) {
	err = r.change(ctx, func(s model.Secrets) (model.Secrets, error) {
		reports, err := agents.List(ctx, r.Cluster.Etcd)
		if err != nil {
			return s, err
		}
		list, err := r.Cluster.Roster(ctx)
		if err != nil {
			return s, err
		}
		if err := checkWithout(request.Without, list, reports); err != nil {
			return s, err
		}
		if plan = (Plan{UnderWay: s.Ring.CAPhase != ""}); plan.UnderWay {
			return resume(s, request, time.Now())
		}
		next, err := keyring.Complete(request.Own, s.Signers(), time.Now())
		if err == nil {
			err = keyring.CheckUnused(s.Authorities, next.Signers())
		}
		if err != nil {
			return s, refuse("%v", err)
		}
		var urls map[string]string
		if plan, _, urls, err = r.plan(ctx, request.Without); err != nil {
			return s, err
		}
		plan.Warnings = append(plan.Warnings, warnings(s.Authorities, next.ServerCA())...)
		if plan.Agents, err = agentsToFollow(reports, request.Without, r.OlderAgents()); err != nil || request.DryRun {
			return s, err
		}
		sealKey := token.NewPassword() + token.NewPassword()
		envelope, err := r.seal(ctx, sealKey, urls, &plan)
		if err != nil {
			return s, err
		}
		s.Authorities = keyring.GoOnWithout(keyring.BeginCAs(s.Authorities, next.Signers(), sealKey, envelope, time.Now()), request.Without, time.Now())
		// In the same write, so that no old token ever opens a record with the new keys.
		s.Tokens = identity.AllRotated(s.Tokens)
		return s, nil
	})
	return plan, err
}

// plan asks the servers, and refuses to begin unless every one can take part.
func (r *Rotation) plan(ctx context.Context, without []string) (plan Plan, servers []Server, urls map[string]string, err error) {
	if upgrade, _ := turn.UpgradeRecord.Cached(r.Cluster.Records.Get()); upgrade.Begun() {
		return plan, nil, nil, refuse("the servers are in the middle of an upgrade; let that end, or set spec.version back, and run this again")
	}
	if servers, urls, err = r.ask(ctx, without, ""); err != nil {
		return plan, nil, nil, err
	}
	plan, err = planFor(servers, r.Cluster.Seen.Get().Members)
	return plan, servers, urls, err
}

// seal encrypts a seal key to the servers at urls, each of which makes a key for just that.
func (r *Rotation) seal(ctx context.Context, sealKey string, urls map[string]string, plan *Plan) ([]byte, error) {
	plan.Recipients = map[string]string{}
	for node, url := range urls {
		public, err := recipient.Call(ctx, r.Cluster.API, url, none{})
		if err != nil {
			return nil, fmt.Errorf("server %s cannot make a key for the rotation: %w", node, err)
		}
		plan.Recipients[node] = public
	}
	return keyring.SealEnvelope(sealKey, slices.Collect(maps.Values(plan.Recipients)))
}

func (r *Rotation) beginKey(ctx context.Context, dryRun bool) (plan Plan, err error) {
	err = r.change(ctx, func(s model.Secrets) (_ model.Secrets, err error) {
		if plan = (Plan{UnderWay: s.Ring.KeyPhase != ""}); plan.UnderWay {
			return s, nil
		} else if !s.Ring.Resting() {
			return s, refuse("the CAs are being rotated; run this once `quorate certificate rotate-ca` has ended")
		}
		var servers []Server
		if plan, servers, _, err = r.plan(ctx, s.Ring.Without); err != nil {
			return s, err
		}
		if err := checkEncryption(servers); err != nil {
			return s, err
		}
		if !dryRun {
			s.Authorities = keyring.BeginKey(s.Authorities, time.Now())
		}
		return s, nil
	})
	return plan, err
}
