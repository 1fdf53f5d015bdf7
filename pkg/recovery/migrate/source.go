package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/operator"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	callTimeout = 2 * time.Second
	// agentTimeout is how long agents have to confirm. The rest learn from the fenced servers.
	agentTimeout   = 5 * time.Second
	restartTimeout = 10 * time.Second
	fenceTimeout   = time.Minute
	pollInterval   = 50 * time.Millisecond
)

// Source is the cluster that is being moved, from the host of one of its servers.
type Source struct {
	*operator.Client
	// Say shows progress.
	Say func(format string, args ...any)
}

// Reports holds the answers of a cluster's servers, by URL.
type Reports map[string]serverapi.MigrationReport

// Tell passes what is known of a move to all servers, and returns the answers of those that give one.
func (s Source) Tell(ctx context.Context, m model.Migration) Reports {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return maps.Collect(serverapi.Migrate.CallAll(ctx, s.API, s.Known.URLs(""), m))
}

// Merged returns what the servers know together.
func (r Reports) Merged(cluster quorum.ID) (m model.Migration) {
	for _, url := range slices.Sorted(maps.Keys(r)) {
		m = m.Merge(cluster, r[url].Migration)
	}
	return m
}

func (s Source) ask(ctx context.Context) (model.Migration, error) {
	var reports Reports
	// An earlier run may have set them all restarting.
	_ = wait.PollUntilContextTimeout(ctx, pollInterval, restartTimeout, true, func(context.Context) (bool, error) {
		reports = s.Tell(ctx, model.Migration{})
		return len(reports) > 0, nil
	})
	if len(reports) == 0 {
		return model.Migration{}, errors.New("no server answers; start them, or if the source is lost for good, restore from a backup")
	}
	return reports.Merged(s.Known.ClusterID), nil
}

// plan returns the export that an earlier run has fenced, or else a new one.
func (s Source) plan(ctx context.Context, newServers []string) (m model.Migration, err error) {
	if m, err = s.ask(ctx); err != nil {
		return m, err
	}
	same := slices.Equal(m.Export.NewServers, newServers)
	switch {
	case m.Export.Fenced && !same:
		return m, fmt.Errorf("%s; give those as --new-server, or run `quorate migrate abort` first", m.Export.Explain())
	case m.Export.Fenced:
		return m, nil
	case s.Report(ctx).Verdict == health.NoQuorum:
		return m, errors.New("etcd has no quorum, so the latest writes cannot be found; run `quorate status`, or restore from a backup")
	case m.Export.ID != "" && !same:
		m.Revoked = append(m.Revoked, m.Export.ID)
	case m.Export.ID != "":
		return m, nil
	}
	m.Export = model.Export{ID: datadir.RandomHex(idLength / 2), Cluster: s.Known.ClusterID, NewServers: newServers}
	return m, nil
}

// announce tells the agents where the new servers will be.
func (s Source) announce(ctx context.Context, m model.Migration) error {
	waiting, err := s.Agents(ctx)
	if err != nil {
		return err
	}
	all := len(waiting)
	err = wait.PollUntilContextTimeout(ctx, pollInterval, agentTimeout, true, func(context.Context) (bool, error) {
		for _, r := range s.Tell(ctx, m) {
			if r.Export.ID != m.Export.ID {
				return false, fmt.Errorf("server %s knows of another export, %s; run `quorate migrate status`", r.Node, r.Export.ID)
			}
			waiting = slices.DeleteFunc(waiting, func(node string) bool { return slices.Contains(r.Told, node) })
		}
		return len(waiting) == 0, nil
	})
	if err != nil && !wait.Interrupted(err) {
		return err
	}
	s.Say("Told %d of %d agents where the new servers will be", all-len(waiting), all)
	if len(waiting) > 0 {
		s.Say("Warning: %s did not answer. They follow once they reach a fenced server, or are given a new --server.", strings.Join(waiting[:min(len(waiting), 20)], ", "))
	}
	return ctx.Err()
}

