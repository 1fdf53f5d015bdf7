package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/base/version"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/rollout/agents"
)

// trustOnDisk returns the digest of the CAs that the node's programs would start with now.
func (a *agent) trustOnDisk() (string, error) {
	server, serverErr := limited.ReadFile(a.dir.NodeCA(datadir.ServerCA), limited.MaxText)
	client, clientErr := limited.ReadFile(a.dir.NodeCA(datadir.ClientCA), limited.MaxText)
	return agents.TrustDigest(server, client), errors.Join(serverErr, clientErr)
}

// sync reports to a server, and carries out its orders. It reports whether the next report is wanted soon.
func (a *agent) sync(ctx context.Context) (soon bool, err error) {
	report := agents.Report{Trust: a.trust, Target: a.orders.Target.Version, Release: release.Report{Running: release.Own(), OnTrial: a.onTrial.Load()}}
	if a.hasOrders { // or a start would forget the release that has just failed
		if report.Release, err = a.releases.Prepare(ctx, a.orders.Target); err != nil {
			return false, err
		}
	}
	orders, err := call(ctx, a, agents.Sync, report)
	if err != nil {
		return a.orders.Soon, err
	}
	a.orders, a.hasOrders = orders, true
	if orders.Witness != a.state.Get().Witness {
		if err := a.update(func(s *state) { s.Witness = orders.Witness }); err != nil {
			return orders.Soon, err
		}
	}
	switch {
	case orders.Trust != "" && orders.Trust != a.trust:
		err = a.renew(ctx)
	case orders.Start && orders.Target.Version != version.Quorate && report.Release.Staged.Quorate == orders.Target.Version:
		if err = a.releases.Switch(ctx, orders.Target); err == nil {
			logrus.Infof("Restarting as release %s", orders.Target.Version)
			a.end(ErrRestart)
		}
	}
	return orders.Soon, err
}

// servers is where an agent fetches releases from.
type servers struct{ *agent }

func (servers) String() string { return "the servers' --release-source" }

// Open returns a file from the first server that has it.
func (s servers) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	client, err := serverapi.NewNodeClient(s.dir, s.cfg.Name, s.state.Get().Password)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	failure := errNoServer
	for _, url := range s.serverURLs() {
		switch file, err := client.Open(ctx, url+agents.ReleasesPath+name); {
		case err == nil:
			return file, nil
		case serverapi.HasStatus(err, http.StatusNotFound):
			failure = fs.ErrNotExist
		case !errors.Is(failure, fs.ErrNotExist):
			failure = fmt.Errorf("cannot fetch %s: %w", name, err)
		}
	}
	return nil, failure
}
