// Package deadconns clears up after the connections that this host has sent through a Service to something dead.
//
// kube-proxy steers only new connections, and leaves alone the TCP connections that the kernel tracks.
package deadconns

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

// A kube-proxy that is late sends clients to the dead host again. So a search is repeated, with pauses that double.
const firstPause, lastPause = 250 * time.Millisecond, 4 * time.Second

// A Closer does that for one host.
type Closer struct {
	client   kubernetes.Interface
	probe    func(context.Context, netip.AddrPort) error
	alive    func(ctx context.Context, address string) error
	endAllTo func(server netip.AddrPort) (int, error)

	cannotEndLog, cannotClearLog logging.Once
}

// New returns a Closer. service is the kubernetes Service's address. config must be allowed to watch EndpointSlices and Nodes.
func New(config *rest.Config, service netip.AddrPort) (*Closer, error) {
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	alive, err := kube.AliveCheck(config)
	return &Closer{
		client: client, probe: hostprobe.Probe, alive: alive,
		endAllTo: func(server netip.AddrPort) (int, error) { return endConnections(service, server) },
	}, err
}

// Run returns when ctx ends.
func (c *Closer) Run(ctx context.Context) {
	var following sync.WaitGroup
	following.Go(func() { c.followAPI(ctx) })
	following.Go(func() { c.followHosts(ctx) })
	following.Wait()
}

// searches yields at the time of each, until ctx ends.
func searches(ctx context.Context) func(yield func() bool) {
	return func(yield func() bool) {
		for pause := firstPause; ctx.Err() == nil && yield() && pause <= lastPause; pause *= 2 {
			watched.Pause(ctx, pause, nil)
		}
	}
}
