package witness

import (
	"context"
	"encoding/json"
	"fmt"

	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// An Object is a small file in a bucket that is replaced only if it is unchanged.
type Object interface {
	// Read returns no data and no tag if there is none.
	Read(ctx context.Context) (data []byte, tag string, err error)
	Swap(ctx context.Context, tag string, data []byte) error
}

// ObjectName is that of a cluster's record, in the folder of its backups.
func ObjectName(cluster quorum.ID) string { return "witness/" + cluster.String() + ".json" }

// inBucket relies on no record being written twice, as S3's tags are digests of the contents.
type inBucket struct {
	open func(context.Context) (Object, error)
}

func (b inBucket) Read(ctx context.Context) (record pairing.Record, tag string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	object, err := b.open(ctx)
	if err != nil {
		return record, "", err
	}
	data, tag, err := object.Read(ctx)
	if err == nil && json.Unmarshal(data, &record) != nil { // it grants nothing, and the next pairing replaces it
		record = pairing.Record{}
	}
	return record, tag, err
}

func (b inBucket) Swap(ctx context.Context, tag string, next pairing.Record) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	object, err := b.open(ctx)
	if err != nil {
		return err
	}
	data, err := json.Marshal(next)
	if err != nil {
		return fmt.Errorf("encode the witness's record: %w", err)
	}
	return object.Swap(ctx, tag, data)
}
