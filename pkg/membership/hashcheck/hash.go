package hashcheck

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// pageKeys bounds the memory that a hash takes. A value may have 1.5 MiB.
const pageKeys = 32

type contents interface {
	Page(ctx context.Context, from []byte, limit, revision int64) ([]*mvccpb.KeyValue, error)
}

// hashAt hashes every key that a client would read at a revision, with at most half of a core unless it is in a hurry.
// etcd's own HashKV would hold up the member's writes for as long as it reads.
func hashAt(ctx context.Context, c contents, revision int64, hurry bool) (quorum.Hash, error) {
	sum := sha256.New()
	for from, working := []byte{0}, time.Now(); ; {
		page, err := c.Page(ctx, from, pageKeys, revision)
		if errors.Is(err, etcd.ErrCorrupt) || errors.Is(err, mvcc.ErrFutureRev) {
			return "", nil
		} else if err != nil {
			return "", err
		} else if len(page) == 0 {
			return quorum.Hash(hex.EncodeToString(sum.Sum(nil))), nil
		}
		for _, kv := range page {
			_, _ = fmt.Fprintf(sum, "%q %d %d %d %d %d\n", kv.Key, kv.CreateRevision, kv.ModRevision, kv.Version, kv.Lease, len(kv.Value))
			_, _ = sum.Write(kv.Value)
		}
		last := string(page[len(page)-1].Key)
		if last < string(from) { // the stored key is not the one that the index has, and this would never end
			return "", nil
		}
		from = []byte(last + "\x00")
		if worked := time.Since(working); !hurry && worked > 5*time.Millisecond {
			watched.Pause(ctx, worked, nil)
			working = time.Now()
		}
	}
}
