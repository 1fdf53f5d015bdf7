package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Roster returns the members and servers as a quorum has them.
func (c *Cluster) Roster(ctx context.Context) (model.Roster, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	s, err := c.listMembers(ctx)
	if err != nil {
		return s, err
	}
	entries, err := c.Etcd.Get(ctx, serversPrefix, clientv3.WithPrefix())
	if err != nil {
		return s, fmt.Errorf("no etcd quorum is in reach: %w", err)
	}
	ledger, err := LedgerRecord.Get(ctx, c.Etcd)
	if err != nil {
		return s, err
	}
	s.Servers = make([]model.Server, len(entries.Kvs))
	for i, kv := range entries.Kvs {
		if err := json.Unmarshal(kv.Value, &s.Servers[i]); err != nil {
			return s, fmt.Errorf("etcd key %s: %w", kv.Key, err)
		}
		s.Servers[i].Retired = ledger.Value.IsRetired(s.Servers[i].Node)
	}
	return s, nil
}

// listMembers is Roster without the servers.
func (c *Cluster) listMembers(ctx context.Context) (s model.Roster, err error) {
	list, err := c.Etcd.MemberList(ctx)
	if err != nil {
		return s, fmt.Errorf("no etcd quorum is in reach: %w", err)
	}
	known := c.Known()
	s.Origin, s.Epoch, s.ClusterID = known.Origin, known.Epoch, quorum.ID(list.Header.ClusterId)
	if known.ClusterID != 0 && known.ClusterID != s.ClusterID {
		return s, fmt.Errorf("cluster %s answered, and this server belongs to %s", s.ClusterID, known.ClusterID)
	}
	for _, m := range list.Members {
		s.Members = append(s.Members, etcd.NewMember(m.ID, m.Name, m.PeerURLs, m.IsLearner))
	}
	return s, nil
}

// ServerURLs returns every server API that this server knows of.
func (c *Cluster) ServerURLs() []string {
	urls := c.Known().URLs("")
	if c.joinURL != "" && !slices.Contains(urls, c.joinURL) {
		urls = append(urls, c.joinURL)
	}
	return urls
}

// askServers returns the first list of members and servers that any server has from a quorum.
func (c *Cluster) askServers(ctx context.Context) (model.Roster, error) {
	for _, list := range serverapi.GetRoster.CallAll(ctx, c.API, c.ServerURLs(), serverapi.None{}) {
		return list, nil
	}
	return model.Roster{}, errors.New("no server answered")
}

// CheckName refuses a node name under which another server is running.
func (c *Cluster) CheckName(ctx context.Context, a serverapi.JoinRequest) error {
	holder, err := serverRecord(a.Node).Get(ctx, c.Etcd)
	if err != nil {
		return err
	}
	return c.checkHolder(ctx, holder.Value, a)
}

func (c *Cluster) checkHolder(ctx context.Context, holder model.Server, a serverapi.JoinRequest) error {
	// An entry from before a reset or restore is that of another cluster's server.
	if holder.URL == "" || holder.ID == a.ID || holder.Cluster != c.Known().ClusterID {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if live, err := serverapi.Identify.Call(ctx, c.API, holder.URL, serverapi.None{}); err == nil && live.Node == a.Node && live.ID != a.ID {
		return serverapi.Errorf(http.StatusConflict, "the node name %q belongs to the live server at %s; choose another --node-name", a.Node, holder.URL)
	}
	return nil
}

// Register writes a server's entry, unless a live server holds that name.
//
// Deprecated: it does not check the names of agents. A server registers itself.
func (c *Cluster) Register(ctx context.Context, self model.Server) error {
	return c.register(ctx, self, true)
}

// Reserve is Register for a server that is about to ask for a member. It keeps the state that is on record.
//
// Deprecated: it does not check the names of agents. A server registers itself.
func (c *Cluster) Reserve(ctx context.Context, self model.Server) error {
	return c.register(ctx, self, false)
}

func (c *Cluster) register(ctx context.Context, self model.Server, whole bool) error {
	if self.Cluster = c.Known().ClusterID; self.Cluster == 0 {
		return errors.New("the cluster's ID is not known yet")
	}
	record := serverRecord(self.Node)
	old, err := record.Get(ctx, c.Etcd)
	if !whole {
		self.Member = old.Value.Member
		self.OnTrial = self.OnTrial && (old.Value.OnTrial || old.Value.Version != self.Version)
	}
	if err != nil || old.Value == self {
		return err
	}
	if err := c.checkHolder(ctx, old.Value, serverapi.JoinRequest{Node: self.Node, ID: self.ID}); err != nil {
		return err
	}
	defer c.Refresh()
	return record.Swap(ctx, c.Etcd, old.Revision, self)
}

// Unregister drops a server's entry. A server that is still running writes it again, unless its Node was deleted.
func (c *Cluster) Unregister(ctx context.Context, node string) error {
	return serverRecord(node).Delete(ctx, c.Etcd)
}
