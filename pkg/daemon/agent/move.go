package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

const (
	searchInterval = 300 * time.Millisecond
	askTimeout     = 2 * time.Second
	// sourceTimeout is how long an agent that may have missed a fence or an abort
	// tries to hear from the source, before it goes by what it knew.
	sourceTimeout = time.Minute
)

// locate asks servers where the cluster is. Given a digest, they answer only once they have news.
func (a *agent) locate(ctx context.Context, urls []string, digest string, timeout time.Duration) map[string]serverapi.Location {
	client, err := serverapi.NewNodeClient(a.dir, "", "")
	if err != nil {
		return nil
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return maps.Collect(serverapi.Locate.CallAll(ctx, client, urls, digest))
}

// hear merges in what all of the agent's servers know, and returns their answers.
func (a *agent) hear(ctx context.Context) (map[string]serverapi.Location, error) {
	known := a.state.Get()
	answers := a.locate(ctx, slices.Compact(append(known.urls(), a.cfg.JoinURL)), "", askTimeout)
	var others []model.Migration
	for _, answer := range answers {
		others = append(others, answer.Migration)
	}
	err := a.update(func(s *state) { s.Migration = s.Migration.Merge(s.Servers[0].Cluster, others...) })
	if answer, ok := answers[a.cfg.JoinURL]; ok {
		a.joinIsSound.Store(!a.state.Get().Migration.Revokes(answer.Origin))
	}
	return answers, err
}

// watch listens for news of the cluster's servers and of its moves, until ctx ends.
func (a *agent) watch(ctx context.Context) {
	var searching logging.Once
	last, heard := time.Now(), false
	run.Loop{Name: "record a move of the cluster", Every: searchInterval}.Run(ctx, func(ctx context.Context) error {
		answers, err := a.hear(ctx)
		if slices.ContainsFunc(a.state.Get().urls(), func(url string) bool { return answers[url].Digest != "" }) {
			last, heard = time.Now(), true
		}
		// With the source gone, a destination that has the export's bundle is itself proof of the fence.
		if export := a.state.Get().Migration.Export; err == nil && export.ID != "" && ((export.Fenced && heard) || time.Since(last) > sourceTimeout) {
			searching.Infof("Looking for the new servers of export %s at %v", export.ID, export.NewServers)
			a.news.Fire() // --server may lead there already
			return a.move(ctx, export)
		}
		a.news.Fire()
		a.awaitNews(ctx, answers)
		return err
	})
}

// awaitNews returns once one of the servers that answered has another answer, or none.
func (a *agent) awaitNews(ctx context.Context, answers map[string]serverapi.Location) {
	for url, last := range answers {
		if slices.Contains(a.state.Get().urls(), url) {
			for a.locate(ctx, []string{url}, last.Digest, time.Minute)[url].Digest == last.Digest && ctx.Err() == nil {
				continue
			}
			return
		}
	}
	watched.Pause(ctx, askTimeout, nil)
}

// move looks for the destination for a while, and goes there if it was restored from this very export.
func (a *agent) move(ctx context.Context, export model.Export) error {
	for range 10 {
		for url, answer := range a.locate(ctx, export.NewServers, "", askTimeout) {
			if answer.Origin != export.ID {
				continue
			}
			// The export may have been aborted since the source was last asked.
			if _, err := a.hear(ctx); err != nil || a.state.Get().Migration.Export.ID != export.ID {
				return err
			}
			if servers, err := callOn(ctx, a, []string{url}, serverapi.ListServers, serverapi.KnownExport{}); err == nil && len(servers) > 0 {
				logrus.Infof("The cluster has moved; following it to %s", url)
				return a.update(func(s *state) { s.Servers, s.Migration.Export = servers, model.Export{} })
			}
		}
		if !watched.Pause(ctx, searchInterval, nil) {
			break
		}
	}
	return nil
}
