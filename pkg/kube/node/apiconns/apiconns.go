// Package apiconns ends the connections that this host's Pods have, through the kubernetes Service, to a dead server.
//
// kube-proxy steers only new connections. A client with an idle watch would wait 45 s before it tried another server.
// Two observers must agree: the cluster has taken the address out of the Service, and this host gets no answer from it.
package apiconns

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"quorate.dev/quorate/pkg/base/hostprobe"
	"quorate.dev/quorate/pkg/base/logging"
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

	// A kube-proxy that is late sends clients to the dead server again. So the search is repeated, with pauses that double.
	firstPause, lastPause = 250 * time.Millisecond, 4 * time.Second
)

// A Closer ends those connections.
type Closer struct {
	client       kubernetes.Interface
	probe        func(context.Context, netip.AddrPort) error
	alive        func(ctx context.Context, address string) error
	endAllTo     func(server netip.AddrPort) (int, error)
	cannotEndLog logging.Once
}

// New returns a Closer for the Service at an address. config must be allowed to watch EndpointSlices.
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

// Run follows the Service until ctx ends.
func (c *Closer) Run(ctx context.Context) {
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
	for pause := firstPause; ctx.Err() == nil && !isBack(); pause *= 2 {
		ended, err := c.endAllTo(server)
		if ended > 0 {
			logrus.Infof("Ended %d of the Pods' connections to the Kubernetes API at %s, which does not answer", ended, server)
		}
		if err != nil {
			c.cannotEndLog.Warnf("Pods may wait for the Kubernetes API at %s until their own timeouts: %v", server, err)
		}
		if pause > lastPause {
			return
		}
		watched.Pause(ctx, pause, nil)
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
