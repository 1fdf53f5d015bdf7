// Package operator lets commands on a server's host talk to its cluster, with
// the credentials in the data dir.
package operator

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/health"
	"quorate.dev/quorate/pkg/serverapi"
)

// Client reaches this host's server, or any other that it remembers.
type Client struct {
	Dir   datadir.Dir
	api   *serverapi.Client
	local string
	known serverapi.Standing
}

// Open returns a client for the server that owns dir, running or not.
func Open(dir datadir.Dir) (*Client, error) {
	endpoints, err := dir.Endpoints()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("no server has run in %s; run this on a server's host, or give --data-dir", dir)
	case errors.Is(err, fs.ErrPermission):
		return nil, fmt.Errorf("cannot read data dir %s; run this as the user that runs the server", dir)
	case err != nil:
		return nil, err
	}
	c := &Client{Dir: dir, local: endpoints.ServerAPI}
	if c.known, err = datadir.ReadJSON[serverapi.Standing](dir.Peers()); err != nil {
		return nil, err
	}
	c.api, err = serverapi.NewClient(dir)
	return c, err
}

// CallLocal calls a route on this host's server.
func CallLocal[In, Out any](ctx context.Context, c *Client, route serverapi.Route[In, Out], in In) (Out, error) {
	out, err := route.Call(ctx, c.api, c.local, in)
	if _, answered := errors.AsType[*serverapi.Error](err); err != nil && !answered {
		err = fmt.Errorf("this host's server does not answer (%w); start it, or run this on another server", err)
	}
	return out, err
}

// Call calls a route on the first server that answers, this host's if it does.
func Call[In, Out any](ctx context.Context, c *Client, route serverapi.Route[In, Out], in In) (out Out, err error) {
	for _, url := range slices.Concat([]string{c.local}, c.known.URLs("")) {
		quick, cancel := context.WithTimeout(ctx, 2*time.Second)
		_, silent := serverapi.Identify.Call(quick, c.api, url, serverapi.None{})
		cancel()
		if silent == nil {
			return route.Call(ctx, c.api, url, in)
		}
	}
	return out, errors.New("no server answers; run `quorate status`")
}

// Report returns the cluster's health, even if no server answers.
func (c *Client) Report(ctx context.Context) health.Report {
	quick, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	report, err := serverapi.GetReport.Call(quick, c.api, c.local, serverapi.None{})
	if err == nil {
		return report
	}

	// Members run only inside servers, so with no server there is no member.
	silent := health.Observation{Cluster: c.known.ClusterID, Epoch: c.known.Epoch}
	for _, m := range c.known.Members {
		silent.Members = append(silent.Members, health.Member{Member: m})
	}
	report = health.Assess(silent)
	ctx, cancel = context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	for _, theirs := range serverapi.GetReport.CallAll(ctx, c.api, c.known.URLs(""), serverapi.None{}) {
		if report = theirs; report.Verdict != health.NoQuorum {
			report.Verdict = health.Degraded
			break
		}
	}
	report.Problems = append(report.Problems, health.Problem{What: "This host's server does not answer.", Next: "`systemctl status quorate` here"})
	return report
}
