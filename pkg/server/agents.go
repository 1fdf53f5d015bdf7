package server

import (
	"context"
	"net/http"
	"time"

	"quorate.dev/quorate/internal/admission"
	"quorate.dev/quorate/pkg/node"
	"quorate.dev/quorate/pkg/serverapi"
)

func (s *server) agentRoutes(mux *serverapi.Mux, gate *admission.Gate) {
	serverapi.Reserve.Serve(mux, func(ctx context.Context, r serverapi.NodeRequest) (none, error) {
		if err := s.prepareCheck(ctx, r); err != nil {
			return none{}, err
		}
		return none{}, gate.CheckAgent(ctx, r)
	})
	serverapi.Enrol.Serve(mux, func(ctx context.Context, r serverapi.NodeRequest) (serverapi.NodeGrant, error) {
		grant, err := s.grant(ctx, r, gate.BindAgent)
		grant.ByServerToken = s.identity.tokens.Get().Is(serverapi.ServerToken, serverapi.CallerOf(ctx).Password)
		return grant, err
	})
	serverapi.Renew.Serve(mux, func(ctx context.Context, r serverapi.NodeRequest) (serverapi.NodeGrant, error) {
		caller := serverapi.CallerOf(ctx)
		r.Node, r.Password = caller.User, caller.Password
		return s.grant(ctx, r, gate.RenewAgent)
	})
	serverapi.ListServers.Serve(mux, func(ctx context.Context, k serverapi.Knowledge) ([]serverapi.Server, error) {
		s.migration.noteTold(serverapi.CallerOf(ctx).User, k.Export)
		return s.cluster.Known().Serving(), nil
	})
}

// grant issues a node's certificates, and hands them out only if claim gives it their names and addresses.
func (s *server) grant(
	ctx context.Context, r serverapi.NodeRequest, claim func(context.Context, serverapi.NodeRequest) error,
) (serverapi.NodeGrant, error) {
	if err := s.prepareCheck(ctx, r); err != nil {
		return serverapi.NodeGrant{}, err
	}
	grant, err := node.Issue(s.identity.issuer(), r, time.Now())
	if err != nil {
		return serverapi.NodeGrant{}, serverapi.Errorf(http.StatusBadRequest, "%v", err)
	}
	if err := claim(ctx, r); err != nil {
		return serverapi.NodeGrant{}, err
	}
	grant.Settings, grant.Servers = s.identity.state.Settings, s.cluster.Known().Serving()
	return grant, nil
}

// prepareCheck validates a request, and puts on record the names of any older server that has just joined.
func (s *server) prepareCheck(ctx context.Context, r serverapi.NodeRequest) error {
	if err := admission.Validate(r); err != nil {
		return err
	}
	return s.older().RecordMissing(ctx)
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
