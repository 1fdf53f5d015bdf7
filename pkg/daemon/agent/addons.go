package agent

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/addons"
	"quorate.dev/quorate/pkg/addons/localpath"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// learnAddons asks which add-ons run. It reports whether any server has answered.
func (a *agent) learnAddons(ctx context.Context) (answered bool, _ error) {
	running, err := call(ctx, a, addons.List, serverapi.None{})
	if err != nil && !serverapi.Final(err) {
		return false, nil
	}
	if known := a.state.Get().Addons; err == nil && (known == nil || !slices.Equal(running, known)) {
		err = a.update(func(s *state) { s.Addons = append([]config.Addon{}, running...) })
	}
	return true, err
}

// awaitAddons holds back an agent that has never heard of them, as its first Pod must not start without its policies.
func (a *agent) awaitAddons(ctx context.Context) error {
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		answered, err := a.learnAddons(ctx)
		if !answered && a.state.Get().Addons == nil {
			process.NotifyStatus("waiting for a server to say which add-ons run")
			return false, nil
		}
		return true, err
	})
}

func (a *agent) runs(word config.Addon) run.Source[bool] {
	return func() (bool, <-chan struct{}) {
		s, changed := a.state.Watch()
		return slices.Contains(s.Addons, word), changed
	}
}

// keepVolumes makes and deletes this host's volumes while that add-on runs.
func (a *agent) keepVolumes(ctx context.Context) {
	run.While(ctx, a.runs(config.LocalStorage), func(ctx context.Context, _ bool) {
		localpath.Work(ctx, localpath.Report{Configured: a.cfg.StoragePath, Default: a.dir.Storage()}, a.askForVolumes)
	})
}

// askForVolumes picks a server afresh each time, so that none which is cut off holds the volumes up.
func (a *agent) askForVolumes(ctx context.Context, report localpath.Report) ([]localpath.Task, error) {
	client, err := serverapi.NewNodeClient(a.dir, a.cfg.Name, a.state.Get().Password)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, localpath.WaitLimit)
	defer cancel()
	urls := a.serverURLs()
	return localpath.Route.Call(ctx, client, urls[rand.IntN(len(urls))], report)
}
