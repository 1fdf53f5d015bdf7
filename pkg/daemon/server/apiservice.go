package server

import (
	"context"

	discoveryv1 "k8s.io/api/discovery/v1"

	"quorate.dev/quorate/pkg/availability/apiservice"
	"quorate.dev/quorate/pkg/kube"
)

// wireAPIService keeps dead servers out of the kubernetes Service.
func (p *parts) wireAPIService() {
	p.add(feature{tier: controllersTier, run: loops{p.onceAPIIsUp(p.whileLeading(p.apiService().Lead))}})
}

// leaveAPIService turns Pods away from this server while it still serves them.
func (p *parts) leaveAPIService() {
	if p.cluster.Seen.Get().Serving && p.apiReady() {
		p.apiService().Leave(context.Background(), p.self.Node)
	}
}

func (p *parts) apiService() apiservice.Service {
	return apiservice.Service{
		Etcd: p.cluster.Etcd, Slices: p.kube.DiscoveryV1(), Endpoints: p.kube.CoreV1(),
		Known: p.cluster.Known, Verdict: &p.verdict, Event: p.kube.NodeEvent,
		Watch: func(ctx context.Context, changed func()) {
			kube.APIEndpoints(p.kube.Watcher).Start(ctx, &discoveryv1.EndpointSlice{}, changed)
		},
	}
}
