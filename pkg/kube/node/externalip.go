package node

import (
	"context"
	"maps"
	"slices"
	"sync"

	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/kube/node/externalip"
)

// withExternalIP returns what runs the kubelet, so that the Node shows --node-external-ip.
func (n *node) withExternalIP(kubelet process.Program) (func(context.Context), error) {
	// The operator's cloud provider sets the addresses.
	if len(n.cfg.ExternalIPs) == 0 || slices.ContainsFunc(kubelet.Extra, func(a config.Arg) bool { return a.Name == "cloud-provider" }) {
		return kubelet.Run, nil
	}
	rest, err := clientcmd.BuildConfigFromFlags("", kubelet.Flags["kubeconfig"])
	if err != nil {
		return nil, err
	}
	client, err := typedcore.NewForConfig(rest)
	if err != nil {
		return nil, err
	}
	addresses := &externalip.Controller{Nodes: client.Nodes(), Name: n.cfg.Name, Addresses: externalip.Addresses(n.cfg.Name, n.cfg.IPs, n.cfg.ExternalIPs)}
	registered := kubelet
	registered.Flags = process.Flags{"cloud-provider": "external", "register-node": "false"}
	maps.Copy(registered.Flags, kubelet.Flags)
	return func(ctx context.Context) {
		var keeping sync.WaitGroup
		defer keeping.Wait()
		keeping.Go(func() { addresses.Run(ctx) })
		_ = run.Follow(ctx, addresses.Registering.Watch, func(ctx context.Context, registering bool) error { // a program returns no error
			if registering {
				kubelet.Run(ctx)
			} else {
				registered.Run(ctx)
			}
			return nil
		})
	}, nil
}
