package agent

import (
	"context"
	"net/netip"
	"sync"

	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster/witness"
	"quorate.dev/quorate/pkg/etcd/proxy"
)

// beWitness breaks the tie between two servers for as long as spec.witness names this agent.
func (a *agent) beWitness(ctx context.Context) {
	named := func() (bool, <-chan struct{}) {
		s, changed := a.state.Watch()
		return s.Witness, changed
	}
	run.While(ctx, named, func(ctx context.Context, _ bool) {
		run.Loop{Name: "serve as the witness", Every: witness.AnnounceInterval}.Run(ctx, a.serveWitness)
	})
}

func (a *agent) serveWitness(ctx context.Context) error {
	host, err := witness.Open(a.dir)
	if err != nil {
		return err
	}
	address := netip.AddrPortFrom(a.cfg.IP(), witness.Port)
	l, err := proxy.Listen(address, "the witness")
	if err != nil {
		return err
	}
	var announcing sync.WaitGroup
	defer announcing.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	announcing.Go(func() {
		run.Loop{Name: "announce this agent as the witness", Every: witness.AnnounceInterval}.Run(ctx, func(ctx context.Context) error {
			if host.InUse() {
				return nil
			}
			welcome, err := call(ctx, a, witness.AnnounceAgent, host.Announcement(a.cfg.Name, address))
			if err != nil {
				return err
			}
			return host.Learn(welcome.Trust)
		})
	})
	return host.Serve(ctx, l)
}
