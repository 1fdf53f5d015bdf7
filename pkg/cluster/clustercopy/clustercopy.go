// Package clustercopy keeps a copy of a cluster from acting on anything that its source uses.
//
// Isolate takes the source's Pods and attachments out of the copy's database, and leaves a record in it. For as
// long as that record says so, the copy's workloads are held: its API servers create no Pod, and call no webhook
// and no aggregated API. The record is in etcd, so it holds for every server, and through restarts and restores.
package clustercopy

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/health"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/kube"
)

// Command lets a copy's workloads run.
const Command = "quorate copy start-workloads"

// HoldFlag is a flag that the API server in this binary has beyond upstream's. It is set while the workloads are held.
const HoldFlag = "hold-workloads"

// Record is in every copy's database.
var Record = cluster.Record[State](cluster.Prefix + "copy")

// Start ends the hold. It reports false if there was none.
var Start = serverapi.Route[serverapi.None, bool]{Path: "/v1/copy/start-workloads", Access: model.Servers}

// State is what a copy knows of being one.
type State struct {
	// Held is set until the operator lets the workloads run.
	Held bool `json:"held,omitempty"`
	// SourceAddresses are those of the source's API. No server of the copy ever takes one.
	SourceAddresses []netip.Addr `json:"sourceAddresses,omitempty"`
	// Encrypted lists the objects that are still to be retained, as only an API server can read them.
	Encrypted []Object `json:"encrypted,omitempty"`
}

// An Object is one without a namespace.
type Object struct {
	Resource string `json:"resource"`
	Name     string `json:"name"`
}

// A Hold is one server's view of the record.
type Hold struct {
	// IsCopy is false in a cluster that has no record to wait for.
	IsCopy  bool
	Records *watched.Value[mirror.Copy]
}

// state reports false while a copy has yet to read its record. A damaged record holds the workloads.
func (h Hold) state() (s State, known bool, changed <-chan struct{}) {
	if !h.IsCopy {
		return s, true, nil
	}
	records, changed := h.Records.Watch()
	s, readable := Record.Cached(records)
	s.Held = s.Held || (!readable && records[string(Record)] != nil)
	return s, records != nil, changed
}

// await returns the state once it is known, or false if ctx ends first.
func (h Hold) await(ctx context.Context, ok func(State) bool) (State, bool) {
	for {
		s, known, changed := h.state()
		if known && ok(s) {
			return s, true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return s, false
		}
	}
}

// Follow runs part once it is known whether the workloads are held, and again when the hold ends.
func (h Hold) Follow(ctx context.Context, part func(ctx context.Context, held bool)) {
	s, known := h.await(ctx, func(State) bool { return true })
	if known && s.Held {
		holding, end := context.WithCancel(ctx)
		go func() {
			defer end()
			h.await(holding, isStarted)
		}()
		part(holding, true)
		<-holding.Done()
	}
	if ctx.Err() == nil {
		part(ctx, false)
	}
}

func isStarted(s State) bool { return !s.Held }

// After returns a part that does not run while the workloads are held.
func (h Hold) After(part func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		if _, started := h.await(ctx, isStarted); started {
			part(ctx)
		}
	}
}

// MayTake reports whether an API address is none of the source's. In a copy it waits until that is known.
func (h Hold) MayTake(ctx context.Context, address netip.Addr) bool {
	s, known := h.await(ctx, func(State) bool { return true })
	return known && !slices.Contains(s.SourceAddresses, address)
}

// Notes says what the copy holds back. addresses are the server's --api-vip.
func (h Hold) Notes(addresses []netip.Addr) (notes []health.Problem) {
	s, _, _ := h.state()
	if s.Held {
		notes = append(notes, health.Problem{
			What: "This cluster is a copy, and its workloads are held: it runs no Pod, and calls no webhook or aggregated API.",
			Next: "change or delete what must not reach the source's disks, databases and accounts, and then run `" + Command + "`",
		})
	}
	for _, address := range addresses {
		if slices.Contains(s.SourceAddresses, address) {
			notes = append(notes, health.Problem{
				What: fmt.Sprintf("%s is the API address of this copy's source, so no server here takes it.", address),
				Next: "remove --api-vip, or give the copy an address of its own",
			})
		}
	}
	return notes
}

// Serve adds the route that ends the hold.
func (h Hold) Serve(mux *serverapi.Mux, kv clientv3.KV, clients *kube.Clients) {
	Start.Serve(mux, func(ctx context.Context, _ serverapi.None) (bool, error) {
		if !h.IsCopy {
			return false, serverapi.Errorf(http.StatusConflict, "this cluster is no copy, so nothing holds its workloads")
		}
		stored, err := Record.Get(ctx, kv)
		if err != nil || !stored.Value.Held {
			return false, err
		}
		if err := retainThrough(ctx, clients.Dynamic, stored.Value.Encrypted); err != nil {
			return false, fmt.Errorf("the workloads stay held: %w; run this again once the Kubernetes API is up", err)
		}
		return true, Record.Swap(ctx, kv, stored.Revision, State{SourceAddresses: stored.Value.SourceAddresses})
	})
}
