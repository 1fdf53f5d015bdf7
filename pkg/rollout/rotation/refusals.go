package rotation

import (
	"bytes"
	"crypto/x509"
	"maps"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/rollout/agents"
)

// checkWithout refuses to leave out a Node that is unknown, or that has a member.
func checkWithout(nodes []string, list model.Roster, reports map[string]agents.Report) error {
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

// planFor refuses to begin unless every server can take part.
func planFor(servers []Server, members quorum.Members) (plan Plan, err error) {
	for _, s := range servers {
		if plan.Servers = append(plan.Servers, s.Node); s.Running == "" {
			return plan, refuse("server %s does not answer; start it, or delete its Node", s.Node)
		} else if s.Unready != "" {
			return plan, refuse("server %s is not ready (%s); run this once `quorate status` shows it healthy", s.Node, s.Unready)
		}
	}
	if !slices.ContainsFunc(servers, func(s Server) bool { return s.Encryption != model.NoAPIServer }) {
		return plan, refuse("no server runs the Kubernetes API, which a rotation needs; start one that does")
	}
	if len(members.Voters()) < 3 && !members.Paired() {
		plan.Warnings = append(plan.Warnings, "With one voter, or two without a witness, the API pauses whenever one restarts. Pods keep running.")
	}
	return plan, nil
}

// checkEncryption refuses to rotate the key for Secrets unless every API server uses it.
func checkEncryption(servers []Server) error {
	for _, server := range servers {
		switch server.Encryption {
		case model.EncryptionOff:
			return refuse("server %s does not encrypt Secrets; `quorate status` says how to turn that on, or restart it with --secrets-encryption", server.Node)
		case model.EncryptionOwn:
			return refuse("server %s has an encryption-provider-config of its own; rotate the keys in that file", server.Node)
		}
	}
	return nil
}

// resume answers a request that comes while a rotation is under way.
func resume(s model.Secrets, request Request, now time.Time) (model.Secrets, error) {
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
		s.Authorities = keyring.GoOnWithout(s.Authorities, request.Without, now)
	}
	return s, nil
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
