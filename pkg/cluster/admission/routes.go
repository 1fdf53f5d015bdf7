package admission

import (
	"context"
	"errors"
	"net/http"
	"time"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/nodecert"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/pki"
)

// Routes answers the servers and agents that ask to join.
type Routes struct {
	Gate     *Gate
	Cluster  *cluster.Cluster
	Settings func() config.Shared
	Issuer   pki.Issuer
	// Secrets returns the cluster's, with the present tokens.
	Secrets func() model.Secrets
	// Registered reports whether etcd holds this server's entry and the cluster's secrets.
	Registered func() bool
	// CheckDisable refuses a server whose --disable would change what the cluster runs.
	CheckDisable func([]config.Addon) error
}

// Serve adds the routes to a mux.
func (r Routes) Serve(mux *serverapi.Mux) {
	serverapi.Admit.Serve(mux, r.admit)
	serverapi.Reserve.Serve(mux, func(ctx context.Context, request serverapi.NodeRequest) (none serverapi.None, err error) {
		if err := Validate(request); err != nil {
			return none, err
		}
		return none, r.Gate.CheckAgent(ctx, request)
	})
	serverapi.Enrol.Serve(mux, func(ctx context.Context, request serverapi.NodeRequest) (serverapi.NodeGrant, error) {
		if err := requireToken(ctx, r.Secrets(), model.AgentToken); err != nil {
			return serverapi.NodeGrant{}, err
		}
		grant, err := r.grant(ctx, request, r.Gate.BindAgent)
		grant.ByServerToken = r.Secrets().Tokens.Is(model.ServerToken, serverapi.CallerOf(ctx).Password)
		return grant, err
	})
	serverapi.Renew.Serve(mux, func(ctx context.Context, request serverapi.NodeRequest) (serverapi.NodeGrant, error) {
		caller := serverapi.CallerOf(ctx)
		request.Node, request.Password = caller.User, caller.Password
		return r.grant(ctx, request, r.Gate.RenewAgent)
	})
}

func (r Routes) admit(ctx context.Context, a serverapi.JoinRequest) (serverapi.Admission, error) {
	if !r.Registered() {
		return serverapi.Admission{}, errors.New("it is still starting, or has no etcd quorum")
	}
	list, err := r.Cluster.Roster(ctx)
	if err != nil {
		return serverapi.Admission{}, err
	}
	if err := r.Gate.CheckServer(ctx, a); err != nil {
		return serverapi.Admission{}, err
	}
	secrets := r.Secrets()
	if err := requireToken(ctx, secrets, model.ServerToken); err != nil {
		return serverapi.Admission{}, err
	}
	if err := checkRelease(a, secrets); err != nil {
		return serverapi.Admission{}, err
	}
	if a.Disable != nil {
		if err := r.CheckDisable(a.Disable); err != nil {
			return serverapi.Admission{}, err
		}
	}
	return serverapi.Admission{Secrets: secrets, Settings: r.Settings(), Roster: list}, nil
}

// checkRelease refuses a server from before registry.OldestRelease, which sends no Hosts. Nor does a later
// one that asks only for keys that were rotated while it was off, so after a rotation the request proves nothing.
func checkRelease(a serverapi.JoinRequest, secrets model.Secrets) error {
	if len(a.Hosts) > 0 || secrets.Ring.Serial > 0 {
		return nil
	}
	return serverapi.Errorf(http.StatusConflict, "%v", registry.ErrTooOld(a.Node))
}

// requireToken keeps out a caller that has only a server's certificate, in a cluster whose CAs have
// been rotated: this server may still trust the old ones.
func requireToken(ctx context.Context, secrets model.Secrets, access model.Access) error {
	password := serverapi.CallerOf(ctx).Password
	if len(secrets.Ring.CAHashes) == 0 || secrets.Tokens.Is(access, password) || secrets.Tokens.Is(model.ServerToken, password) {
		return nil
	}
	return serverapi.Errorf(http.StatusUnauthorized, "since the CAs are being rotated or have been, this route takes the present token")
}

// grant issues a node's certificates, and hands them out only if claim gives it their names and addresses.
func (r Routes) grant(
	ctx context.Context, request serverapi.NodeRequest, claim func(context.Context, serverapi.NodeRequest) error,
) (serverapi.NodeGrant, error) {
	if err := Validate(request); err != nil {
		return serverapi.NodeGrant{}, err
	}
	grant, err := nodecert.Issue(r.Issuer, request, time.Now())
	if err != nil {
		return serverapi.NodeGrant{}, serverapi.Errorf(http.StatusBadRequest, "%v", err)
	}
	if err := claim(ctx, request); err != nil {
		return serverapi.NodeGrant{}, err
	}
	grant.Settings, grant.Servers = r.Settings(), r.Cluster.Known().Serving()
	return grant, nil
}
