package admission

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/validation"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/pki/token"
)

// A Gate checks hosts against the registry, and enters them there. The check and
// the write are one transaction, so two hosts that race never both get a name.
// A refusal is a serverapi.Error with status 409.
type Gate struct {
	cluster *cluster.Cluster
	kube    *kube.Clients
	// known are servers that count whether or not they are registered.
	known []Server
	// turn is held while all agents are in memory. It also keeps this server's joins from undoing each other's reads.
	turn chan struct{}
}

// NewGate returns a Gate. The known servers count whether or not they are registered.
func NewGate(c *cluster.Cluster, clients *kube.Clients, known ...Server) *Gate {
	return &Gate{cluster: c, kube: clients, known: known, turn: make(chan struct{}, 1)}
}

// Validate refuses a request that no agent would make.
func Validate(r serverapi.NodeRequest) error {
	unusable := slices.ContainsFunc(r.IPs, func(ip netip.Addr) bool { return !ip.IsValid() || ip.Zone() != "" })
	if len(validation.IsDNS1123Subdomain(r.Node)) > 0 || len(r.Password) < 16 || len(r.IPs) == 0 || len(r.IPs) > 4 || unusable {
		return serverapi.Errorf(http.StatusBadRequest, "a node needs a DNS name, a long password and one to four addresses")
	}
	return nil
}

func agentOf(r serverapi.NodeRequest) Agent {
	return Agent{Node: r.Node, Digest: token.Digest(r.Password), IPs: r.IPs}
}

// CheckAgent says whether BindAgent would refuse, and writes nothing.
func (g *Gate) CheckAgent(ctx context.Context, r serverapi.NodeRequest) error {
	return g.withAll(ctx, func(s *snapshot) error { return s.check(ctx, checkAgent(r)) })
}

// BindAgent gives a node name and addresses to the holder of a password.
func (g *Gate) BindAgent(ctx context.Context, r serverapi.NodeRequest) error {
	return g.withAll(ctx, func(s *snapshot) error { return g.bind(ctx, s, r, time.Now()) })
}

// RenewAgent is BindAgent for an agent that has its name already.
func (g *Gate) RenewAgent(ctx context.Context, r serverapi.NodeRequest) error {
	// Every agent renews at its start, mostly with the addresses that it holds. That needs no look at the others.
	records, err := registry.ReadWithAgent(ctx, g.cluster.Etcd, r.Node)
	if err != nil {
		return err
	}
	if own, bound := records.Agents[r.Node]; bound && slices.Equal(own.Value.IPs, r.IPs) {
		return g.snapshot(records, g.cluster.Known().Members).check(ctx, checkAgent(r))
	}
	return g.withAll(ctx, func(s *snapshot) error {
		own, bound := s.records.Agents[r.Node]
		if !bound {
			return serverapi.Errorf(http.StatusUnauthorized, "this node's Node was deleted; restart the agent to join again")
		}
		err := g.bind(ctx, s, r, own.Value.Since)
		if serverapi.HasStatus(err, http.StatusConflict) {
			return cmp.Or(g.leave(ctx, s, r, own.Value), err)
		}
		return err
	})
}

// leave frees the addresses that an agent no longer has. Two agents that have swapped theirs would otherwise wait for each other.
func (g *Gate) leave(ctx context.Context, s *snapshot, r serverapi.NodeRequest, own registry.Agent) error {
	kept := slices.DeleteFunc(slices.Clone(own.IPs), func(ip netip.Addr) bool { return !slices.Contains(r.IPs, ip) })
	if len(kept) == len(own.IPs) {
		return nil
	}
	own.IPs, own.Left = kept, true
	return s.records.Change().PutAgent(r.Node, own).Commit(ctx, g.cluster.Etcd)
}

func checkAgent(r serverapi.NodeRequest) func(View) *Refusal {
	return func(v View) *Refusal {
		a := agentOf(r)
		// After a takeover, a name is bound to K3s's hash of the password until its host enrols.
		if old, bound := v.agent(r.Node); bound && token.MatchesK3sHash(old.Digest, r.Password) {
			a.Digest = old.Digest
		}
		return v.CheckAgent(a)
	}
}

func (g *Gate) bind(ctx context.Context, s *snapshot, r serverapi.NodeRequest, since time.Time) error {
	if err := s.check(ctx, checkAgent(r)); err != nil {
		return err
	}
	agent := registry.Agent{Digest: token.Digest(r.Password), Since: since, IPs: r.IPs}
	return s.change(r.Node).IfNoNewServer().IfNoNewAgent().PutAgent(r.Node, agent).Commit(ctx, g.cluster.Etcd)
}

// CheckServer says whether a server may join, and writes nothing.
func (g *Gate) CheckServer(ctx context.Context, a serverapi.JoinRequest) error {
	if err := g.cluster.CheckName(ctx, a); err != nil {
		return err
	}
	return g.withAll(ctx, func(s *snapshot) error { return s.check(ctx, Server{a.Node, a.Hosts}.check) })
}

// RegisterServer writes a server's entry and details, unless a live server holds
// the name. An agent keeps out only a server that is new to the cluster: one that
// is part of it may be needed for quorum, and gets a warning.
func (g *Gate) RegisterServer(ctx context.Context, self model.Server, details registry.Details) error {
	defer g.cluster.Refresh()
	server := Server{self.Node, details.Hosts}
	return g.withAll(ctx, func(s *snapshot) error {
		if err := g.cluster.CheckName(ctx, serverapi.JoinRequest{Node: self.Node, ID: self.ID}); err != nil {
			return err
		}
		if s.records.Holds(self, details) { // a restart must work while etcd is full and takes no writes
			return nil
		}
		if _, hasMember := s.members.OfNode(self.Node); !hasMember && s.records.Servers[self.Node].Value.ID != self.ID {
			if err := s.check(ctx, server.check); err != nil {
				return err
			}
			return s.change("").IfNoNewAgent().PutServer(self, details).Commit(ctx, g.cluster.Etcd)
		}
		if _, taken := s.records.Agents[self.Node]; taken {
			logrus.Warnf("An agent has this server's node name %q too, and gets no more certificates; give it another --node-name", self.Node)
		} else if refusal := s.view.CheckServer(server); refusal != nil {
			logrus.Warnf("%s; meanwhile that agent gets no more certificates", refusal.Message)
		}
		return s.change("").PutServer(self, details).Commit(ctx, g.cluster.Etcd)
	})
}

func (s Server) check(v View) *Refusal { return v.CheckServer(s) }

// withAll runs use on the whole registry, and again whenever another server wrote first.
func (g *Gate) withAll(ctx context.Context, use func(*snapshot) error) error {
	const timeout = 15 * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	list, err := g.cluster.Roster(ctx)
	if err != nil {
		return err
	}
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-ctx.Done():
		return errors.New("it is busy admitting other hosts")
	}
	for {
		records, err := registry.ReadAll(ctx, g.cluster.Etcd)
		if err == nil {
			err = use(g.snapshot(records, list.Members))
		}
		if !errors.Is(err, cluster.ErrConflict) {
			return err
		}
	}
}
