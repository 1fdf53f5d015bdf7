package upstream

import (
	"net"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/kubernetes/pkg/controlplane/reconcilers"
)

// mayHaveLeft reports no error at a stop if the server has taken its API server out of the kubernetes Service already.
type mayHaveLeft struct {
	reconcilers.EndpointReconciler
	stopping atomic.Bool
}

func (r *mayHaveLeft) StopReconciling() {
	r.stopping.Store(true)
	r.EndpointReconciler.StopReconciling()
}

func (r *mayHaveLeft) RemoveEndpoints(service string, ip net.IP, ports []corev1.EndpointPort) error {
	err := r.EndpointReconciler.RemoveEndpoints(service, ip, ports)
	if r.stopping.Load() && storage.IsNotFound(err) {
		return nil
	}
	return err
}
