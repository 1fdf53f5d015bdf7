package server

import (
	"context"

	"quorate.dev/quorate/pkg/cluster/clustercopy"
	"quorate.dev/quorate/pkg/kube/controlplane"
)

func (h *host) copyHold() clustercopy.Hold {
	return clustercopy.Hold{Cluster: h.cluster, Settings: h.id.Settings}
}

// controller returns a part that runs the scheduler or the controller manager. The latter starts afresh when a
// copy's hold ends, as it would otherwise wait for up to 17 minutes before it tries to create a Pod again.
func (p *parts) controller(program controlplane.Program) func(context.Context) {
	if program.Name != controlplane.ControllerManager {
		return program.Run
	}
	return func(ctx context.Context) {
		p.copyHold().Follow(ctx, func(ctx context.Context, _ bool) { program.Run(ctx) })
	}
}
