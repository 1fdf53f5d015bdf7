// Package apiservice takes a server that is down or stopping out of the kubernetes Service.
//
// Each API server renews a key in etcd every 10 s, and then makes the Service list the addresses of all such keys. So the
// key goes first. The other API servers then agree, and one that is still alive, or comes back, adds itself again.
package apiservice

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/util/retry"

	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/kube"
)

const (
	// dropTimeout bounds one attempt, and so what a stop may lose to it.
	dropTimeout = 2 * time.Second
	retryPause  = 100 * time.Millisecond
	// proxyTime is how long the Nodes' kube-proxies are given to follow.
	proxyTime = 500 * time.Millisecond

	eventReason = "RemovedFromKubernetesService"
)

// A Service edits the endpoints of the kubernetes Service.
type Service struct {
	Etcd      clientv3.KV
	Slices    discoveryclient.EndpointSlicesGetter
	Endpoints coreclient.EndpointsGetter
	Known     func() model.Roster
	Verdict   *watched.Value[liveness.Verdict]
	// Watch calls changed after each change of the Service's EndpointSlice, until ctx ends.
	Watch func(ctx context.Context, changed func())
	// Event records one about a Node.
	Event func(node, reason, message string)
}

// Lead is for etcd's leader. It keeps the servers that are down out of the Service until ctx ends.
func (s Service) Lead(ctx context.Context) {
	down := func() (string, <-chan struct{}) {
		verdict, changed := s.Verdict.Watch()
		return strings.Join(verdict.Down, " "), changed
	}
	run.While(ctx, down, func(ctx context.Context, _ string) {
		// An API server that has read the list just before may write it back.
		changed := watched.NewTrigger()
		s.Watch(ctx, changed.Fire)
		loop := run.Loop{Name: "take a server that is down out of the kubernetes Service", Every: time.Minute, Retry: retryPause, Wake: changed.Fired}
		loop.Run(ctx, func(ctx context.Context) error {
			dropped, err := s.drop(ctx, s.Verdict.Get().Down)
			for _, server := range dropped {
				message := fmt.Sprintf("Took %s out of the kubernetes Service, because server %s does not answer", addressOf(server), server.Node)
				logrus.Info(message)
				s.Event(server.Node, eventReason, message)
			}
			return err
		})
	})
}

// Leave is for a server that is about to stop. Its API server would leave only as it stops taking requests,
// and after this host's kube-proxy has stopped, which would go on sending Pods to it.
func (s Service) Leave(ctx context.Context, node string) {
	dropped, err := s.drop(ctx, append([]string{node}, s.Verdict.Get().Down...))
	if err != nil {
		logrus.Warnf("Pods may be sent to this server for a moment after it has stopped: %v", err)
	}
	if len(dropped) > 0 {
		watched.Pause(ctx, proxyTime, nil)
	}
}

// drop returns the servers that it has taken out of the EndpointSlice. It writes nothing unless one is listed there.
func (s Service) drop(ctx context.Context, down []string) (dropped []model.Server, err error) {
	gone := unserved(s.Known().Current(), down)
	if len(gone) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, dropTimeout)
	defer cancel()
	client := s.Slices.EndpointSlices(kube.APIService.Namespace)
	var endpointsErr error
	err = retry.RetryOnConflict(retry.DefaultRetry, func() error {
		slice, err := client.Get(ctx, kube.APIService.Name, metav1.GetOptions{})
		if err != nil {
			return kube.IgnoreNotFound(err)
		}
		var listed []string
		for _, endpoint := range slice.Endpoints {
			listed = append(listed, endpoint.Addresses...)
		}
		servers := toDrop(gone, listed)
		if len(servers) == 0 {
			return nil
		}
		for _, server := range servers {
			if _, err := s.Etcd.Delete(ctx, server.ServiceKey); err != nil {
				return err
			}
		}
		// API servers copy the Endpoints to the EndpointSlice. Should this fail, they also mend it.
		endpointsErr = s.dropFromEndpoints(ctx, servers)
		slice.Endpoints = slices.DeleteFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
			return slices.ContainsFunc(e.Addresses, func(address string) bool { return advertises(servers, address) })
		})
		if _, err = client.Update(ctx, slice, metav1.UpdateOptions{}); err == nil {
			dropped = servers
		}
		return err
	})
	return dropped, errors.Join(err, endpointsErr)
}

func (s Service) dropFromEndpoints(ctx context.Context, servers []model.Server) error {
	client := s.Endpoints.Endpoints(kube.APIService.Namespace)
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		endpoints, err := client.Get(ctx, kube.APIService.Name, metav1.GetOptions{})
		if err != nil || len(endpoints.Subsets) != 1 { // as API servers write it
			return kube.IgnoreNotFound(err)
		}
		subset := &endpoints.Subsets[0]
		before := len(subset.Addresses)
		subset.Addresses = slices.DeleteFunc(subset.Addresses, func(a corev1.EndpointAddress) bool { return advertises(servers, a.IP) })
		if left := len(subset.Addresses); left > 0 && left < before {
			_, err = client.Update(ctx, endpoints, metav1.UpdateOptions{})
		}
		return err
	})
}