// fence stops every server that can be reached, and returns those that have stopped.
func (s Source) fence(ctx context.Context, m model.Migration) (Reports, error) {
	m.Export.Fenced = true
	stopped, reached := Reports{}, map[string]bool{}
	err := wait.PollUntilContextTimeout(ctx, pollInterval, fenceTimeout, true, func(context.Context) (bool, error) {
		for url, r := range s.Tell(ctx, m) {
			if r.Export.ID != m.Export.ID {
				return false, fmt.Errorf("server %s refuses export %s, which may have been aborted; run `quorate migrate status`", r.Node, m.Export.ID)
			}
			reached[url] = true
			if r.Stopped {
				stopped[url] = r
			}
		}
		failpoint.Reach("export-fencing")
		return stopped.checkMajority(s.Known.Members) == nil && len(stopped) == len(reached), nil
	})
	if err != nil && !wait.Interrupted(err) {
		return nil, err
	}
	// At the timeout a majority is enough.
	return stopped, cmp.Or(stopped.checkMajority(s.Known.Members), ctx.Err())
}

func (r Reports) checkMajority(members quorum.Members) error {
	var open []string
	voters := members.Voters()
	for _, m := range voters {
		if !slices.ContainsFunc(slices.Collect(maps.Values(r)), func(report serverapi.MigrationReport) bool { return report.Member == m.Name }) {
			open = append(open, m.String())
		}
	}
	if len(voters)-len(open) >= quorum.Majority(len(voters)) {
		return nil
	}
	return fmt.Errorf("only %d of %d voters are fenced, which is no majority; bring back %s and run this again, or run `quorate migrate abort`",
		len(voters)-len(open), len(voters), strings.Join(open, ", "))
}

// FinalSnapshot writes the database of the fenced member with the most advanced
// log. A majority has every acknowledged write between them, and so that one has all.
func (s Source) FinalSnapshot(ctx context.Context, to io.Writer) error {
	reports := s.Tell(ctx, model.Migration{})
	id := reports.Merged(s.Known.ClusterID).Export.ID
	maps.DeleteFunc(reports, func(_ string, r serverapi.MigrationReport) bool {
		return !r.Stopped || r.Export.ID != id || r.Member == ""
	})
	var refusals error
	for _, url := range slices.SortedFunc(maps.Keys(reports), func(a, b string) int {
		return cmp.Or(cmp.Compare(reports[b].Term, reports[a].Term), cmp.Compare(reports[b].Index, reports[a].Index))
	}) {
		file, err := datadir.NewScratch(s.Dir.DB())
		if err != nil {
			return err
		}
		defer file.Close()
		if err := s.API.Download(ctx, url+serverapi.FinalSnapshotPath+id, file); serverapi.Final(err) {
			// Its vote then does not count either.
			refusals = errors.Join(refusals, fmt.Errorf("%s: %w", reports[url].Node, err))
			delete(reports, url)
			continue
		} else if err != nil {
			return err
		}
		// The list in the data is the one that counts, should it have changed at the last moment.
		members, err := offline.Members(file.Path())
		if err = cmp.Or(err, reports.checkMajority(members)); err != nil {
			return errors.Join(err, refusals)
		}
		_, err = io.Copy(to, file.Contents())
		return err
	}
	return errors.Join(errors.New("no fenced voter gives a snapshot; run `quorate migrate status`"), refusals)
}

// Abort lifts the fence, and returns the export that it has revoked, if there was one, and who knows.
func (s Source) Abort(ctx context.Context) (model.Export, Reports, error) {
	m, err := s.ask(ctx)
	if err != nil || m.Export.ID == "" {
		return model.Export{}, nil, err
	}
	if err := s.checkNotServing(ctx, m.Export); err != nil {
		return m.Export, nil, err
	}
	reports := s.Tell(ctx, model.Migration{Revoked: append(m.Revoked, m.Export.ID)})
	if len(reports) == 0 {
		err = errors.New("no server answered; run this again")
	}
	return m.Export, reports, err
}

// checkNotServing refuses to go back beside a destination that is in reach and runs.
func (s Source) checkNotServing(ctx context.Context, export model.Export) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	anyCluster, err := serverapi.NewClient(s.Dir)
	if err != nil {
		return err
	}
	defer anyCluster.Close()
	for url, where := range serverapi.Locate.CallAll(ctx, anyCluster, export.NewServers, "") {
		if where.Origin == export.ID {
			return fmt.Errorf("export %s has been restored, and runs at %s; nothing was aborted; to move back, export the cluster there", export.ID, url)
		}
	}
	return nil
}
