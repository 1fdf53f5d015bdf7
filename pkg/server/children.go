package server

import (
	"context"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/controlplane"
)

// runChild starts a program once what it needs is there, since each would
// rather exit than wait, and keeps it running until ctx ends.
func (s *server) runChild(ctx context.Context, program controlplane.Program) {
	var err error
	if program.Name == controlplane.APIServer {
		_, err = s.cluster.Seen.Await(ctx, func(seen cluster.Sighting) bool { return seen.Serving })
	} else {
		_, err = s.balancer.Current.Await(ctx, s.isOwnAPI)
	}
	if err == nil {
		program.Run(ctx)
	}
}

// isOwnAPI reports whether the balancer's backend is the one that this host's kubeconfigs lead to.
func (s *server) isOwnAPI(address string) bool {
	return address != "" && (s.cfg.Disable.APIServer || address == s.self.API)
}
