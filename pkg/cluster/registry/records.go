// Package registry keeps the records in etcd that say which hosts belong to a
// cluster: each server's entry and certificate names, and each agent's password
// and addresses.
//
// A server's entry lasts as long as its Node. [Needed] gives the exceptions.
package registry

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
)

const requestTimeout = 3 * time.Second

var (
	serverDetails = cluster.Table[Details](cluster.Prefix + "server-details/")
	agents        = cluster.Table[Agent](cluster.AgentsPrefix)
)

// IsServerKey reports whether a key is one of a server's records.
func IsServerKey(key string) bool { return cluster.Servers.Has(key) || serverDetails.Has(key) }

// Details is what is known of a server beyond its entry. Releases before 481f58b neither
// wrote nor deleted it, so it counts only beside an entry with the same ID.
type Details struct {
	ID      string `json:"id"`
	Version string `json:"version"`
	// Hosts are the names and addresses in its serving certificates.
	Hosts []string `json:"hosts"`
	// Copied is set if a server of 481f58b has written these for one of an earlier release.
	Copied bool `json:"copied,omitempty"`
	// NodeDeleted is set from the deletion of its Node until its next start.
	NodeDeleted bool `json:"nodeDeleted,omitempty"`
}

// Agent binds a node name to an agent.
type Agent struct {
	// Digest is that of its password, which is enough because agents choose long random ones. After a takeover it is K3s's hash at first.
	Digest string    `json:"digest"`
	Since  time.Time `json:"since"`
	// IPs are the addresses in its certificate. Releases before 481f58b recorded none.
	IPs []netip.Addr `json:"ips,omitempty"`
	// Left is set once it has asked for other addresses, and was refused. It then holds only those of IPs that it has kept.
	Left bool `json:"left,omitempty"`
}

// AgentRecord returns the record of the agent with a node name.
func AgentRecord(node string) cluster.Record[Agent] { return agents.At(node) }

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

func read(ctx context.Context, kv clientv3.KV, more ...clientv3.Op) (r Records, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := kv.Txn(ctx).Then(append(more,
		clientv3.OpGet(string(cluster.Servers), clientv3.WithPrefix()), clientv3.OpGet(string(serverDetails), clientv3.WithPrefix()),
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
	r.Servers, errs[0] = cluster.Servers.Cached(keys)
	r.Extra, errs[1] = serverDetails.Cached(keys)
	r.Agents, errs[2] = agents.Cached(keys)
	return r, errors.Join(errs[:]...)
}

// Details returns those of the server that has a node name.
func (r Records) Details(node string) (Details, bool) {
	entry, listed := r.Servers[node]
	if stored, ok := r.Extra[node]; ok && listed && stored.Value.ID == entry.Value.ID {
		return stored.Value, true
	}
	return Details{}, false
}
