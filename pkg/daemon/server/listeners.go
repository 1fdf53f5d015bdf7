package server

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/serverapi/connlimit"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/pki"
)

// wireListeners opens the server API, etcd's local port and the balancer.
func (p *parts) wireListeners() {
	f := feature{tier: networkTier, try: vitalLoops{func(ctx context.Context) error { return p.serve(ctx, p.routes(ctx)) }, p.serveEtcdPort}}
	if p.needsBalancer() {
		f.try = append(f.try, p.serveBalancer)
	}
	p.add(f)
}

// anonymousLimits leaves room for a long poll from each of the 5,000 Nodes that
// Kubernetes supports, and at least half of the process's open files to etcd.
func anonymousLimits(openFiles uint64) connlimit.Limits {
	return connlimit.Limits{New: int(min(1024, openFiles/8)), Waiting: int(min(5120, openFiles/8*3)), Bytes: 32 << 10}
}

func (h *host) serve(ctx context.Context, mux *serverapi.Mux) error {
	tlsConfig, err := pki.ServerTLS(h.dir.CA(datadir.EtcdPeerCA).Cert, h.dir.Leaf(datadir.ServerAPIServing), tls.VerifyClientCertIfGiven)
	if err != nil {
		return err
	}
	l, err := proxy.Listen(netip.AddrPortFrom(h.cfg.BindAddress, h.cfg.ServerPort), "the server API")
	if err != nil {
		return err
	}
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return errors.Join(err, l.Close())
	}
	l = connlimit.Listener(l, anonymousLimits(files.Cur))
	server := mux.Within(func() quorum.ID { return h.cluster.Known().ClusterID }).Server(tlsConfig)
	server.BaseContext = func(net.Listener) context.Context { return ctx }
	served := make(chan error, 1)
	go func() { served <- server.ServeTLS(l, "", "") }()
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
	}
	// The call that has made the server restart is still to be answered.
	brief, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = server.Shutdown(brief)
	return server.Close()
}

// serveEtcdPort keeps port 2379 answering on the local address, member or not.
func (p *parts) serveEtcdPort(ctx context.Context) error {
	if p.cfg.LocalIP() != p.cfg.IP() {
		return p.proxyEtcdPort(ctx)
	}
	// It is the member's own address, for as long as there is one.
	memberless := func() (bool, <-chan struct{}) {
		state, changed := p.member.State.Watch()
		return state.Memberless(), changed
	}
	return run.Follow(ctx, memberless, func(ctx context.Context, memberless bool) error {
		if !memberless {
			return nil
		}
		return p.proxyEtcdPort(ctx)
	})
}

func (h *host) proxyEtcdPort(ctx context.Context) error {
	tlsConfig, err := pki.ServerTLS(h.dir.CA(datadir.EtcdServerCA).Cert, h.dir.Leaf(datadir.EtcdServing), tls.RequireAndVerifyClientCert)
	if err != nil {
		return err
	}
	l, err := proxy.Listen(netip.AddrPortFrom(h.cfg.LocalIP(), etcd.ClientPort), "the etcd proxy")
	if err != nil {
		return err
	}
	server := h.cluster.Proxy.NewServer(grpc.Creds(credentials.NewTLS(tlsConfig)))
	defer context.AfterFunc(ctx, server.Stop)()
	return server.Serve(l)
}

func (p *parts) serveBalancer(ctx context.Context) error {
	l, err := proxy.Listen(p.plane.Balancer(), "the API balancer")
	if err == nil {
		p.balancer.Serve(ctx, l)
	}
	return err
}
