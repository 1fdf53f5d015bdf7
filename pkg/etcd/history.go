package etcd

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/revisions"
)

// Revision returns the last revision that the member has applied.
func (m *Member) Revision() int64 { return m.server.KV().Rev() }

// Watch delivers every change from a revision on, in whole revisions. The channel
// closes if they have been compacted away. It reads the member's store directly, in
// bounded memory, and however far behind it begins it does not hold up writes.
func (m *Member) Watch(from int64) (changes <-chan []*mvccpb.Event, stop func()) {
	return m.store().Watch(from)
}

func (m *Member) store() revisions.Store {
	return revisions.Store{KV: m.server.Watchable(), Backend: m.server.Backend, Stopping: m.Stopped()}
}

// CatchUp waits until the member has applied all that the cluster had committed when it was called.
func (m *Member) CatchUp(ctx context.Context) error { return m.server.LinearizableReadNotify(ctx) }

// Page returns up to limit keys from a key on, as this member has them at a revision. If it cannot read them, the error is ErrCorrupt.
func (m *Member) Page(ctx context.Context, from []byte, limit, revision int64) (page []*mvccpb.KeyValue, err error) {
	db := m.server.Backend()
	// etcd panics over a record that it cannot read, and over a database that has been closed.
	defer func() {
		if r := recover(); watched.Closed(m.Stopped()) || m.server.Backend() != db {
			page, err = nil, errors.New("the member's database was closed")
		} else if r != nil {
			err = fmt.Errorf("%w: %v", ErrCorrupt, r)
		}
	}()
	result, err := m.server.KV().Range(ctx, from, []byte{}, mvcc.RangeOptions{Limit: limit, Rev: revision})
	if err != nil {
		return nil, err
	}
	return result.KVs, nil
}
