package server

import (
	"context"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/controlplane"
	"quorate.dev/quorate/pkg/seat"
)

// runChild starts a program once what it needs is there, since each would
// rather exit than wait, and keeps it running until ctx ends.
func (s *server) runChild(ctx context.Context, program controlplane.Program) {
	var err error
	if program.Name == controlplane.APIServer {
		// A cluster of one needs nobody else, so its API server can load while etcd does.
		known := s.cluster.Known()
		if _, own := known.Members.OfNode(s.cfg.Name); !own || len(known.Members) > 1 {
			_, err = s.cluster.Seen.Await(ctx, func(seen cluster.Sighting) bool { return seen.Serving })
		}
	} else {
		_, err = s.balancer.Current.Await(ctx, s.isOwnAPI)
	}
	if err != nil {
		return
	}
	const reconciler = "endpoint-reconciler-type"
	if program.Name != controlplane.APIServer || program.Flags[reconciler] != "" {
		program.Run(ctx)
		return
	}
	// A retired server is about to be switched off, so it leaves the Endpoints of
	// the kubernetes Service. An API server does that only by stopping.
	for ctx.Err() == nil {
		retired := s.seat.State.Get().Retired
		if delete(program.Flags, reconciler); retired {
			program.Flags[reconciler] = "none"
		}
		term, end := context.WithCancel(ctx)
		go func() {
			defer end()
			_, _ = s.seat.State.Await(term, func(state seat.State) bool { return state.Retired != retired })
		}()
		program.Run(term)
	}
}

// isOwnAPI reports whether the balancer's backend is the one that this host's kubeconfigs lead to.
func (s *server) isOwnAPI(address string) bool {
	return address != "" && (s.cfg.Disable.APIServer || address == s.self.API)
}
