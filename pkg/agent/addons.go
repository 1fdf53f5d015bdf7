package agent

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"

	"quorate.dev/quorate/internal/addon"
	"quorate.dev/quorate/internal/localpath"
	"quorate.dev/quorate/internal/run"
	"quorate.dev/quorate/pkg/config"
	"quorate.dev/quorate/pkg/serverapi"
)

// learnAddons asks which add-ons run. An older server does not know, and the last answer stands.
func (a *agent) learnAddons(ctx context.Context) error {
	for _, url := range a.serverURLs() {
		addons, err := callOn(ctx, a, []string{url}, addon.List, serverapi.None{})
		if err == nil && !slices.Equal(addons, a.state.Get().Addons) {
			return a.update(func(s *state) { s.Addons = addons })
		} else if err == nil || serverapi.Final(err) && !serverapi.HasStatus(err, http.StatusNotFound) {
			return err
		}
	}
	return nil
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

// askForVolumes picks a server afresh each time, so that none which is older or cut off holds the volumes up.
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
