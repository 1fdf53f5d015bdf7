package server

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"quorate.dev/quorate/pkg/controlplane"
	"quorate.dev/quorate/pkg/etcd"
)

// preflight finds what would stop the server later, while nothing has been written.
func (s *server) preflight(ctx context.Context) (err error) {
	if s.tuning, err = etcd.Tune(s.cfg.Args.Etcd); err != nil {
		return err
	}
	ports := map[netip.AddrPort]string{
		netip.AddrPortFrom(s.cfg.BindAddress, s.cfg.ServerPort): "the server API",
		netip.AddrPortFrom(s.cfg.LocalIP(), etcd.ClientPort):    "etcd",
	}
	if !s.cfg.Disable.Etcd || (etcd.Folder{Dir: s.dir}).HasLog() {
		for _, address := range s.etcdOptions().Listeners() {
			ports[address] = "etcd"
		}
	}
	if s.cfg.Disable.APIServer {
		ports[s.plane.Balancer()] = "the API balancer"
	}
	for _, program := range s.plane.Programs("") {
		if program.Listen.Port() != 0 {
			ports[program.Listen] = program.Name
		}
		if err := checkArgs(ctx, program); err != nil {
			return err
		}
	}
	for _, address := range slices.SortedFunc(maps.Keys(ports), netip.AddrPort.Compare) {
		l, err := listen(address, ports[address])
		if err != nil {
			return err
		}
		_ = l.Close()
	}
	return nil
}

func listen(address netip.AddrPort, user string) (net.Listener, error) {
	l, err := net.Listen("tcp", address.String())
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s needs %s, and that port is in use; stop the program that holds it (ss -ltnp names it), or choose another address", user, address)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return nil, fmt.Errorf("%s cannot listen on %s, which is not an address of this host; correct --node-ip or --bind-address", user, address.Addr())
	case err != nil:
		return nil, fmt.Errorf("%s cannot listen: %w; choose another address or port", user, err)
	}
	return l, nil
}

// checkArgs has a child parse the operator's arguments, which it does before it prints its help.
func checkArgs(ctx context.Context, program controlplane.Program) error {
	if len(program.Extra) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/proc/self/exe", append(program.Args(), "--help")...)
	cmd.Args[0] = program.Name
	output, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	cause := err.Error()
	for line := range strings.Lines(string(output)) {
		if text, ok := strings.CutPrefix(line, "Error: "); ok {
			cause = strings.TrimSpace(text)
		}
	}
	return fmt.Errorf("%s refuses its arguments: %s; correct --%s-arg", program.Name, cause, program.Name)
}
