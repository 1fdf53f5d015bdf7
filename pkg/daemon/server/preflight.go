package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/operator"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/kube/node"
	"quorate.dev/quorate/pkg/kube/node/payload"
)

// preflight finds what would stop the server later, while nothing has been written.
func (h *host) preflight(ctx context.Context) error {
	var problems config.Problems
	problems.Add(CheckSettings(ctx, h.cfg))
	h.tuning, _ = etcd.Tune(h.cfg.Args.Etcd) // which that has tried
	ports := proxy.Ports{
		netip.AddrPortFrom(h.cfg.BindAddress, h.cfg.ServerPort): "the server API",
		netip.AddrPortFrom(h.cfg.LocalIP(), etcd.ClientPort):    "etcd",
	}
	if !h.cfg.Disable.Etcd || (etcd.Folder{Dir: h.dir}).HasLog() {
		for _, address := range h.etcdOptions().Listeners() {
			ports[address] = "etcd"
		}
	}
	if h.needsBalancer() {
		ports[h.plane.Balancer()] = "the API balancer"
	}
	if !h.cfg.Disable.Agent {
		if err := node.RequireHost(&h.cfg.Node, h.cfg.Network.Flannel); err != nil {
			problems.Add(fmt.Errorf("%w; or pass --disable-agent to run no Pods here", err))
		}
		maps.Copy(ports, node.Ports(&h.cfg.Node))
	}
	for _, program := range h.plane.Programs("") {
		if program.Listen.Port() != 0 {
			ports[program.Listen] = program.Name
		}
	}
	problems.Add(ports.Check())
	return problems.Err()
}

// CheckSettings reports all that is wrong with settings that have loaded: what etcd and Kubernetes
// would refuse, and the files that they name. It does not look at the host.
func CheckSettings(ctx context.Context, cfg *config.Server) error {
	var problems config.Problems
	_, badStore := backup.Writers(cfg.Backup, backup.Timeline{}, "", "")
	problems.Add(checkArgs(ctx, cfg), badStore)
	if !cfg.Disable.Agent {
		problems.Add(node.CheckSettings(ctx, &cfg.Node))
	}
	return problems.Err()
}

func checkArgs(ctx context.Context, cfg *config.Server) error {
	var problems config.Problems
	_, err := etcd.Tune(cfg.Args.Etcd)
	plane := controlplane.New(cfg)
	problems.Add(err, plane.CheckArgs())
	for _, program := range plane.Programs("") {
		problems.Add(process.CheckExtra(ctx, program.Name, program.Extra))
	}
	return problems.Err()
}

func (h *host) needsBalancer() bool { return h.cfg.Disable.APIServer || !h.cfg.Disable.Agent }

// Check reports whether this binary could take over from the server that is running with cfg.
func Check(cfg *config.Server) error {
	dir := datadir.Dir(cfg.DataDir)
	if err := checkArgs(context.Background(), cfg); err != nil {
		return err
	}
	if _, err := identity.Read(dir); err != nil {
		return err
	}
	if !cfg.Disable.Agent && !payload.Available() {
		return errors.New("it was built without the container runtime, and this server runs Pods")
	}
	return errors.Join(dir.CheckFormat(), release.Store{Dir: dir}.CheckOwn(), operator.CheckReleases(context.Background(), dir))
}
