package server

import (
	"context"
	"time"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/identity"
)

// watchForNewCAs finds out whether the reason for having no quorum is that the other servers have moved to other CAs.
func (p *parts) watchForNewCAs(ctx context.Context) {
	var trouble logging.Once
	for watched.Pause(ctx, watched.Beat(2*time.Second), nil) {
		p.unknownCA.Store(!p.cluster.Seen.Get().Serving && p.id.UnknownCA(ctx, p.cluster.Known().URLs(p.cfg.Name)))
		if p.leftOut() {
			trouble.Warnf("This server cannot take part: %v", identity.ErrLeftOut)
		}
	}
}

func (p *parts) leftOut() bool { return p.unknownCA.Load() || p.secrets.LeftOut() }

func (p *parts) keyProblems() []api.ServerProblem {
	if !p.leftOut() {
		return nil
	}
	return []api.ServerProblem{{Node: p.cfg.Name, Reason: api.ProblemCAsOutdated, Subject: p.dir.TLS(), Message: "the cluster's CAs were replaced without this server"}}
}

// awaitOwnAPI holds the kubelet back during a rotation. Another server's API may still sign its Pods' tokens with the old key.
func (p *parts) awaitOwnAPI(ctx context.Context) {
	if p.id.Secrets.Ring.CAPhase != "" {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		_, _ = p.balancer.Current.Await(ctx, p.isOwnAPI)
	}
}

// whileKeyIsCurrent runs the API server only while the others can read the Secrets that it writes.
// They cannot if the key was rotated without this server.
func (p *parts) whileKeyIsCurrent(ctx context.Context, apiServer func(context.Context)) {
	if p.plane.HasOwnEncryption() {
		apiServer(ctx)
		return
	}
	if !p.id.Founding && !p.isOnlyMember() {
		// It does not wait for its registration, which may need an API server.
		for !p.cluster.Seen.Get().Serving || !p.secrets.Learn(ctx) {
			if !watched.Pause(ctx, 100*time.Millisecond, nil) {
				return
			}
		}
	}
	run.While(ctx, func() (bool, <-chan struct{}) { return !p.secrets.KeyIsOutdated(), nil }, func(ctx context.Context, _ bool) { apiServer(ctx) })
}
