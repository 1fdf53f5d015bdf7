package agents

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/base/listing"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/registry"
	"quorate.dev/quorate/pkg/kube"
)

const (
	lookInterval = 30 * time.Second
	// reportLimit is far longer than a running agent takes to report, and than the Node of one that has stopped stays Ready.
	reportLimit = 2 * time.Minute
)

// UpgradeStep is what to do about an agent from before the last release.
const UpgradeStep = "upgrade it by hand to " + registry.OldestRelease + ", the last release, and then to this one"

// Older finds the agents from before the last release. Both call themselves v0.1.0-dev, but the older make no reports.
type Older struct {
	Etcd clientv3.KV
	Kube *kube.Clients

	found watched.Value[[]string]
}

// Nodes returns theirs.
func (o *Older) Nodes() []string { return o.found.Get() }

// Notes names them, with the upgrade step.
func (o *Older) Notes() []health.Problem {
	nodes := o.Nodes()
	if len(nodes) == 0 {
		return nil
	}
	return []health.Problem{{
		What: fmt.Sprintf("The agent on %s makes no reports, so it is older than the last release, and not supported.", listing.Short(nodes)),
		Next: UpgradeStep,
	}}
}

// Run looks for them until ctx ends.
func (o *Older) Run(ctx context.Context) {
	var silent silences
	var warning logging.Once
	for watched.Pause(ctx, lookInterval, nil) {
		o.found.Set(silent.observe(o.unheard(ctx), time.Now()))
		for _, note := range o.Notes() {
			warning.Warnf("%s Next: %s", note.What, note.Next)
		}
	}
}

// unheard returns the agents that run and have made no report. It returns none while etcd is away, as none can report then.
func (o *Older) unheard(ctx context.Context) (nodes []string) {
	reports, _ := List(ctx, o.Etcd)
	for name, report := range reports {
		if node, err := o.Kube.Nodes.Cache().Get(name); err == nil && isUnheard(report, node) {
			nodes = append(nodes, name)
		}
	}
	return nodes
}

// isUnheard leaves out the agents that are off, and those of K3s that a takeover has yet to reach.
func isUnheard(report Report, node *corev1.Node) bool {
	return !report.Made() && kube.Condition(node, corev1.NodeReady).Status == corev1.ConditionTrue &&
		!strings.Contains(node.Status.NodeInfo.KubeletVersion, "+k3s")
}

// silences holds since when each agent has been found unheard at every look.
type silences map[string]time.Time

// observe takes one look, and returns those that have been unheard for too long.
func (s *silences) observe(unheard []string, now time.Time) []string {
	next := silences{}
	for _, node := range unheard {
		if since, known := (*s)[node]; known {
			next[node] = since
		} else {
			next[node] = now
		}
	}
	*s = next
	return slices.DeleteFunc(slices.Sorted(maps.Keys(next)), func(node string) bool { return now.Sub(next[node]) < reportLimit })
}
