// Package stopcheck says whether the Kubernetes API stays up while a server is stopped.
// membership.CheckStop says the same of etcd's quorum.
package stopcheck

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/kube"
)

const askTimeout = 3 * time.Second

// APIServer is the Kubernetes API server of one server.
type APIServer struct {
	Node  string
	Ready bool
}

// APIServers are all that a cluster is meant to have.
type APIServers []APIServer

// Ask asks each API server whether it is ready, with the credentials in a server's data dir.
func Ask(ctx context.Context, dir datadir.Dir, cluster model.Roster) (APIServers, error) {
	check, err := kube.ReadyCheck(kube.AnyConfig(dir.CA(datadir.ServerCA).Cert, dir.Leaf(datadir.Supervisor)))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	servers := slices.DeleteFunc(cluster.Serving(), func(s model.Server) bool { return s.API == "" })
	all := make(APIServers, len(servers))
	var asking sync.WaitGroup
	for i, s := range servers {
		asking.Go(func() { all[i] = APIServer{Node: s.Node, Ready: check(ctx, s.API) == nil} })
	}
	asking.Wait()
	return all, nil
}

// Only reports whether no other server than the Node's runs an API server.
func (all APIServers) Only(node string) bool { return len(all) == 1 && all[0].Node == node }

// CheckStop refuses to stop the last API server that is ready, if there are others to repair first.
func (all APIServers) CheckStop(node string) error {
	var ready, down []string
	for _, s := range all {
		if s.Ready {
			ready = append(ready, s.Node)
		} else {
			down = append(down, s.Node)
		}
	}
	if len(down) > 0 && slices.Equal(ready, []string{node}) {
		return fmt.Errorf("it runs the last Kubernetes API server that is ready; bring back the one on %s first, and see `quorate status`", strings.Join(down, " or "))
	}
	return nil
}
