// Package stopcheck asks the Kubernetes API servers whether they are ready, for restart.MayStop.
package stopcheck

import (
	"context"
	"slices"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/kube"
	"quorate.dev/quorate/pkg/rollout/restart"
)

const askTimeout = 3 * time.Second

// Ask asks each API server whether it is ready, with the credentials in a server's data dir.
func Ask(ctx context.Context, dir datadir.Dir, cluster model.Roster) (restart.APIServers, error) {
	check, err := kube.ReadyCheck(kube.AnyConfig(dir.CA(datadir.ServerCA).Cert, dir.Leaf(datadir.Supervisor)))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	servers := slices.DeleteFunc(cluster.Serving(), func(s model.Server) bool { return s.API == "" })
	all := make(restart.APIServers, len(servers))
	var asking sync.WaitGroup
	for i, s := range servers {
		asking.Go(func() { all[i] = restart.APIServer{Node: s.Node, Ready: check(ctx, s.API) == nil} })
	}
	asking.Wait()
	return all, nil
}
