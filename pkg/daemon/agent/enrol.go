package agent

import (
	"context"
	"crypto/x509"
	"errors"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/join"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/nodecert"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/pki/token"
)

// establish gives the agent certificates. With good ones on disk it does not
// wait for a server; confirmed says whether one has vouched for its name.
func (a *agent) establish(ctx context.Context, claim *datadir.Claim) (confirmed bool, err error) {
	if len(a.state.Get().Servers) == 0 {
		return true, a.enrolFirst(ctx, claim)
	}
	var trouble logging.Once
	err = wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		if confirmed, err = a.confirm(ctx); err != nil || confirmed || !nodecert.Due(a.cfg, time.Now()) {
			return true, err
		}
		trouble.Warnf("This node needs new certificates and cannot reach a server, trying %v", a.serverURLs())
		if a.leftOut.Get() {
			process.NotifyStatus(errLeftOut.Error())
		} else {
			process.NotifyStatus("waiting for a server to renew this node's certificates")
		}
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

// SetPassword gives an agent that has not enrolled yet the password that its node name is bound to already.
func SetPassword(dir datadir.Dir, password string) error {
	return datadir.WriteJSON((&agent{dir: dir}).statePath(), state{Password: password})
}

// obtain gets certificates from issue, and stores them with all that came with them.
func (a *agent) obtain(issue func(serverapi.NodeRequest) (serverapi.NodeGrant, error)) error {
	grant, err := nodecert.Obtain(a.cfg, func(request serverapi.NodeRequest) (serverapi.NodeGrant, error) {
		request.Password = a.state.Get().Password
		return issue(request)
	})
	if err != nil {
		return err
	}
	if grant.ByServerToken {
		logrus.Warn("This agent was given the server token, with which this host could become a server and read the cluster's keys; give it the one in server/agent-token")
	}
	return a.update(func(s *state) {
		if s.Settings = grant.Settings; len(grant.Servers) > 0 {
			s.Servers = grant.Servers
		}
		if len(grant.CAHashes) > 0 {
			s.CAHashes = grant.CAHashes
		}
	})
}

func (a *agent) enrol(ctx context.Context) error {
	return a.obtain(func(r serverapi.NodeRequest) (serverapi.NodeGrant, error) {
		return join.Call(ctx, a.cfg, serverapi.Enrol, r)
	})
}

func (a *agent) renew(ctx context.Context) error {
	return a.obtain(func(r serverapi.NodeRequest) (serverapi.NodeGrant, error) { return call(ctx, a, serverapi.Renew, r) })
}

// confirm renews the certificates by the node's password. If the cluster has
// forgotten that, as it does when the Node is deleted, it enrols again.
func (a *agent) confirm(ctx context.Context) (bool, error) {
	if !datadir.Exists(a.dir.NodeCA(datadir.ServerCA)) { // the operator's way to have it trust the token again
		return true, a.enrol(ctx)
	}
	err := a.renew(ctx)
	if errors.Is(err, errLeftOut) {
		err = a.catchUp(ctx)
	}
	switch a.noteLeftOut(err); {
	case errors.Is(err, errNoServer):
		return false, nil
	case serverapi.Final(err):
		return true, a.enrol(ctx)
	default:
		return true, err
	}
}

// follow keeps the list of servers and the certificates current, and carries out the servers' orders.
// It enrols at most once: a Node that is deleted while its agent runs stays deleted.
func (a *agent) follow(ctx context.Context, confirmed bool) (err error) {
	var trouble logging.Once
	for pause := time.Duration(0); watched.Pause(ctx, pause, a.news); {
		if pause = followInterval; !confirmed {
			if confirmed, err = a.confirm(ctx); err != nil {
				return err
			}
		}
		if confirmed {
			soon, err := a.refresh(ctx)
			if a.noteLeftOut(err); soon {
				pause = soonInterval
			}
			if err != nil && ctx.Err() == nil && !a.state.Get().Migration.Export.Fenced && !errors.Is(err, errLeftOut) {
				trouble.Warnf("Cannot refresh this node's servers and certificates: %v", err)
			}
		}
		if trust, err := a.trustOnDisk(); err == nil && trust != a.trust {
			logrus.Info("Restarting for a rotation of the cluster's CAs; Pods keep running")
			a.end(ErrRestart)
			return nil
		}
	}
	return nil
}

func (a *agent) refresh(ctx context.Context) (soon bool, err error) {
	if nodecert.Due(a.cfg, time.Now()) {
		if err := a.renew(ctx); err != nil {
			return false, err
		}
	}
	list, err := call(ctx, a, serverapi.ListServers, serverapi.KnownExport{Export: a.state.Get().Migration.Export.ID})
	if err == nil && len(list) > 0 {
		err = a.update(func(s *state) { s.Servers = list })
	}
	if err == nil {
		_, err = a.learnAddons(ctx)
	}
	if err != nil {
		return a.orders.Soon, err
	}
	return a.sync(ctx)
}

var errNoServer = errors.New("no server answers")

// call calls a route with the node's password, on one server after another until one answers.
func call[In, Out any](ctx context.Context, a *agent, route serverapi.Route[In, Out], in In) (out Out, err error) {
	return callOn(ctx, a, append(a.serverURLs(), model.Roster{Servers: a.state.Get().Servers}.NamedURLs()...), route, in)
}

func callOn[In, Out any](ctx context.Context, a *agent, urls []string, route serverapi.Route[In, Out], in In) (out Out, err error) {
	client, err := serverapi.NewNodeClient(a.dir, a.cfg.Name, a.state.Get().Password)
	if err != nil {
		return out, err
	}
	defer client.Close()
	failure := errNoServer
	for _, url := range urls {
		quick, cancel := context.WithTimeout(ctx, 3*time.Second)
		out, err = route.Call(quick, client, url, in)
		if cancel(); err == nil || serverapi.Final(err) {
			return out, err
		} else if errors.As(err, new(x509.UnknownAuthorityError)) {
			failure = errLeftOut
		}
	}
	return out, failure
}
