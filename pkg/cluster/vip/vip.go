package vip

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// askWell asks the holder of an address whether it is fit to keep it.
var askWell = serverapi.Route[netip.Addr, bool]{Path: "/v1/vip/well", Access: model.Servers}

// Values configures Holders.
type Values struct {
	Etcd clientv3.KV
	API  *serverapi.Client
	// Records wakes the server when a claim may have changed, and Known returns the servers that it remembers.
	Records *watched.Value[mirror.Copy]
	Known   func() model.Roster

	Self      model.Server
	Addresses []netip.Addr
	// Port is the server API's.
	Port uint16
	// Interface is empty to go by the subnet.
	Interface string
	// Candidate is unset on a server that never holds an address, and only reports who does.
	Candidate bool
	// Ready returns nil if the server can take traffic.
	Ready func() error
	// MayTake reports whether an address is this cluster's to hold at all. It may wait until it knows.
	MayTake func(context.Context, netip.Addr) bool
}

// Holders is one server's part in keeping the addresses. Each address moves by itself.
type Holders []*apiAddress

// New returns Holders that hold nothing until they run.
func New(v Values) (all Holders) {
	for _, ip := range v.Addresses {
		all = append(all, &apiAddress{
			Values: &v, ip: ip, record: cluster.Record[claim](cluster.Prefix + "vip/" + ip.String()),
			view: view{self: holder{v.Self.Node, v.Self.ID}},
		})
	}
	return all
}

// Run takes part until ctx ends, and then releases what this server holds.
func (all Holders) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, a := range all {
		running.Go(func() {
			if a.MayTake(ctx, a.ip) {
				a.run(ctx)
			}
		})
	}
	running.Wait()
}

// Serve adds the route with which the other servers watch this one.
func (all Holders) Serve(mux *serverapi.Mux) {
	askWell.Serve(mux, func(_ context.Context, ip netip.Addr) (bool, error) {
		return slices.ContainsFunc(all, func(a *apiAddress) bool {
			s := a.shown.Get()
			return a.ip == ip && s.well && time.Since(s.read) < stallGrace
		}), nil
	})
}

func (a *apiAddress) isWell(ctx context.Context, h holder) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	server, known := cluster.Observed{Roster: a.Known()}.Server(h.Node)
	if !known { // its Node was deleted, and it may well be running
		server.URL = "https://" + netip.AddrPortFrom(a.ip, a.Port).String()
	} else if server.ID != h.ID {
		return false
	}
	well, _ := askWell.Call(ctx, a.API, server.URL, a.ip)
	return well
}

// Describe says who holds each address, and why this server could not.
func (all Holders) Describe() (holders []api.VIP, problems []api.ServerProblem) {
	for _, a := range all {
		s := a.shown.Get()
		if time.Since(s.read) >= stallGrace {
			s = shown{}
		}
		holders = append(holders, api.VIP{Address: a.ip.String(), Node: s.holder})
		if s.fault != nil {
			problems = append(problems, api.ServerProblem{
				Node: a.Self.Node, Reason: api.ProblemVIPUnusable, Subject: a.ip.String(), Message: fmt.Sprintf("the API address cannot be used: %v", s.fault),
			})
		}
	}
	return holders, problems
}
