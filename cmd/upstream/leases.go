package upstream

import (
	"cmp"
	"context"
	"path"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	peerreconcilers "k8s.io/apiserver/pkg/reconcilers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/kubernetes/pkg/apis/core"
	"k8s.io/kubernetes/pkg/controlplane"
	controlplaneapiserver "k8s.io/kubernetes/pkg/controlplane/apiserver"
	"k8s.io/kubernetes/pkg/controlplane/reconcilers"
)

const masterLeases = "/masterleases/"

// writeLessWhenIdle cuts the writes by which an API server shows that it is alive. Each costs every member a flush of its disk.
func writeLessWhenIdle(c *controlplane.Config) error {
	controlplaneapiserver.IdentityLeaseRenewIntervalPeriod = 5 * time.Minute // it lasts an hour
	if peers := &c.ControlPlane.Extra; peers.PeerProxy == nil && peers.PeerEndpointLeaseReconciler != nil {
		peers.PeerEndpointLeaseReconciler = unannounced{peers.PeerEndpointLeaseReconciler}
	}

	stored, err := c.ControlPlane.StorageFactory.NewConfig(core.Resource("apiServerIPInfo"), &core.Endpoints{})
	if err != nil || c.EndpointReconcilerType != reconcilers.LeaseEndpointReconcilerType || !strings.HasPrefix(stored.Transport.ServerList[0], "unix://") {
		return err
	}
	leases, err := reconcilers.NewLeases(stored, masterLeases, cmp.Or(c.MasterEndpointReconcileTTL, controlplane.DefaultEndpointReconcilerTTL))
	if err != nil {
		return err
	}
	etcd, err := clientv3.New(clientv3.Config{Endpoints: stored.Transport.ServerList, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	api, err := kubernetes.NewForConfig(c.ControlPlane.Generic.LoopbackClientConfig)
	if err != nil {
		return err
	}
	c.EndpointReconcilerConfig.Reconciler = reconcilers.NewLeaseEndpointReconciler(
		reconcilers.NewEndpointsAdapter(api.CoreV1(), api.DiscoveryV1()), keptAlive{leases, etcd, path.Join("/", stored.Prefix, masterLeases)})
	return nil
}

// unannounced stores no address for the proxy between API servers, which only runs with --peer-ca-file.
type unannounced struct {
	peerreconcilers.PeerEndpointLeaseReconciler
}

func (unannounced) UpdateLease(string, string, []corev1.EndpointPort) error { return nil }
func (unannounced) RemoveLease(string) error                                { return nil }

// keptAlive renews the etcd lease of the key that keeps an API server in the kubernetes Service, which writes nothing.
// Upstream writes the key again under a new lease, and lets the old one expire.
type keptAlive struct {
	reconcilers.Leases
	etcd   *clientv3.Client
	folder string
}

func (k keptAlive) UpdateLease(ip string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if key, err := k.etcd.Get(ctx, path.Join(k.folder, ip)); err == nil && len(key.Kvs) == 1 {
		if _, err := k.etcd.KeepAliveOnce(ctx, clientv3.LeaseID(key.Kvs[0].Lease)); err == nil {
			return nil
		}
	}
	return k.Leases.UpdateLease(ip)
}
