package pair

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// recheckTimeout is how long `quorate status` waits for the witness.
const recheckTimeout = 2 * time.Second

// Standing says whether this server's member could go on alone.
func (k *Keeper) Standing() quorum.Witnessed {
	m := k.Cluster.Local.Get()
	if m == nil || k.wanted.Get() == (pairing.Address{}) {
		return ""
	}
	return k.last.Get().standing(otherVoter(m).ID, k.wanted.Get(), time.Now())
}

// Recheck has both voters ask the witness, so that the probes which follow say what is true now.
func (k *Keeper) Recheck(ctx context.Context) {
	seen := k.Cluster.Seen.Get()
	if voters := seen.Members.Voters(); voters.Paired() || k.Standing() == quorum.Paired {
		var urls []string
		for _, m := range voters {
			if server, ok := seen.Server(m.Node()); ok {
				urls = append(urls, server.URL)
			}
		}
		ctx, cancel := context.WithTimeout(ctx, recheckTimeout+recheckTimeout/4)
		defer cancel()
		_ = maps.Collect(recheck.CallAll(ctx, k.Cluster.API, urls, serverapi.None{})) // a server that does not answer fails its probe too
	}
}

func (k *Keeper) confirm(ctx context.Context) {
	v, last := k.voter.Get(), k.last.Get()
	if v == nil || last.Pairing == "" {
		return
	}
	limited, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	if err := v.Confirm(limited); err != nil && ctx.Err() == nil {
		k.last.Set(outcome{Other: last.Other, Err: err, Since: time.Now()})
		k.wake.Fire()
	}
}

func (k *Keeper) own() []api.ServerProblem {
	return k.last.Get().problems(k.Node, k.wanted.Get(), time.Now())
}

// Describe adds the witness, and why this server could not or cannot go on alone.
func (k *Keeper) Describe(d *serverapi.Description) {
	wanted := k.wanted.Get()
	d.Witness, d.Problems = api.WitnessSpec{Name: wanted.Name, S3: wanted.S3}, slices.Concat(d.Problems, k.own(), k.alone())
}

// Refusals says why the member takes no write, if the other voter is lost.
func (k *Keeper) Refusals() []api.ServerProblem {
	if !k.last.Get().Lost {
		return nil
	}
	return k.own()
}

// alone names the servers that the only voter has gone on without, and that are expected back.
func (k *Keeper) alone() (problems []api.ServerProblem) {
	m, records := k.Cluster.Local.Get(), k.Cluster.Records.Get()
	ledger, _ := cluster.LedgerRecord.Cached(records)
	if !m.Leads() || len(m.Listed()) > 1 || ledger.Size == 1 {
		return nil
	}
	rows, _ := cluster.Outvoted.Cached(records) // the loop that drops them reports one that cannot be read
	for _, node := range slices.Sorted(maps.Keys(rows)) {
		if _, ordered := ledger.Removals[node]; !ordered && !ledger.IsRetired(node) {
			problems = append(problems, api.ServerProblem{
				Node: k.Node, Reason: api.ProblemAlone, Subject: node, Message: fmt.Sprintf("etcd has gone on without %s, and holds the only copy of the latest writes", node),
			})
		}
	}
	return problems
}
