package deadconns

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	discoveryv1 "k8s.io/api/discovery/v1"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// A host is silent if it has answered none of some probes, probeStep apart, within hostPatience of the first.
	// kube-proxy has turned to the other servers by then.
	probes       = 4
	probeStep    = 75 * time.Millisecond
	hostPatience = 500 * time.Millisecond
	// processPatience is how long an API server has to answer if its host does.
	processPatience = 2 * time.Second
)

// followAPI ends the connections that lead through the kubernetes Service to a dead server. A client with an idle watch
// would wait 45 s. Two observers must agree: the cluster has taken the address out of the Service, and this host gets no answer from it.
func (c *Closer) followAPI(ctx context.Context) {
	var listed watched.Value[[]netip.AddrPort]
	kube.APIEndpoints(c.client).Follow(ctx, &discoveryv1.EndpointSlice{}, func(change kube.Change[*discoveryv1.EndpointSlice]) {
		if change.Exists {
			listed.Set(serversOf(change.Object))
		}
	})
	c.follow(ctx, &listed)
}

func serversOf(slice *discoveryv1.EndpointSlice) (servers []netip.AddrPort) {
	for _, endpoint := range slice.Endpoints {
		for _, address := range endpoint.Addresses {
			for _, port := range slice.Ports {
				if ip, err := netip.ParseAddr(address); err == nil && port.Port != nil {
					servers = append(servers, netip.AddrPortFrom(ip, uint16(*port.Port)))
				}
			}
		}
	}
	return servers
}

func (c *Closer) follow(ctx context.Context, listed *watched.Value[[]netip.AddrPort]) {
	var working sync.WaitGroup
	defer working.Wait()
	for before := []netip.AddrPort(nil); ctx.Err() == nil; {
		now, changed := listed.Watch()
		for _, server := range before {
			if !slices.Contains(now, server) {
				working.Go(func() { c.afterLeaving(ctx, server, func() bool { return slices.Contains(listed.Get(), server) }) })
			}
		}
		before = now
		watched.Pause(ctx, time.Hour, changed)
	}
}

// afterLeaving spares a server that answers, as that one finishes its requests and closes its connections itself.
func (c *Closer) afterLeaving(ctx context.Context, server netip.AddrPort, isBack func() bool) {
	if c.hostAnswers(ctx, server) && !c.isFrozen(ctx, server) {
		return
	}
	for range searches(ctx) {
		if isBack() {
			return
		}
		ended, err := c.endAllTo(server)
		if ended > 0 {
			logrus.Infof("Ended %d of the Pods' connections to the Kubernetes API at %s, which does not answer", ended, server)
		}
		if err != nil {
			c.cannotEndLog.Warnf("Pods may wait for the Kubernetes API at %s until their own timeouts: %v", server, err)
		}
	}
}

func (c *Closer) hostAnswers(ctx context.Context, server netip.AddrPort) bool {
	ctx, cancel := context.WithTimeout(ctx, hostPatience)
	defer cancel()
	var probing sync.WaitGroup
	var answered watched.Value[bool]
	for i := range probes {
		probing.Go(func() {
			if watched.Pause(ctx, time.Duration(i)*probeStep, nil) && c.probe(ctx, server) == nil {
				answered.Set(true)
				cancel()
			}
		})
	}
	probing.Wait()
	return answered.Get()
}

func (c *Closer) isFrozen(ctx context.Context, server netip.AddrPort) bool {
	ctx, cancel := context.WithTimeout(ctx, processPatience)
	defer cancel()
	return c.alive(ctx, server.String()) != nil && errors.Is(ctx.Err(), context.DeadlineExceeded)
}
