package etcd

import (
	"bytes"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/backend"
)

// The log makes a write durable. The database only has to follow, and each of its commits rewrites some 30 KiB.
const (
	// commitInterval is etcd's own, and idleCommitInterval takes its place while only Leases are renewed.
	commitInterval, idleCommitInterval = 100 * time.Millisecond, 2 * time.Minute
	// commitBytes bounds how much of the log the database's size does not show yet.
	commitBytes = 128 << 10
	// freeingCommits is how many commits after a compaction it takes until its pages count as free.
	freeingCommits = 2
)

// failedCommit is what etcd panics with when its disk is full or broken. It still holds its locks then,
// so the process has to end, as it does when one of etcd's own commits fails.
const failedCommit = "failed to commit tx"

// canWait reports whether a request is a transaction that only reads, or only writes Leases.
func canWait(request any) bool {
	txn, ok := request.(*pb.TxnRequest)
	return ok && !slices.ContainsFunc(slices.Concat(txn.Success, txn.Failure), func(op *pb.RequestOp) bool {
		return op.GetRequestRange() == nil && !bytes.HasPrefix(op.GetRequestPut().GetKey(), []byte("/registry/leases/")) &&
			(op.GetRequestTxn() == nil || !canWait(op.GetRequestTxn()))
	})
}

// commitWhenDue commits the database as soon as etcd would, unless little but Leases has been written. It does so after any
// other write through this member, as only the database can show that the end of a lone member's log has been lost.
func (m *Member) commitWhenDue() {
	if m.server.Cfg.BackendBatchInterval != idleCommitInterval { // the operator has chosen
		return
	}
	var applied, logged uint64
	var compacted int64
	for tick, owed := 0, 0; m.pause(commitInterval); tick++ {
		due := m.gate.wrote.Swap(false)
		if now := m.server.AppliedIndex(); now != applied {
			applied, due = now, due || Logged() >= logged+commitBytes
		}
		if tick%10 == 0 {
			// A small database is never defragmented, so its free pages do not matter.
			if p, err := m.purged(); err == nil && p.revision != compacted {
				if compacted = p.revision; m.Storage().Size >= m.Storage().Quota/64 {
					owed = freeingCommits
				}
			}
		}
		if due || owed > 0 {
			logged, owed = Logged(), max(0, owed-1)
			_ = m.withDatabase(backend.Backend.ForceCommit) // fails only for a database that has been closed
		}
	}
}
