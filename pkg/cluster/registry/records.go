// Package registry keeps the records in etcd that say which hosts belong to a
// cluster: each server's entry and certificate names, and each agent's password
// and addresses.
//
// A server's entry lasts as long as its Node. [Needed] gives the exceptions.
package registry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
)

const (
	serversPrefix = cluster.Prefix + "servers/"
	detailsPrefix = cluster.Prefix + "server-details/"

	requestTimeout = 3 * time.Second
)

// IsServerKey reports whether a key is one of a server's records.
func IsServerKey(key string) bool {
	return strings.HasPrefix(key, serversPrefix) || strings.HasPrefix(key, detailsPrefix)
}

// Details is what is known of a server beyond its entry. Older servers neither
// write nor delete it, so it counts only beside an entry with the same ID.
type Details struct {
	ID      string `json:"id"`
	Version string `json:"version"`
	// Hosts are the names and addresses in its serving certificates.
	Hosts []string `json:"hosts"`
	// Copied is set if another server read Hosts from the certificate of this one, which publishes none.
	Copied bool `json:"copied,omitempty"`
	// NodeDeleted is set from the deletion of its Node until its next start.
	NodeDeleted bool `json:"nodeDeleted,omitempty"`
}

// Agent binds a node name to an agent.
type Agent struct {
	// Digest is that of its password, which is enough because agents choose long random ones. After a takeover it is K3s's hash at first.
	Digest string    `json:"digest"`
	Since  time.Time `json:"since"`
	// IPs are the addresses in its certificate. Older servers record none.
	IPs []netip.Addr `json:"ips,omitempty"`
}

// AgentRecord returns the record of the agent with a node name.
func AgentRecord(node string) cluster.Record[Agent] {
	return cluster.Record[Agent](cluster.AgentsPrefix + node)
}

// Records is a part of the registry at one revision, by node name.
type Records struct {
	Servers map[string]cluster.Stored[model.Server]
	Agents  map[string]cluster.Stored[Agent]
	// Extra holds the servers' details, stale ones too. [Records.Details] picks those that count.
	Extra map[string]cluster.Stored[Details]

	revision int64
}

// ReadServers reads all servers, as a quorum has them.
func ReadServers(ctx context.Context, kv clientv3.KV) (Records, error) { return read(ctx, kv) }

// ReadWithAgent is ReadServers with one agent, if there is one of that name.
func ReadWithAgent(ctx context.Context, kv clientv3.KV, node string) (Records, error) {
	return read(ctx, kv, clientv3.OpGet(cluster.AgentsPrefix+node))
}

// ReadAll is ReadServers with all agents, of which there may be thousands.
func ReadAll(ctx context.Context, kv clientv3.KV) (Records, error) {
	return read(ctx, kv, clientv3.OpGet(cluster.AgentsPrefix, clientv3.WithPrefix()))
}

func read(ctx context.Context, kv clientv3.KV, agents ...clientv3.Op) (r Records, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := kv.Txn(ctx).Then(append(agents,
		clientv3.OpGet(serversPrefix, clientv3.WithPrefix()), clientv3.OpGet(detailsPrefix, clientv3.WithPrefix()),
	)...).Commit()
	if err != nil {
		return r, fmt.Errorf("no etcd quorum is in reach: %w", err)
	}
	keys := mirror.Copy{}
	for _, part := range reply.Responses {
		for _, kv := range part.GetResponseRange().GetKvs() {
			keys[string(kv.Key)] = kv
		}
	}
	r, err = recordsIn(keys)
	r.revision = reply.Header.Revision
	return r, err
}

// recordsIn decodes records. No change can rest on them, as they lack a revision.
func recordsIn(keys mirror.Copy) (r Records, err error) {
	var errs [3]error
	r.Servers, errs[0] = decode[model.Server](keys, serversPrefix)
	r.Extra, errs[1] = decode[Details](keys, detailsPrefix)
	r.Agents, errs[2] = decode[Agent](keys, cluster.AgentsPrefix)
	return r, errors.Join(errs[:]...)
}

func decode[T any](keys mirror.Copy, prefix string) (map[string]cluster.Stored[T], error) {
	all := map[string]cluster.Stored[T]{}
	for key, kv := range keys {
		node, ok := strings.CutPrefix(key, prefix)
		if !ok {
			continue
		}
		stored := cluster.Stored[T]{Revision: kv.ModRevision}
		if err := json.Unmarshal(kv.Value, &stored.Value); err != nil {
			return nil, fmt.Errorf("etcd key %s: %w", key, err)
		}
		all[node] = stored
	}
	return all, nil
}

// Details returns those of the server that has a node name.
func (r Records) Details(node string) (Details, bool) {
	entry, listed := r.Servers[node]
	if stored, ok := r.Extra[node]; ok && listed && stored.Value.ID == entry.Value.ID {
		return stored.Value, true
	}
	return Details{}, false
}
