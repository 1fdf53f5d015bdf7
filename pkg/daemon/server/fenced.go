package server

import (
	"context"
	"errors"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/cluster/identity"
)

// runFenced runs nothing but the server API, which says where the cluster went.
func runFenced(ctx context.Context, h *host) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	fence := h.newFence(func() { end(errFence) })
	mux := fence.FencedRoutes(h.self, h.id.Secrets.ServerCA())
	g := process.NewGroup(end)
	g.Try(func(ctx context.Context) error { return h.serve(ctx, mux) })
	g.Run(func(ctx context.Context) { fence.Gossip(ctx, h.cluster.API) })
	g.Run(func(ctx context.Context) { identity.Renew(ctx, h.cfg, h.id.Issuer()) })

	where := h.stored.Fence.Export.Explain()
	logrus.Warnf("Serving nothing, as %s. `quorate migrate abort` undoes that, if the destination has never served.", where)
	process.NotifyStatus(where)
	process.NotifyReady()
	<-ctx.Done()
	g.Stop()
	if errors.Is(context.Cause(ctx), ErrRestart) {
		return ErrRestart
	}
	return process.Failure(ctx)
}
