package pair

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/failpoint"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/witness"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/etcd/standin"
)

// callTimeout leaves the other server the time to ask the witness.
const callTimeout = 10 * time.Second

var (
	offer   = serverapi.Route[serverapi.None, pairing.Offer]{Path: "/v1/pairing/offer", Access: model.Servers}
	propose = serverapi.Route[pairing.Proposal, pairing.Offer]{Path: "/v1/pairing/propose", Access: model.Servers}
	// recheck has a voter ask the witness now.
	recheck = serverapi.Route[serverapi.None, serverapi.None]{Path: "/v1/pairing/check", Access: model.Servers}
)

var errNoMember = errors.New("it runs no member")

// Serve adds the routes that the other servers call.
func (k *Keeper) Serve(mux *serverapi.Mux) {
	offer.Serve(mux, func(context.Context, serverapi.None) (pairing.Offer, error) {
		if v := k.voter.Get(); v != nil {
			return v.Offer(), nil
		}
		return pairing.Offer{}, errNoMember
	})
	propose.Serve(mux, func(ctx context.Context, p pairing.Proposal) (pairing.Offer, error) {
		defer k.wake.Fire()
		// Such a member is trying to go on alone, and would claim the pairing at once.
		if m := k.Cluster.Local.Get(); p.Pairing.ID != "" && (m == nil || !m.IsReady() || k.lost.Get()) {
			return pairing.Offer{}, errors.New("its member has yet to reach the other")
		}
		if v := k.voter.Get(); v != nil {
			return v.Propose(ctx, p)
		}
		return pairing.Offer{}, errNoMember
	})
	recheck.Serve(mux, func(ctx context.Context, _ serverapi.None) (serverapi.None, error) {
		k.confirm(ctx)
		return serverapi.None{}, nil
	})
}

// world is the pairing.World of one run of a member.
type world struct {
	*Keeper
	member   *etcd.Member
	survivor *etcd.Survivor
}

func (w world) Pair() standin.Pair                        { return w.member.Pair() }
func (w world) Log() (standin.Log, error)                 { return w.survivor.Log() }
func (w world) Witness(a pairing.Address) pairing.Witness { return w.Witnesses.At(a) }
func (w world) NewID() string                             { return datadir.RandomHex(16) }

func (w world) Save(s pairing.Saved) error {
	if w.Cluster.Local.Get() != w.member { // the folder may be another member's by now
		return errNoMember
	}
	return witness.Save(w.Folder, s)
}

func (w world) Commit(ctx context.Context) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	value, _ := json.Marshal(w.member.ID()) // an ID always has JSON
	reply, err := w.Cluster.Etcd.Do(ctx, clientv3.OpPut(string(cluster.PulseRecord), string(value)))
	if err != nil {
		return 0, fmt.Errorf("etcd takes no write: %w", err)
	}
	return reply.Put().Header.Revision, nil
}

func (w world) Await(ctx context.Context, revision int64) error {
	return wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, callTimeout, true, func(context.Context) (bool, error) {
		return w.member.Revision() >= revision, nil
	})
}

func (w world) StandIn(ctx context.Context, p standin.Pair) error {
	failpoint.Reach("witness-won")
	other, _ := w.member.Listed().ByID(p.Other(w.member.ID()))
	w.Won(other.Node())
	value, _ := json.Marshal(other.ID) // an ID always has JSON
	return w.survivor.StandIn(ctx, p, string(cluster.Outvoted.At(other.Node())), value)
}

func (w world) Offer(ctx context.Context, other quorum.ID) (pairing.Offer, error) {
	return ask(ctx, w, other, offer, serverapi.None{})
}

func (w world) Propose(ctx context.Context, other quorum.ID, p pairing.Proposal) (pairing.Offer, error) {
	return ask(ctx, w, other, propose, p)
}

func ask[In any](ctx context.Context, w world, other quorum.ID, route serverapi.Route[In, pairing.Offer], in In) (pairing.Offer, error) {
	server, known := w.Cluster.Seen.Get().ServerOf(other)
	if !known {
		return pairing.Offer{}, pairing.ErrPairing
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := route.Call(ctx, w.Cluster.API, server.URL, in)
	if serverapi.HasStatus(err, http.StatusNotFound) {
		err = fmt.Errorf("server %s runs a release that knows no witness", server.Node)
	}
	return reply, err
}
