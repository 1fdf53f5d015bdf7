// Package operator lets commands on a server's host talk to its cluster, with
// the credentials in the data dir.
package operator

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/pki"
)

// Client reaches this host's server, or any other that it remembers.
type Client struct {
	Dir datadir.Dir
	API *serverapi.Client
	// Known is the cluster as that server remembers it.
	Known model.Roster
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
	if c.Known, err = state.Open(dir).Peers(); err != nil {
		return nil, err
	}
	// Servers from before a reset belong to another cluster until they rejoin, and no command may reach that one.
	c.Known.Servers = c.Known.Current()
	// A server is not in its own list before it has registered, or once its Node is deleted. It may be fenced all the same.
	own, _ := state.Open(dir).Read() // only the name is needed
	if !slices.ContainsFunc(c.Known.Servers, func(s model.Server) bool { return s.Node == own.Node }) {
		c.Known.Servers = append(c.Known.Servers, model.Server{Node: own.Node, URL: c.local, Cluster: c.Known.ClusterID})
	}
	if authorities, err := pki.LoadAuthorities(dir); err == nil {
		if err := identity.CheckClock(*authorities, time.Now()); err != nil {
			return nil, err
		}
	}
	api, err := serverapi.NewClient(dir)
	if err != nil {
		return nil, err
	}
	c.API = api.Within(func() quorum.ID { return c.Known.ClusterID })
	return c, nil
}

// CheckLocal refuses to go on if another cluster answers at the address of dir's server.
func CheckLocal(ctx context.Context, dir datadir.Dir) error {
	c, err := Open(dir)
	if err != nil {
		return nil // without a server here, no other can be taken for it
	}
	defer c.API.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if _, err := serverapi.Identify.Call(ctx, c.API, c.local, serverapi.None{}); isOtherCluster(err) {
		return err
	}
	return nil
}

func isOtherCluster(err error) bool { return serverapi.HasStatus(err, http.StatusMisdirectedRequest) }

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
		return c.explain(ctx, report)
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
	report.OnlyServers = false
	report.Problems = append(report.Problems, health.Problem{What: "This host's server does not answer.", Next: "`systemctl status quorate` here"})
	return c.explain(ctx, report)
}

// explain puts first what only looks like a lost quorum: a wrong
// clock, or a cluster that has gone on without this data dir.
func (c *Client) explain(ctx context.Context, report health.Report) health.Report {
	if report.Verdict != health.NoQuorum {
		return report
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	urls := c.Known.URLs("")
	causes := make([]health.Problem, len(urls))
	for url, answer := range serverapi.Identify.CallEach(ctx, c.API, urls, serverapi.None{}) {
		switch i := slices.Index(urls, url); {
		case errors.Is(answer.Err, serverapi.ErrClock):
			causes[i] = health.Problem{
				What: fmt.Sprintf("This host's clock reads %s, when the certificate of %s is not valid.", time.Now().UTC().Format(time.RFC3339), url),
				Next: "set the clocks of both: `timedatectl set-ntp true`",
			}
		case isOtherCluster(answer.Err):
			causes[i] = health.Problem{
				What: fmt.Sprintf("%s belongs to another cluster than this data dir, as one of them was reset or restored.", url),
				Next: "run `quorate status` there; if that is the cluster to keep, start this server and it rejoins",
			}
		}
	}
	report.Problems = append(slices.DeleteFunc(causes, func(p health.Problem) bool { return p == health.Problem{} }), report.Problems...)
	return report
}

// Dial returns a client of this host's etcd port, once a quorum of the data dir's own cluster has answered there.
func (c *Client) Dial(ctx context.Context) (*clientv3.Client, error) {
	client, err := etcd.Dial(c.Dir)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	reply, err := client.Get(ctx, cluster.Prefix, clientv3.WithCountOnly())
	if err != nil {
		err = fmt.Errorf("this host's server is down or has no quorum (%w); run `quorate status`", err)
	} else if id := quorum.ID(reply.Header.ClusterId); id != c.Known.ClusterID {
		err = fmt.Errorf("the server on this host belongs to cluster %s, and this data dir to cluster %s; check --data-dir", id, c.Known.ClusterID)
	}
	if err != nil {
		_ = client.Close()
		return nil, err
	}
	return client, nil
}

// Agents returns the Node names of the agents that have enrolled.
func (c *Client) Agents(ctx context.Context) (nodes []string, err error) {
	client, err := c.Dial(ctx)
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
