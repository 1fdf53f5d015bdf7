// Package turn keeps the two records in etcd that say whose turn it is to restart.
// Package restart decides who may take one.
package turn

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/rollout/restart"
)

const writeTimeout = 3 * time.Second

// The records. They are two because a leader of the last release reads both.
var (
	UpgradeRecord  = cluster.Record[restart.Upgrade](cluster.RolloutKey)
	RotationRecord = cluster.Record[restart.Rotation](cluster.Prefix + "rotation")
)

// Read returns both records as a quorum has them. If one changes meanwhile, a write that rests on them fails.
func Read(ctx context.Context, kv clientv3.KV) (restart.Records, error) {
	upgrade, err := UpgradeRecord.Get(ctx, kv)
	if err != nil {
		return restart.Records{}, err
	}
	rotation, err := RotationRecord.Get(ctx, kv)
	return restart.Records{Upgrade: upgrade.Value, UpgradeRevision: upgrade.Revision, Rotation: rotation.Value, RotationRevision: rotation.Revision}, err
}

// Write writes one of the records if both are still as they were read. Otherwise it returns cluster.ErrConflict.
func Write[T restart.Upgrade | restart.Rotation](ctx context.Context, kv clientv3.KV, read restart.Records, record cluster.Record[T], value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	reply, err := kv.Txn(ctx).If(
		clientv3.Compare(clientv3.ModRevision(string(UpgradeRecord)), "=", read.UpgradeRevision),
		clientv3.Compare(clientv3.ModRevision(string(RotationRecord)), "=", read.RotationRevision),
	).Then(clientv3.OpPut(string(record), string(data))).Commit()
	if err == nil && !reply.Succeeded {
		err = cluster.ErrConflict
	}
	if err != nil {
		return fmt.Errorf("etcd key %s: %w", string(record), err)
	}
	return nil
}
