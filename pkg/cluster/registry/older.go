package registry

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// copyInterval is how soon a new --tls-san of an older server is on record.
const copyInterval = 10 * time.Second

// Older records the certificate names of older servers, which publish none. It
// reads them from their certificates, so that they are known while those servers are off.
type Older struct {
	Cluster *cluster.Cluster
	// ServerCA is in PEM.
	ServerCA []byte
}

// Run keeps the names current until ctx ends. It asks etcd nothing while all servers publish their own.
func (o Older) Run(ctx context.Context) {
	var trouble logging.Once
	outdated := func(entry model.Server, d Details) bool { return d.Copied || d.Version != entry.Version }
	for {
		keys, changed := o.Cluster.Records.Watch()
		if records, _ := recordsIn(keys); len(o.due(records, outdated)) > 0 {
			if err := o.record(ctx, outdated); err != nil && ctx.Err() == nil && !errors.Is(err, cluster.ErrConflict) {
				trouble.Warnf("Cannot record the certificate names of older servers: %v", err)
			}
		}
		if !watched.Pause(ctx, copyInterval, changed) {
			return
		}
	}
}

// due returns the servers whose names are not on record, or are outdated.
func (o Older) due(records Records, outdated func(model.Server, Details) bool) (due []model.Server) {
	for node, stored := range records.Servers {
		old, known := records.Details(node)
		// Another server may have the address of one from before a reset.
		if stored.Value.Cluster == o.Cluster.Known().ClusterID && (!known || outdated(stored.Value, old)) {
			due = append(due, stored.Value)
		}
	}
	return due
}

// RecordMissing records the names of the servers that have none on record.
func (o Older) RecordMissing(ctx context.Context) error {
	return o.record(ctx, func(model.Server, Details) bool { return false })
}

func (o Older) record(ctx context.Context, outdated func(model.Server, Details) bool) error {
	records, err := ReadServers(ctx, o.Cluster.Etcd)
	if err != nil {
		return err
	}
	var calls sync.WaitGroup
	failures := make(chan error, len(records.Servers))
	for _, entry := range o.due(records, outdated) {
		old, _ := records.Details(entry.Node)
		calls.Go(func() {
			hosts := o.certificateHosts(ctx, entry.URL)
			if hosts == nil || (old.Copied && slices.Equal(hosts, old.Hosts)) {
				return
			}
			details := Details{ID: entry.ID, Version: entry.Version, Hosts: hosts, Copied: true}
			if err := records.Change().putDetails(entry.Node, details).Commit(ctx, o.Cluster.Etcd); err != nil {
				failures <- err
			}
		})
	}
	calls.Wait()
	close(failures)
	return <-failures
}

// certificateHosts returns nil for a server that does not answer.
func (o Older) certificateHosts(ctx context.Context, url string) []string {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	cert, err := serverapi.Certificate(ctx, strings.TrimPrefix(url, "https://"), o.ServerCA)
	if err != nil {
		return nil
	}
	hosts := slices.Clone(cert.DNSNames)
	for _, ip := range cert.IPAddresses {
		hosts = append(hosts, ip.String())
	}
	return hosts
}
