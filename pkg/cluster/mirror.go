package cluster

import (
	"context"
	"strings"

	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// mirrorRecords keeps Records current until ctx ends. It starts afresh when the server joins another cluster.
func (c *Cluster) mirrorRecords(ctx context.Context) {
	clusterID := func() (quorum.ID, <-chan struct{}) {
		known, changed := c.known.Watch()
		return known.ClusterID, changed
	}
	run.While(ctx, clusterID, func(ctx context.Context, id quorum.ID) {
		mirror.Mirror{Etcd: c.Etcd, Prefix: Prefix, Keep: isMirrored, Cluster: uint64(id), Into: &c.Records, Changed: c.Refresh}.Run(ctx)
	})
}

// isMirrored leaves out the keys that are many, or that change often.
func isMirrored(key string) bool {
	return !strings.HasPrefix(key, AgentsPrefix) && !strings.HasPrefix(key, AgentReportsPrefix) &&
		!strings.HasPrefix(key, Prefix+"manifests/") && key != string(PulseRecord)
}

// confirm is Roster at the cost of one request. Only the members come from a quorum, and the servers from Records.
func (c *Cluster) confirm(ctx context.Context) (model.Roster, error) {
	records := c.Records.Get()
	rows, err := Servers.Cached(records)
	if records == nil || err != nil { // a fresh read says what is wrong with an entry
		return c.Roster(ctx)
	}
	list, err := c.listMembers(ctx)
	ledger, _ := LedgerRecord.Cached(records)
	list.Servers = serverList(rows, ledger)
	return list, err
}
