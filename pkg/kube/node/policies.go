package node

import (
	"context"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/process"
)

// A PolicyStarter enforces NetworkPolicies in a group, and returns once the kubelet may start Pods.
type PolicyStarter func(context.Context, *process.Group, PolicyHost) error

// PolicyHost is what that takes from the node.
type PolicyHost struct {
	Config                    *config.Node
	Settings                  config.Shared
	Kubeconfig, RuntimeSocket string
}

func (n *node) startPolicies(ctx context.Context, g *process.Group, start PolicyStarter) error {
	if n.settings.Flannel == config.FlannelNone {
		return nil
	}
	kubeconfig, err := n.kubeconfig(datadir.Flannel)
	if err != nil {
		return err
	}
	return start(ctx, g, PolicyHost{Config: n.cfg, Settings: n.settings, Kubeconfig: kubeconfig, RuntimeSocket: n.socket()})
}
