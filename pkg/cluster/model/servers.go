// Package model holds the data that servers store and exchange about their cluster. It does no I/O.
package model

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Server is a server's entry in the cluster's registry.
type Server struct {
	Node string `json:"node"`
	// ID is its data dir's. It tells a restart from another server with the same name.
	ID  string `json:"id"`
	URL string `json:"url"`
	// Cluster is the cluster that it registered in. After a reset, older entries
	// may lead to servers that still hold the old data.
	Cluster quorum.ID `json:"cluster"`
	// API is the address of its Kubernetes API server, if it runs one.
	API string `json:"api,omitempty"`
	// ServiceKey is the key in etcd by which that API server keeps an address in the kubernetes Service. It ends in the address.
	ServiceKey string `json:"serviceKey,omitempty"`
	// Member is the name of its latest member.
	Member string `json:"member,omitempty"`
	// Version, Kubernetes and Etcd are those of its binary.
	Version    string `json:"version"`
	Kubernetes string `json:"kubernetes,omitempty"`
	Etcd       string `json:"etcd,omitempty"`
	// OnTrial is set while that binary may still be dropped for the one before.
	OnTrial bool `json:"onTrial,omitempty"`
	// Retired is set while it may not join etcd.
	Retired bool `json:"retired,omitempty"`
	// Metrics is set if its API server, should it run one, can answer the metrics API.
	Metrics bool `json:"metrics,omitempty"`
	// Failover is set if it watches hosts, and checks the fences of writes.
	Failover bool `json:"failover,omitempty"`
	// Secrets says how it writes those.
	Secrets SecretsState `json:"secrets,omitzero"`
}

// Versions returns those of the server's binary.
func (s Server) Versions() release.Versions {
	return release.Versions{Quorate: s.Version, Kubernetes: s.Kubernetes, Etcd: s.Etcd}
}

// Roster is a cluster's list of members and servers.
type Roster struct {
	// Epoch counts the resets. Each makes a new ClusterID.
	Epoch     uint64         `json:"epoch"`
	ClusterID quorum.ID      `json:"clusterID"`
	Members   quorum.Members `json:"members"`
	Servers   []Server       `json:"servers"`
	// Origin is the export from which the cluster was restored, if any.
	Origin string `json:"origin,omitempty"`
}

// URLs returns the servers' URLs, without that of the named Node.
func (s Roster) URLs(except string) (urls []string) {
	for _, e := range s.Servers {
		if e.Node != except {
			urls = append(urls, e.URL)
		}
	}
	return urls
}

// NamedURLs returns the servers' URLs with their node names in place of their addresses, where a resolver may know
// them at new ones. Servers that share a host have no names of their own.
func (s Roster) NamedURLs() (urls []string) {
	for _, e := range s.Servers {
		if address, err := netip.ParseAddrPort(strings.TrimPrefix(e.URL, "https://")); err == nil && !address.Addr().IsLoopback() {
			urls = append(urls, "https://"+e.Node+":"+strconv.Itoa(int(address.Port())))
		}
	}
	return urls
}

// Current returns the servers that have registered since the last reset.
func (s Roster) Current() []Server {
	return slices.DeleteFunc(slices.Clone(s.Servers), func(e Server) bool { return e.Cluster != s.ClusterID })
}

// Serving returns the servers to send clients to. Retired ones are about to be
// switched off, and count only while no other has a Kubernetes API.
func (s Roster) Serving() []Server {
	staying := slices.DeleteFunc(s.Current(), func(e Server) bool { return e.Retired })
	if slices.ContainsFunc(staying, func(e Server) bool { return e.API != "" }) {
		return staying
	}
	return s.Current()
}

// Reached returns the versions that all servers run for good. It is the zero value while one is on trial.
func (s Roster) Reached() release.Versions {
	var all []release.Versions
	for _, e := range s.Serving() {
		if e.OnTrial {
			return release.Versions{}
		}
		all = append(all, e.Versions())
	}
	return release.Lowest(all...)
}

// AllFailOver reports whether every server watches hosts and checks fences. What rests on either waits for that.
func (s Roster) AllFailOver() bool {
	current := s.Current()
	return len(current) > 0 && !slices.ContainsFunc(current, func(e Server) bool { return !e.Failover })
}

// Equal reports whether two lists are the same.
func (s Roster) Equal(o Roster) bool {
	return s.Epoch == o.Epoch && s.ClusterID == o.ClusterID && slices.Equal(s.Members, o.Members) && slices.Equal(s.Servers, o.Servers)
}
