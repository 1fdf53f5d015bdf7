package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/types"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/offline"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Prefix is that of all of quorate's own keys. A change to their format that
// older servers would misread takes a new key.
const Prefix = "/quorate/"

// AgentsPrefix holds the digest of each agent's password, by Node name.
const AgentsPrefix = Prefix + "node-passwords/"

// AgentReportsPrefix holds what each agent has last said of its release and its CAs, by Node name.
const AgentReportsPrefix = Prefix + "agents/"

// RolloutKey holds how far an upgrade of the servers has come.
const RolloutKey = Prefix + "rollout"

// Servers holds each server's entry, by Node name.
var Servers = Table[model.Server](Prefix + "servers/")

// Outvoted holds, by Node name, the member that the other of two voters has gone on without, until that Node has another.
var Outvoted = Table[quorum.ID](Prefix + "outvoted/")

// quorate's records.
var (
	// LedgerRecord holds the step in flight and the removals.
	LedgerRecord = Record[quorum.Ledger](Prefix + "membership")
	// BootstrapRecord holds the cluster's secrets.
	BootstrapRecord = Record[Bootstrap](Prefix + "bootstrap")
	// EpochRecord holds the epoch.
	EpochRecord = Record[uint64](Prefix + "epoch")
	// SpecRecord holds EtcdCluster's spec.
	SpecRecord = Record[SavedSpec](Prefix + "spec")
	// PulseRecord is written only for the sake of an entry: to keep those flowing to a learner, and before two voters pair.
	PulseRecord = Record[quorum.ID](Prefix + "pulse")
)

// SavedSpec is a copy of the spec that outlives the object and its CRD.
type SavedSpec struct {
	// UID is that of the object that it was copied from.
	UID  types.UID `json:"uid"`
	Spec api.Spec  `json:"spec"`
}

// Bootstrap is the cluster's secrets, sealed.
type Bootstrap struct {
	// Secrets holds them all under the server token, so that a snapshot and that token make a whole cluster.
	Secrets []byte `json:"secrets"`
	// Tokens holds the tokens under the newest of pki's seal keys, for servers that have missed a rotation.
	Tokens []byte `json:"tokens"`
	// Generation is that of the tokens.
	Generation string `json:"generation"`
	// Serial and Envelope are those of the keys, once these have been rotated.
	Serial   int64  `json:"serial,omitempty"`
	Envelope []byte `json:"envelope,omitempty"`
}

// ErrConflict means that a record changed since it was read.
var ErrConflict = run.ErrConflict

// A Record is an etcd key that holds a T as JSON.
type Record[T any] string

// Stored is a record's value, with the revision that wrote it, or zero if there is none.
type Stored[T any] struct {
	Value    T
	Revision int64
}

// Get reads the record as a quorum has it.
func (r Record[T]) Get(ctx context.Context, kv clientv3.KV) (Stored[T], error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	var s Stored[T]
	resp, err := kv.Get(ctx, string(r))
	if err == nil && len(resp.Kvs) > 0 {
		s.Revision = resp.Kvs[0].ModRevision
		err = json.Unmarshal(resp.Kvs[0].Value, &s.Value)
	}
	return s, r.wrap(err)
}

// Cached reads the record from a watched copy. It reports false if that is not current, or the record is absent or unreadable.
func (r Record[T]) Cached(c mirror.Copy) (value T, ok bool) {
	kv := c[string(r)]
	ok = kv != nil && json.Unmarshal(kv.Value, &value) == nil
	return value, ok
}

// Update has change edit the record, and writes it if it then differs. After a conflict it begins again with
// what the other server wrote. Where that calls for a fresh look at more than the record, use Swap.
func (r Record[T]) Update(ctx context.Context, kv clientv3.KV, change func(*T) error) error {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	for {
		stored, err := r.Get(ctx, kv)
		if err != nil {
			return err
		}
		before, _ := json.Marshal(stored.Value) // Swap reports a value that has no JSON
		if err := change(&stored.Value); err != nil {
			return err
		}
		if after, err := json.Marshal(stored.Value); err == nil && bytes.Equal(before, after) {
			return nil
		}
		if err := r.Swap(ctx, kv, stored.Revision, stored.Value); !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// Swap writes the record if it is still at revision.
func (r Record[T]) Swap(ctx context.Context, kv clientv3.KV, revision int64, value T) error {
	return r.put(ctx, kv, value, r.isAt(revision))
}

func (r Record[T]) isAt(revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(string(r)), "=", revision)
}

// Put writes the record whatever it holds.
func (r Record[T]) Put(ctx context.Context, kv clientv3.KV, value T) error {
	return r.put(ctx, kv, value)
}

func (r Record[T]) put(ctx context.Context, kv clientv3.KV, value T, conditions ...clientv3.Cmp) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return r.commit(ctx, kv, clientv3.OpPut(string(r), string(data)), conditions...)
}

func (r Record[T]) commit(ctx context.Context, kv clientv3.KV, op clientv3.Op, conditions ...clientv3.Cmp) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	resp, err := kv.Txn(ctx).If(conditions...).Then(op).Commit()
	if err == nil && !resp.Succeeded {
		err = ErrConflict
	}
	return r.wrap(err)
}

// Delete removes the record.
func (r Record[T]) Delete(ctx context.Context, kv clientv3.KV) error {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_, err := kv.Delete(ctx, string(r))
	return r.wrap(err)
}

// DeleteAt removes the record if it is still at revision.
func (r Record[T]) DeleteAt(ctx context.Context, kv clientv3.KV, revision int64) error {
	return r.commit(ctx, kv, clientv3.OpDelete(string(r)), r.isAt(revision))
}

// Read reads the record from a database that no member has open. One that is absent reads as the zero value.
func (r Record[T]) Read(db *offline.DB) (value T, err error) {
	data, err := db.Get(string(r))
	if err == nil && data != nil {
		err = json.Unmarshal(data, &value)
	}
	return value, r.wrap(err)
}

// Create adds the record to a database that no member has open.
func (r Record[T]) Create(db *offline.DB, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return db.Add(string(r), data, 0)
}

func (r Record[T]) wrap(err error) error {
	if err != nil {
		return fmt.Errorf("etcd key %s: %w", string(r), err)
	}
	return nil
}
