package server

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/identity"
)

// A crashLoopError says that the server is not ready, and that waiting is unlikely to help.
type crashLoopError struct{ error }

// ready returns nil if the server can take traffic, and otherwise why not.
func (p *parts) ready() error {
	state, refusals := p.member.State.Get(), append(p.moved.Problems(), p.pair.Refusals()...)
	switch {
	case p.stopping.Load():
		return errors.New("stopping")
	case p.leftOut():
		return identity.ErrLeftOut
	case len(refusals) > 0 && !p.cluster.Seen.Get().Serving:
		return errors.New(refusals[0].Message)
	case !state.Settled():
		return errors.New(state.Text)
	case !p.hasQuorum():
		return errors.New("waiting for an etcd quorum")
	case !p.cfg.Disable.APIServer && !p.isOwnAPI(p.balancer.Current.Get()):
		for _, problem := range p.checker.Problems() {
			if problem.Reason == api.ProblemCrashLoop {
				return crashLoopError{errors.New("waiting for the Kubernetes API server; " + problem.Message)}
			}
		}
		return errors.New("waiting for the Kubernetes API server")
	}
	return nil
}

// hasQuorum reports whether this server is registered, and some voter takes its calls.
func (p *parts) hasQuorum() bool { return p.registered.Get() && p.cluster.Seen.Get().Serving }

// statusText joins what the server says of its member with why it is not ready.
func statusText(member string, unready error) string {
	if unready == nil || unready.Error() == member {
		return member
	}
	return member + "; " + unready.Error()
}

// crashLoop returns the status text if a crash loop keeps the server from being ready, and otherwise "".
func (p *parts) crashLoop() string {
	if err, crashes := errors.AsType[crashLoopError](p.ready()); crashes {
		return statusText(p.member.State.Get().Text, err)
	}
	return ""
}

// notify tells the init system when the server is first ready, and how it is doing.
func (p *parts) notify(ctx context.Context) {
	var last string
	for announced := false; ; {
		state, changed := p.member.State.Watch()
		err := p.ready()
		if text := statusText(state.Text, err); text != last {
			last = text
			process.NotifyStatus(text)
		}
		if err == nil && !announced {
			announced = true
			logrus.Infof("quorate is ready; the admin kubeconfig is %s", p.dir.AdminKubeconfig())
			process.NotifyReady()
		}
		pause := time.Second
		if !announced {
			pause = 20 * time.Millisecond
		}
		if !watched.Pause(ctx, pause, changed) {
			return
		}
	}
}
