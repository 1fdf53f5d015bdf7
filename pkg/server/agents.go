package server

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/node"
	"quorate.dev/quorate/pkg/serverapi"
)

func (s *server) agentRoutes(mux *serverapi.Mux) {
	serverapi.Reserve.Serve(mux, func(ctx context.Context, r serverapi.NodeRequest) (none, error) {
		return none{}, s.checkAgent(ctx, r)
	})
	serverapi.Enrol.Serve(mux, func(ctx context.Context, r serverapi.NodeRequest) (serverapi.NodeGrant, error) {
		grant, err := s.grant(ctx, r)
		if err == nil {
			err = s.passwords.Bind(ctx, r.Node, r.Password)
		}
		grant.ByServerToken = s.identity.tokens.Get().Is(serverapi.ServerToken, serverapi.CallerOf(ctx).Password)
		return grant, err
	})
	serverapi.Renew.Serve(mux, func(ctx context.Context, r serverapi.NodeRequest) (serverapi.NodeGrant, error) {
		caller := serverapi.CallerOf(ctx)
		r.Node, r.Password = caller.User, caller.Password
		return s.grant(ctx, r)
	})
	serverapi.ListServers.Serve(mux, func(ctx context.Context, k serverapi.Knowledge) ([]serverapi.Server, error) {
		s.migration.noteTold(serverapi.CallerOf(ctx).User, k.Export)
		return s.cluster.Known().Serving(), nil
	})
}

func (s *server) grant(ctx context.Context, r serverapi.NodeRequest) (grant serverapi.NodeGrant, err error) {
	if err := s.checkAgent(ctx, r); err != nil {
		return grant, err
	}
	if grant, err = node.Issue(s.identity.issuer(), r, time.Now()); err != nil {
		return grant, serverapi.Errorf(http.StatusBadRequest, "%v", err)
	}
	grant.Settings, grant.Servers = s.identity.state.Settings, s.cluster.Known().Serving()
	return grant, nil
}

// checkAgent refuses a name that is taken, and any name or address by which
// clients know a server: a kubelet's certificate comes from the same CA.
func (s *server) checkAgent(ctx context.Context, r serverapi.NodeRequest) error {
	if len(validation.IsDNS1123Subdomain(r.Node)) > 0 || len(r.Password) < 16 || len(r.IPs) == 0 || len(r.IPs) > 4 {
		return serverapi.Errorf(http.StatusBadRequest, "a node needs a DNS name, a long password and one to four addresses")
	}
	if _, err := s.passwords.Check(ctx, r.Node, r.Password); err != nil {
		return err
	}
	taken := s.plane.Leaves()[datadir.APIServerServing].Hosts
	for _, e := range s.cluster.Known().Current() {
		if u, err := url.Parse(e.URL); err == nil {
			taken = append(taken, u.Hostname())
		}
	}
	for _, host := range node.Leaves(r.Node, r.IPs)[datadir.KubeletServing].Hosts {
		if ip, _ := netip.ParseAddr(host); slices.Contains(taken, host) || ip.IsLoopback() || ip.Is4In6() {
			return serverapi.Errorf(http.StatusConflict, "%s is a name or address of a server; give this agent its own --node-name and --node-ip", host)
		}
	}
	return nil
}

// runNode runs Pods on this server. It issues its own certificates, so its name needs no password.
func (s *server) runNode(ctx context.Context, mayRegister func(context.Context)) error {
	if err := s.ensureNodeCertificates(true); err != nil {
		return err
	}
	return node.Run(ctx, node.Values{Config: &s.cfg.Node, Settings: s.identity.state.Settings, MayRegister: mayRegister})
}

func (s *server) ensureNodeCertificates(always bool) error {
	if s.cfg.Disable.Agent || (!always && !node.Due(&s.cfg.Node, time.Now())) {
		return nil
	}
	request, err := node.Request(&s.cfg.Node)
	if err != nil {
		return err
	}
	grant, err := node.Issue(s.identity.issuer(), request, time.Now())
	if err != nil {
		return err
	}
	return node.Save(s.dir, grant)
}
