package server

import (
	"context"
	"fmt"
	"maps"
	"net/netip"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/node"
	"quorate.dev/quorate/pkg/process"
	"quorate.dev/quorate/pkg/proxy"
)

// preflight finds what would stop the server later, while nothing has been written.
func (s *server) preflight(ctx context.Context) (err error) {
	if s.tuning, err = etcd.Tune(s.cfg.Args.Etcd); err != nil {
		return err
	}
	if _, err := backup.Writers(s.cfg.Backup, backup.Timeline{}, "", ""); err != nil {
		return err
	}
	ports := proxy.Ports{
		netip.AddrPortFrom(s.cfg.BindAddress, s.cfg.ServerPort): "the server API",
		netip.AddrPortFrom(s.cfg.LocalIP(), etcd.ClientPort):    "etcd",
	}
	if !s.cfg.Disable.Etcd || (etcd.Folder{Dir: s.dir}).HasLog() {
		for _, address := range s.etcdOptions().Listeners() {
			ports[address] = "etcd"
		}
	}
	if s.needsBalancer() {
		ports[s.plane.Balancer()] = "the API balancer"
	}
	if !s.cfg.Disable.Agent {
		if err := node.Preflight(ctx, &s.cfg.Node, s.cfg.Network.Flannel); err != nil {
			return fmt.Errorf("%w; or pass --disable-agent to run no Pods here", err)
		}
		maps.Copy(ports, node.Ports(&s.cfg.Node))
	}
	for _, program := range s.plane.Programs("") {
		if program.Listen.Port() != 0 {
			ports[program.Listen] = program.Name
		}
		if err := process.CheckExtra(ctx, program.Name, program.Extra); err != nil {
			return err
		}
	}
	return ports.Check()
}

func (s *server) needsBalancer() bool { return s.cfg.Disable.APIServer || !s.cfg.Disable.Agent }
