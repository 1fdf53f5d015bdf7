package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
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
	entries, err := c.Etcd.Get(ctx, string(Servers), clientv3.WithPrefix())
	if err != nil {
		return s, fmt.Errorf("no etcd quorum is in reach: %w", err)
	}
	ledger, err := LedgerRecord.Get(ctx, c.Etcd)
	if err != nil {
		return s, err
	}
	rows, err := Servers.Decode(entries.Kvs)
	s.Servers = serverList(rows, ledger.Value)
	return s, err
}

// serverList puts the servers' entries in the order of their names, and marks those that the ledger has retired.
func serverList(rows Rows[model.Server], ledger quorum.Ledger) []model.Server {
	servers := make([]model.Server, 0, len(rows))
	for _, node := range slices.Sorted(maps.Keys(rows)) {
		entry := rows[node].Value
		entry.Retired = ledger.IsRetired(entry.Node)
		servers = append(servers, entry)
	}
	return servers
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

// Sight notes the URL at which another server has shown up.
func (c *Cluster) Sight(url string) { c.sighted.Store(url, true) }

// askServers returns the first list of members and servers that any server has from a quorum. They may all have new addresses.
func (c *Cluster) askServers(ctx context.Context) (model.Roster, error) {
	urls := append(c.ServerURLs(), c.Known().NamedURLs()...)
	for key := range c.sighted.Range {
		if url, _ := key.(string); !slices.Contains(urls, url) {
			urls = append(urls, url)
		}
	}
	for _, list := range serverapi.GetRoster.CallAll(ctx, c.API, urls, serverapi.None{}) {
		c.sighted.Clear()
		return list, nil
	}
	return model.Roster{}, errors.New("no server answered")
}

// CheckName refuses a node name under which another server is running.
func (c *Cluster) CheckName(ctx context.Context, a serverapi.JoinRequest) error {
	stored, err := Servers.At(a.Node).Get(ctx, c.Etcd)
	if err != nil {
		return err
	}
	holder := stored.Value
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
