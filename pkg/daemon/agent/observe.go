package agent

import (
	"context"

	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// observe gives a second opinion on other hosts, where the servers are too few for that.
func (a *agent) observe(ctx context.Context) error {
	client, err := serverapi.NewNodeClient(a.dir, a.cfg.Name, a.state.Get().Password)
	if err != nil {
		return err
	}
	defer client.Close()
	observer := liveness.Agent{Node: a.cfg.Name, API: client, Servers: func() []model.Server { return a.state.Get().Servers }}
	observer.Run(ctx)
	return nil
}
