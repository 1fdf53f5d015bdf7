// Package operator lets commands on a server's host talk to its cluster, with
// the credentials in the data dir.
package operator

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/health"
	"quorate.dev/quorate/pkg/serverapi"
)

// Client reaches this host's server, or any other that it remembers.
type Client struct {
	Dir datadir.Dir
	API *serverapi.Client
	// Known is the cluster as that server remembers it.
	Known serverapi.Standing
	local string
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
	if c.Known, err = datadir.ReadJSON[serverapi.Standing](dir.Peers()); err != nil {
		return nil, err
	}
	c.API, err = serverapi.NewClient(dir)
	return c, err
}

// CallLocal calls a route on this host's server.
func CallLocal[In, Out any](ctx context.Context, c *Client, route serverapi.Route[In, Out], in In) (Out, error) {
	out, err := route.Call(ctx, c.API, c.local, in)
	if _, answered := errors.AsType[*serverapi.Error](err); err != nil && !answered {
		err = fmt.Errorf("this host's server does not answer (%w); start it, or run this on another server", err)
	}
	return out, err
}

// Call calls a route on the first server that answers, this host's if it does.
func Call[In, Out any](ctx context.Context, c *Client, route serverapi.Route[In, Out], in In) (out Out, err error) {
	for _, url := range slices.Concat([]string{c.local}, c.Known.URLs("")) {
		quick, cancel := context.WithTimeout(ctx, 2*time.Second)
		_, silent := serverapi.Identify.Call(quick, c.API, url, serverapi.None{})
		cancel()
		if silent == nil {
			return route.Call(ctx, c.API, url, in)
		}
	}
	return out, errors.New("no server answers; run `quorate status`")
}

// Report returns the cluster's health, even if no server answers.
func (c *Client) Report(ctx context.Context) health.Report {
	quick, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	report, err := serverapi.GetReport.Call(quick, c.API, c.local, serverapi.None{})
	if err == nil {
		return report
	}

	// Members run only inside servers, so with no server there is no member.
	silent := health.Observation{Cluster: c.Known.ClusterID, Epoch: c.Known.Epoch}
	for _, m := range c.Known.Members {
		silent.Members = append(silent.Members, health.Member{Member: m})
	}
	report = health.Assess(silent)
	ctx, cancel = context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	for _, theirs := range serverapi.GetReport.CallAll(ctx, c.API, c.Known.URLs(""), serverapi.None{}) {
		if report = theirs; report.Verdict == health.Healthy || report.Verdict == health.Degraded {
			report.Verdict = health.Degraded
			break
		}
	}
	report.Problems = append(report.Problems, health.Problem{What: "This host's server does not answer.", Next: "`systemctl status quorate` here"})
	return report
}

// Agents returns the Node names of the agents that have enrolled.
func (c *Client) Agents(ctx context.Context) (nodes []string, err error) {
	client, err := etcd.Dial(c.Dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	reply, err := client.Get(ctx, cluster.AgentsPrefix, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, fmt.Errorf("this host's server is down or has no quorum (%w); run `quorate status`", err)
	}
	for _, kv := range reply.Kvs {
		nodes = append(nodes, strings.TrimPrefix(string(kv.Key), cluster.AgentsPrefix))
	}
	return nodes, nil
}
