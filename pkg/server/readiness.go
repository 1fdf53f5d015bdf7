package server

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/process"
	"quorate.dev/quorate/pkg/watched"
)

// ready returns nil if the server can take traffic, and otherwise why not.
func (s *server) ready() error {
	state := s.seat.State.Get()
	switch {
	case s.stopping.Load():
		return errors.New("stopping")
	case !state.Settled():
		return errors.New(state.Text)
	case !s.enrolled.Get() || !s.cluster.Seen.Get().Serving:
		return errors.New("waiting for an etcd quorum")
	case !s.cfg.Disable.APIServer && !s.isOwnAPI(s.balancer.Current.Get()):
		return errors.New("waiting for the Kubernetes API server")
	}
	return nil
}

// notify tells the init system when the server is first ready, and how it is doing.
func (s *server) notify(ctx context.Context) {
	var last string
	for announced := false; ; {
		state, changed := s.seat.State.Watch()
		text, err := state.Text, s.ready()
		if err != nil && err.Error() != text {
			text += "; " + err.Error()
		}
		if text != last {
			last = text
			process.NotifyStatus(text)
		}
		if err == nil && !announced {
			announced = true
			logrus.Infof("quorate is ready; the admin kubeconfig is %s", s.dir.AdminKubeconfig())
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
