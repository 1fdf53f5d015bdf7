package rotation

import (
	"bytes"
	"context"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"quorate.dev/quorate/pkg/base/listing"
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
		if err := r.checkWithout(ctx, request.Without, reports); err != nil {
			return s, err
		}
		if plan = (Plan{UnderWay: s.Ring.CAPhase != ""}); plan.UnderWay {
			return resume(s, request)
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

// resume answers a request that comes while a rotation is under way.
func resume(s model.Secrets, request Request) (model.Secrets, error) {
	next := s.CAs
	if s.Ring.CAPhase == pki.Trusting {
		next = s.Ring.Spare.CAs
	}
	for name, pair := range request.Own.CAs {
		if !bytes.Equal(pair.Cert, next[name].Cert) {
			return s, refuse("a rotation to other CAs is under way; finish or abort that first")
		}
	}
	if len(request.Without) > 0 && !request.DryRun {
		s.Authorities = keyring.GoOnWithout(s.Authorities, request.Without, time.Now())
	}
	return s, nil
}

func (r *Rotation) checkWithout(ctx context.Context, nodes []string, reports map[string]agents.Report) error {
	list, err := r.Cluster.Roster(ctx)
	if err != nil {
		return err
	}
	for _, node := range nodes {
		_, isAgent := reports[node]
		if m, votes := list.Members.OfNode(node); votes {
			return refuse("%s has an etcd member, which the rotation would cut off; bring it back, or first run `quorate member remove %s`", node, m.Name)
		} else if !isAgent && !slices.ContainsFunc(list.Servers, func(e model.Server) bool { return e.Node == node }) {
			return refuse("--without %q is neither a server nor an agent; `kubectl get nodes` lists them", node)
		}
	}
	return nil
}

// plan refuses to begin unless every server can take part.
func (r *Rotation) plan(ctx context.Context, without []string) (plan Plan, servers []Server, urls map[string]string, err error) {
	if upgrade, _ := turn.UpgradeRecord.Cached(r.Cluster.Records.Get()); upgrade.Begun() {
		return plan, nil, nil, refuse("the servers are in the middle of an upgrade; let that end, or set spec.version back, and run this again")
	}
	if servers, urls, err = r.ask(ctx, without, ""); err != nil {
		return plan, nil, nil, err
	}
	for _, s := range servers {
		if plan.Servers = append(plan.Servers, s.Node); s.Running == "" {
			return plan, nil, nil, refuse("server %s does not answer; start it, or delete its Node", s.Node)
		} else if s.Unready != "" {
			return plan, nil, nil, refuse("server %s is not ready (%s); run this once `quorate status` shows it healthy", s.Node, s.Unready)
		}
	}
	if !slices.ContainsFunc(servers, func(s Server) bool { return s.Encryption != model.NoAPIServer }) {
		return plan, nil, nil, refuse("no server runs the Kubernetes API, which a rotation needs; start one that does")
	}
	if voters := len(r.Cluster.Known().Members.Voters()); voters < 3 {
		plan.Warnings = append(plan.Warnings, "With fewer than three voters, the API pauses whenever one restarts. Pods keep running.")
	}
	return plan, servers, urls, nil
}

// agentsToFollow refuses an agent that has made no report, as nothing would show that it has the new CAs.
func agentsToFollow(reports map[string]agents.Report, without, older []string) (nodes []string, err error) {
	var unheard, unsupported []string
	for _, node := range slices.Sorted(maps.Keys(reports)) {
		switch {
		case slices.Contains(without, node):
		case reports[node].Made():
			nodes = append(nodes, node)
		case slices.Contains(older, node):
			unsupported = append(unsupported, node)
		default:
			unheard = append(unheard, node)
		}
	}
	if len(unsupported) > 0 {
		return nil, refuse("the agent on %s is older than the last release; %s, or give --without NODE", listing.Short(unsupported), agents.UpgradeStep)
	} else if len(unheard) > 0 {
		return nil, refuse("the agent on %s has not been heard from; start it and run this again, or give --without NODE", listing.Short(unheard))
	}
	return nodes, nil
}

// warnings says where a move to a server CA falls short of what a rotation promises.
func warnings(a pki.Authorities, nextServerCA []byte) (all []string) {
	old, _ := certutil.ParseCertsPEM(a.ServerCA()) // both have been validated
	next, _ := certutil.ParseCertsPEM(nextServerCA)
	if old[0].MaxPathLenZero {
		all = append(all, "The present server CA may not sign a CA (pathlen:0). Clients that trust nothing above it are locked out at step 2, and not only at --finish.")
	}
	if slices.ContainsFunc(old, func(c *x509.Certificate) bool { return slices.ContainsFunc(next, c.Equal) }) {
		all = append(all, "The old and the new server CA share a root. Pods and kubeconfigs trust that root, so the old CA's key could still pose as the API to them.")
	}
	return all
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
		for _, server := range servers {
			switch server.Encryption {
			case model.EncryptionOff:
				return s, refuse("server %s does not encrypt Secrets; `quorate status` says how to turn that on, or restart it with --secrets-encryption", server.Node)
			case model.EncryptionOwn:
				return s, refuse("server %s has an encryption-provider-config of its own; rotate the keys in that file", server.Node)
			}
		}
		if !dryRun {
			s.Authorities = keyring.BeginKey(s.Authorities, time.Now())
		}
		return s, nil
	})
	return plan, err
}
