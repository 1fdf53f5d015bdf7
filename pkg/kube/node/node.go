// Package node runs Pods on a host: containerd, the kubelet, kube-proxy and flannel.
//
// They are children and end with quorate. Pods do not: their shims are apart
// from containerd, and the network stays as it is.
package node

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/noproxy"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/trash"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/kube/node/firewall"
	"quorate.dev/quorate/pkg/kube/node/payload"
)

// The names under which the binary runs Kubernetes's programs for nodes.
const (
	Kubelet   = "kubelet"
	KubeProxy = "kube-proxy"
)

const kubeletPort = 10250

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// Values configures a node. Its certificates must have been saved.
type Values struct {
	Config   *config.Node
	Settings config.Shared
	// MayRegister returns once the kubelet may start, or ctx has ended.
	MayRegister func(ctx context.Context)
	// Started, if set, is called when all programs have been started.
	Started func()
	// Notify, if set, is told when a program starts or exits.
	Notify   func(process.Event)
	Policies PolicyStarter
}

type node struct {
	cfg      *config.Node
	settings config.Shared
	dir      datadir.Dir
	// payload is the folder with the unpacked programs and images.
	payload string
}

// Ports returns the addresses that a node needs.
func Ports(cfg *config.Node) proxy.Ports {
	return proxy.Ports{Balancer(cfg): "the API balancer", netip.AddrPortFrom(netip.IPv4Unspecified(), kubeletPort): "the kubelet"}
}

// Run runs the node's programs until ctx ends.
func Run(ctx context.Context, v Values) (err error) {
	n := &node{cfg: v.Config, settings: v.Settings, dir: datadir.Dir(v.Config.DataDir)}
	if n.payload, err = payload.Unpack(n.dir); err != nil {
		return err
	}
	if err := errors.Join(prepareHost(ctx), os.MkdirAll(n.dir.Agent("images"), 0o700)); err != nil {
		return err
	}
	if err := datadir.WriteFile(n.dir.CrictlConfig(), []byte("runtime-endpoint: "+quote("unix://"+n.socket())+"\n"), 0o600); err != nil {
		return err
	}
	warnOfHost(n.cfg)
	tidying := process.NewGroup(nil)
	defer tidying.Stop()
	tidying.Run(func(ctx context.Context) { trash.Of(n.dir).Tidy(ctx, n.cfg.StoragePath) })
	rules := n.firewall()
	if needsNFT(n.cfg, n.settings.Flannel) {
		rules.Ensure(ctx) // before the first Pod
	}

	// The runtime stops last, so that the kubelet never finds it gone.
	runtime := process.NewGroup(nil)
	defer runtime.Stop()
	if n.cfg.Runtime.Endpoint == "" {
		containerd, err := n.containerd()
		if err != nil {
			return err
		}
		containerd.Notify = v.Notify
		runtime.Run(containerd.Run)
	}
	if err := n.awaitRuntime(ctx); err != nil {
		return err
	}
	parts, err := n.parts(ctx, rules, v.Notify)
	if err != nil {
		return err
	}
	n.importImages(ctx)
	if v.MayRegister(ctx); ctx.Err() != nil {
		return ctx.Err()
	}
	policies := process.NewGroup(nil)
	defer policies.Stop()
	if err := n.startPolicies(ctx, policies, v.Policies); err != nil {
		return err
	}
	var wg sync.WaitGroup
	for _, part := range parts {
		wg.Go(func() { part(ctx) })
	}
	if v.Started != nil {
		v.Started()
	}
	wg.Wait()
	return nil
}

// parts returns all that runs once the runtime does.
func (n *node) parts(ctx context.Context, rules *firewall.Controller, notify func(process.Event)) ([]func(context.Context), error) {
	prepare := func(p process.Program) process.Program {
		p.Notify, p.Env = notify, append(p.Env, noproxy.ForKubernetes(os.Getenv, n.settings.ClusterDomain)...)
		return p
	}
	kubelet, err := n.kubelet(ctx)
	if err != nil {
		return nil, err
	}
	runKubelet, err := n.withExternalIP(prepare(kubelet))
	if err != nil {
		return nil, err
	}
	parts := []func(context.Context){runKubelet}
	var makers []func() (process.Program, error)
	if !n.cfg.Runtime.DisableKubeProxy {
		closer, err := n.connectionCloser()
		if err != nil {
			return nil, err
		}
		parts, makers = append(parts, closer.Run), append(makers, n.kubeProxyForHost)
	}
	if n.settings.Flannel != config.FlannelNone {
		makers = append(makers, n.flannel)
	}
	for _, maker := range makers {
		program, err := maker()
		if err != nil {
			return nil, err
		}
		// Both write all their rules only when they start.
		parts = append(parts, func(ctx context.Context) {
			_ = run.Follow(ctx, rules.Losses.Watch, func(ctx context.Context, _ int) error { // a program returns no error
				prepare(program).Run(ctx)
				return nil
			})
		})
	}
	if needsNFT(n.cfg, n.settings.Flannel) {
		parts = append(parts, rules.Run)
	}
	return parts, nil
}

func (n *node) firewall() *firewall.Controller {
	if n.settings.Flannel == config.FlannelNone {
		return &firewall.Controller{}
	}
	return &firewall.Controller{PodRanges: n.settings.ClusterCIDRs}
}

func (n *node) bin(name ...string) string {
	return filepath.Join(append([]string{n.payload, "bin"}, name...)...)
}
