package cri

import (
	"context"
	"net/netip"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const requestTimeout = 5 * time.Second

// A Runtime is a connection to one, for use by one goroutine.
type Runtime struct {
	*grpc.ClientConn
	// addresses are by sandbox ID. A sandbox keeps its own for life.
	addresses map[string][]netip.Addr
}

// Connect does not wait for the runtime.
func Connect(socket string) (*Runtime, error) {
	conn, err := dial(socket)
	return &Runtime{ClientConn: conn}, err
}

// A Pod is one as a runtime knows it. Its UID alone is not enough, as any Pod can claim to mirror a static Pod with some UID.
type Pod struct {
	Namespace, Name string
	UID             types.UID
}

// Sandboxes returns the addresses of the Pods that run now.
func (r *Runtime) Sandboxes(ctx context.Context) (map[Pod][]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client := runtimeapi.NewRuntimeServiceClient(r)
	ready := &runtimeapi.PodSandboxFilter{State: &runtimeapi.PodSandboxStateValue{State: runtimeapi.PodSandboxState_SANDBOX_READY}}
	list, err := client.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: ready})
	if err != nil {
		return nil, err
	}
	byPod, byID := map[Pod][]netip.Addr{}, map[string][]netip.Addr{}
	for _, sandbox := range list.Items {
		ips, known := r.addresses[sandbox.Id]
		if !known {
			reply, err := client.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: sandbox.Id})
			if status.Code(err) == codes.NotFound {
				continue
			} else if err != nil {
				return nil, err
			}
			ips = addressesOf(reply.GetStatus().GetNetwork())
		}
		meta := sandbox.GetMetadata()
		pod := Pod{meta.GetNamespace(), meta.GetName(), types.UID(meta.GetUid())}
		byID[sandbox.Id], byPod[pod] = ips, append(byPod[pod], ips...)
	}
	r.addresses = byID
	return byPod, nil
}

func addressesOf(network *runtimeapi.PodSandboxNetworkStatus) (ips []netip.Addr) {
	for _, address := range append([]*runtimeapi.PodIP{{Ip: network.GetIp()}}, network.GetAdditionalIps()...) {
		if ip, err := netip.ParseAddr(address.Ip); err == nil {
			ips = append(ips, ip.Unmap().WithZone(""))
		}
	}
	return ips
}
