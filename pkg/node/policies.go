package node

import (
	"context"
	"net/netip"
	"slices"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"quorate.dev/quorate/internal/cri"
	"quorate.dev/quorate/internal/netpol"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/process"
)

// startPolicies enforces NetworkPolicies in a group, and returns once the kubelet may start Pods.
func (n *node) startPolicies(ctx context.Context, g *process.Group, on func() (bool, <-chan struct{})) error {
	if on == nil || n.settings.Flannel == config.FlannelNone {
		return nil
	}
	kubeconfig, err := n.kubeconfig(datadir.Flannel)
	if err != nil {
		return err
	}
	rest, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	rest.ContentType, rest.UserAgent = "application/vnd.kubernetes.protobuf", "quorate"
	client, err := kubernetes.NewForConfig(rest)
	if err != nil {
		return err
	}
	runtime, err := cri.Connect(n.socket())
	if err != nil {
		return err
	}
	enforcer := &netpol.Enforcer{
		Node: n.cfg.Name, Client: client, On: on, Sandboxes: runtime.Sandboxes,
		IPv6: slices.ContainsFunc(n.settings.ClusterCIDRs, func(p netip.Prefix) bool { return p.Addr().Is6() }),
		IPVS: slices.Contains(n.cfg.Runtime.KubeProxyArgs, config.Arg{Name: "proxy-mode", Value: "ipvs"}),
	}
	g.Run(func(ctx context.Context) {
		defer func() { _ = runtime.Close() }()
		enforcer.Run(ctx)
	})
	enforcer.AwaitRules(ctx)
	return nil
}
