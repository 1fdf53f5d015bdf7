package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
)

// A Change is a set of writes that rests on Records. It commits only if what it
// rests on is unchanged, so of two hosts that race for a name, one has to read again.
type Change struct {
	base       Records
	conditions []clientv3.Cmp
	writes     []clientv3.Op
	err        error
}

// Change begins a change.
func (r Records) Change() *Change { return &Change{base: r} }

// IfNoNewServer makes the change rest on all servers.
func (c *Change) IfNoNewServer() *Change {
	return c.ifNotWritten(string(cluster.Servers)).ifNotWritten(string(serverDetails))
}

// IfNoNewAgent makes the change rest on all agents.
func (c *Change) IfNoNewAgent() *Change { return c.ifNotWritten(cluster.AgentsPrefix) }

// PutAgent binds a node name to an agent.
func (c *Change) PutAgent(node string, a Agent) *Change {
	return c.ifAt(cluster.AgentsPrefix+node, c.base.Agents[node].Revision).put(cluster.AgentsPrefix+node, a)
}

// DropAgent frees an agent's name and addresses.
func (c *Change) DropAgent(node string) *Change {
	return c.ifAt(cluster.AgentsPrefix+node, c.base.Agents[node].Revision).drop(cluster.AgentsPrefix + node)
}

// PutServer writes a server's entry and details.
func (c *Change) PutServer(entry model.Server, d Details) *Change {
	return c.putDetails(entry.Node, d).put(entryKey(entry.Node), entry)
}

// Commit makes the change, or returns cluster.ErrConflict.
func (c *Change) Commit(ctx context.Context, kv clientv3.KV) error {
	if c.err != nil {
		return c.err
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := kv.Txn(ctx).If(c.conditions...).Then(c.writes...).Commit()
	if err != nil {
		return fmt.Errorf("write the registry in etcd: %w", err)
	}
	if !reply.Succeeded {
		return cluster.ErrConflict
	}
	return nil
}

// ForgetAgent deletes all records of the agent with a node name, whatever they hold,
// unless it enrolled after the given revision.
func ForgetAgent(ctx context.Context, kv clientv3.KV, node string, enrolledBy int64) error {
	change := Change{conditions: []clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(cluster.AgentsPrefix+node), "<", enrolledBy+1)}}
	if err := change.drop(cluster.AgentsPrefix+node).drop(cluster.AgentReportsPrefix+node).Commit(ctx, kv); !errors.Is(err, cluster.ErrConflict) {
		return err
	}
	return nil
}

func (c *Change) putDetails(node string, d Details) *Change {
	return c.ifSameServer(node).put(detailsKey(node), d)
}

func (c *Change) dropServer(node string) *Change {
	return c.ifSameServer(node).drop(entryKey(node)).drop(detailsKey(node))
}

func (c *Change) ifSameServer(node string) *Change {
	return c.ifAt(entryKey(node), c.base.Servers[node].Revision)
}

func (c *Change) ifAt(key string, revision int64) *Change {
	c.conditions = append(c.conditions, clientv3.Compare(clientv3.ModRevision(key), "=", revision))
	return c
}

// ifNotWritten does not notice deletions, which only free names.
func (c *Change) ifNotWritten(prefix string) *Change {
	c.conditions = append(c.conditions, clientv3.Compare(clientv3.ModRevision(prefix), "<", c.base.revision+1).WithPrefix())
	return c
}

func (c *Change) put(key string, value any) *Change {
	data, err := json.Marshal(value)
	c.writes, c.err = append(c.writes, clientv3.OpPut(key, string(data))), cmp.Or(c.err, err)
	return c
}

func (c *Change) drop(key string) *Change {
	c.writes = append(c.writes, clientv3.OpDelete(key))
	return c
}

func entryKey(node string) string   { return string(cluster.Servers.At(node)) }
func detailsKey(node string) string { return string(serverDetails.At(node)) }
