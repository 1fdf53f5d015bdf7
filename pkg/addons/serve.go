package addons

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/addons/helmchart"
	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/pki"
)

// List tells an agent which add-ons run.
var List = serverapi.Route[serverapi.None, []config.Addon]{Path: "/v1/agent/addons", Access: model.NodePassword}

// Serve answers the agents and the other servers.
func (m *Manager) Serve(mux *serverapi.Mux) {
	List.Serve(mux, func(context.Context, serverapi.None) ([]config.Addon, error) {
		if v := m.view.Get(); v.known {
			return v.running(), nil
		}
		return nil, errUnread
	})
	localpath.Route.Serve(mux, func(ctx context.Context, r localpath.Report) ([]localpath.Task, error) {
		return m.volumes.Answer(ctx, serverapi.CallerOf(ctx).User, r)
	})
	m.static().Serve(mux)
}

func (s State) running() []config.Addon {
	return slices.DeleteFunc(slices.Clone(config.AllAddons), func(a config.Addon) bool { return !s.Runs(a) })
}

func (m *Manager) static() helmchart.Static {
	return helmchart.Static{Dir: m.dir().Static(), API: m.Cluster.API, Servers: func() []string { return m.Cluster.Known().URLs("") }}
}

// runVolumes gives the hosts their tasks, and does this one's.
func (m *Manager) runVolumes(ctx context.Context) {
	var own sync.WaitGroup
	defer own.Wait()
	if !m.Config.Disable.Agent {
		own.Go(func() {
			localpath.Work(ctx, localpath.Report{Configured: m.Config.StoragePath, Default: m.dir().Storage()},
				func(ctx context.Context, r localpath.Report) ([]localpath.Task, error) {
					return m.volumes.Answer(ctx, m.Config.Name, r)
				})
		})
	}
	m.volumes.Run(ctx, func() bool {
		member := m.Cluster.Local.Get()
		return member != nil && member.Leads()
	})
}

func (m *Manager) scrape(ctx context.Context) {
	if m.Config.Disable.APIServer {
		return
	}
	credentials, err := pki.ClientTLS(m.dir().CA(datadir.ServerCA).Cert, m.dir().Leaf(datadir.APIServerClient))
	if err != nil {
		logrus.Warnf("The metrics API has no figures until this server is restarted: %v", err)
		return
	}
	m.metrics.Scrape(ctx, credentials)
}

// ServeMetrics answers this server's API server until ctx ends. It does so with the add-on off too, as the APIService may not be gone yet.
func (m *Manager) ServeMetrics(ctx context.Context, socket net.Listener) error {
	credentials, err := pki.ServerTLS(m.dir().CA(datadir.RequestHeaderCA).Cert, m.dir().Leaf(datadir.LocalServing), tls.NoClientCert)
	if err != nil {
		return errors.Join(err, socket.Close())
	}
	server := &http.Server{Handler: m.metrics.Handler(), TLSConfig: credentials, ReadHeaderTimeout: time.Minute, ErrorLog: log.New(io.Discard, "", 0)}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(socket, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
