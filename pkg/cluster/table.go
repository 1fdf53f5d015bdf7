package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/etcd/offline"
)

// A Table is the prefix of etcd keys that each hold a T as JSON. It ends in a slash, and a name follows.
type Table[T any] string

// Rows are a table's records, by name.
type Rows[T any] map[string]Stored[T]

// At returns the record with a name.
func (t Table[T]) At(name string) Record[T] { return Record[T](string(t) + name) }

// Has reports whether a key is in the table.
func (t Table[T]) Has(key string) bool { return strings.HasPrefix(key, string(t)) }

// List reads the table as a quorum has it.
func (t Table[T]) List(ctx context.Context, kv clientv3.KV) (Rows[T], error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := kv.Get(ctx, string(t), clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("etcd keys %s: %w", string(t), err)
	}
	return t.Decode(reply.Kvs)
}

// Cached reads the table from a watched copy. It is empty while that is not current.
func (t Table[T]) Cached(c mirror.Copy) (Rows[T], error) {
	rows := Rows[T]{}
	for _, kv := range c {
		if err := t.add(rows, kv); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

// Read reads the table from a database that no member has open.
func (t Table[T]) Read(db *offline.DB) (Rows[T], error) {
	rows := Rows[T]{}
	return rows, db.Each(func(kv *mvccpb.KeyValue) error { return t.add(rows, kv) })
}

// Decode picks the table out of a reply, such as that of a transaction which reads several at one revision.
func (t Table[T]) Decode(kvs []*mvccpb.KeyValue) (Rows[T], error) {
	rows := Rows[T]{}
	for _, kv := range kvs {
		if err := t.add(rows, kv); err != nil {
			return nil, err
		}
	}
	return rows, nil
}

func (t Table[T]) add(rows Rows[T], kv *mvccpb.KeyValue) error {
	name, belongs := strings.CutPrefix(string(kv.Key), string(t))
	if !belongs {
		return nil
	}
	row := Stored[T]{Revision: kv.ModRevision}
	err := json.Unmarshal(kv.Value, &row.Value)
	rows[name] = row
	return t.At(name).wrap(err)
}
