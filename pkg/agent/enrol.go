package agent

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/datadir"
	"quorate.dev/quorate/pkg/join"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/node"
	"quorate.dev/quorate/pkg/process"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
	"quorate.dev/quorate/pkg/watched"
)

// establish gives the agent certificates. With good ones on disk it does not
// wait for a server; confirmed says whether one has vouched for its name.
func (a *agent) establish(ctx context.Context, claim *datadir.Claim) (confirmed bool, err error) {
	if len(a.state.Get().Servers) == 0 {
		return true, a.enrolFirst(ctx, claim)
	}
	var trouble logging.Once
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		if confirmed, err = a.confirm(ctx); err != nil || confirmed || !node.Due(a.cfg, time.Now()) {
			return true, err
		}
		trouble.Warnf("This node needs new certificates and cannot reach a server, trying %v", a.serverURLs())
		process.NotifyStatus("waiting for a server to renew this node's certificates")
		return false, nil
	})
	return confirmed, err
}

func (a *agent) enrolFirst(ctx context.Context, claim *datadir.Claim) error {
	s := state{Node: a.cfg.Name, Password: a.state.Get().Password}
	if s.Password == "" {
		s.Password = token.NewPassword()
	}
	// A refusal must leave no trace, and the password must be on disk before a server holds it.
	if _, err := join.Call(ctx, a.cfg, serverapi.Reserve, serverapi.NodeRequest{Node: s.Node, Password: s.Password, IPs: a.cfg.AllIPs()}); err != nil {
		return err
	}
	join.WarnIfUnpinned(a.cfg)
	if err := claim.Create(); err != nil {
		return err
	}
	if err := a.update(func(saved *state) { *saved = s }); err != nil {
		return err
	}
	return a.enrol(ctx)
}

func (a *agent) request() (serverapi.NodeRequest, error) {
	request, err := node.Request(a.cfg)
	request.Password = a.state.Get().Password
	return request, err
}

func (a *agent) enrol(ctx context.Context) error {
	request, err := a.request()
	if err != nil {
		return err
	}
	grant, err := join.Call(ctx, a.cfg, serverapi.Enrol, request)
	if err != nil {
		return err
	}
	if grant.ByServerToken {
		logrus.Warn("This agent was given the server token, with which this host could become a server and read the cluster's keys; give it the one in server/agent-token")
	}
	return a.take(grant)
}

func (a *agent) take(grant serverapi.NodeGrant) error {
	if err := node.Save(a.dir, grant); err != nil {
		return err
	}
	return a.update(func(s *state) {
		if s.Settings = grant.Settings; len(grant.Servers) > 0 {
			s.Servers = grant.Servers
		}
	})
}

// confirm renews the certificates by the node's password. If the cluster has
// forgotten that, as it does when the Node is deleted, it enrols again.
func (a *agent) confirm(ctx context.Context) (bool, error) {
	switch err := a.renew(ctx); {
	case errors.Is(err, errNoServer):
		return false, nil
	case serverapi.Final(err):
		return true, a.enrol(ctx)
	default:
		return true, err
	}
}

func (a *agent) renew(ctx context.Context) error {
	request, err := a.request()
	if err != nil {
		return err
	}
	grant, err := call(ctx, a, serverapi.Renew, request)
	if err != nil {
		return err
	}
	return a.take(grant)
}

// follow keeps the list of servers and the certificates current. It enrols at
// most once: a Node that is deleted while its agent runs stays deleted.
func (a *agent) follow(ctx context.Context, confirmed bool) (err error) {
	var trouble logging.Once
	for watched.Pause(ctx, followInterval, a.news) {
		if !confirmed {
			if confirmed, err = a.confirm(ctx); err != nil {
				return err
			}
			continue
		}
		if node.Due(a.cfg, time.Now()) {
			err = a.renew(ctx)
		} else {
			var servers []serverapi.Server
			if servers, err = call(ctx, a, serverapi.ListServers, serverapi.Knowledge{Export: a.state.Get().Migration.Export.ID}); err == nil && len(servers) > 0 {
				err = a.update(func(s *state) { s.Servers = servers })
			}
		}
		if err != nil && ctx.Err() == nil && !a.state.Get().Migration.Export.Fenced {
			trouble.Warnf("Cannot refresh this node's servers and certificates: %v", err)
		}
	}
	return nil
}

var errNoServer = errors.New("no server answers")

// call calls a route with the node's password, on one server after another until one answers.
func call[In, Out any](ctx context.Context, a *agent, route serverapi.Route[In, Out], in In) (out Out, err error) {
	return callOn(ctx, a, a.serverURLs(), route, in)
}

func callOn[In, Out any](ctx context.Context, a *agent, urls []string, route serverapi.Route[In, Out], in In) (out Out, err error) {
	client, err := serverapi.NewNodeClient(a.dir, a.cfg.Name, a.state.Get().Password)
	if err != nil {
		return out, err
	}
	defer client.Close()
	for _, url := range urls {
		quick, cancel := context.WithTimeout(ctx, 3*time.Second)
		out, err = route.Call(quick, client, url, in)
		if cancel(); err == nil || serverapi.Final(err) {
			return out, err
		}
	}
	return out, errNoServer
}
