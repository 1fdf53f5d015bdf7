package netpol

import (
	"context"
	"net/netip"
	"slices"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/kube/node"
	"quorate.dev/quorate/pkg/kube/node/cri"
)

// OnNode returns what enforces the policies on a node for as long as on says so. Its channel is ready when that may have changed.
func OnNode(on func() (bool, <-chan struct{})) node.PolicyStarter {
	return func(ctx context.Context, g *process.Group, host node.PolicyHost) error {
		rest, err := clientcmd.BuildConfigFromFlags("", host.Kubeconfig)
		if err != nil {
			return err
		}
		rest.ContentType, rest.UserAgent = "application/vnd.kubernetes.protobuf", "quorate"
		client, err := kubernetes.NewForConfig(rest)
		if err != nil {
			return err
		}
		runtime, err := cri.Connect(host.RuntimeSocket)
		if err != nil {
			return err
		}
		enforcer := &Enforcer{
			Node: host.Config.Name, Client: client, On: on, Sandboxes: runtime.Sandboxes,
			IPv6: slices.ContainsFunc(host.Settings.ClusterCIDRs, func(p netip.Prefix) bool { return p.Addr().Is6() }),
			IPVS: slices.Contains(host.Config.Runtime.KubeProxyArgs, config.Arg{Name: "proxy-mode", Value: "ipvs"}),
		}
		g.Run(func(ctx context.Context) {
			defer func() { _ = runtime.Close() }()
			enforcer.Run(ctx)
		})
		enforcer.AwaitRules(ctx)
		return nil
	}
}
