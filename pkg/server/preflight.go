package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"

	"quorate.dev/quorate/internal/identity"
	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/controlplane"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/node"
	"quorate.dev/quorate/pkg/node/payload"
	"quorate.dev/quorate/pkg/process"
	"quorate.dev/quorate/pkg/proxy"
	"quorate.dev/quorate/pkg/release"
)

// preflight finds what would stop the server later, while nothing has been written.
func (h *host) preflight(ctx context.Context) (err error) {
	if h.tuning, err = etcd.Tune(h.cfg.Args.Etcd); err != nil {
		return err
	}
	if _, err := backup.Writers(h.cfg.Backup, backup.Timeline{}, "", ""); err != nil {
		return err
	}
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
		if err := node.Preflight(ctx, &h.cfg.Node, h.cfg.Network.Flannel); err != nil {
			return fmt.Errorf("%w; or pass --disable-agent to run no Pods here", err)
		}
		maps.Copy(ports, node.Ports(&h.cfg.Node))
	}
	for _, program := range h.plane.Programs("") {
		if program.Listen.Port() != 0 {
			ports[program.Listen] = program.Name
		}
		if err := process.CheckExtra(ctx, program.Name, program.Extra); err != nil {
			return err
		}
	}
	return ports.Check()
}

func (h *host) needsBalancer() bool { return h.cfg.Disable.APIServer || !h.cfg.Disable.Agent }

// Check reports whether this binary could take over from the server that is running with cfg.
func Check(cfg *config.Server) error {
	dir := datadir.Dir(cfg.DataDir)
	if _, err := etcd.Tune(cfg.Args.Etcd); err != nil {
		return err
	}
	if _, err := identity.Read(dir); err != nil {
		return err
	}
	for _, program := range controlplane.New(cfg).Programs("") {
		if err := process.CheckExtra(context.Background(), program.Name, program.Extra); err != nil {
			return err
		}
	}
	if !cfg.Disable.Agent && !payload.Available() {
		return errors.New("it was built without the container runtime, and this server runs Pods")
	}
	return errors.Join(dir.CheckFormat(), release.Shelf{Dir: dir}.CheckOwn())
}
