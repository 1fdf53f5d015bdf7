package etcd

import (
	"bytes"
	"context"
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// eventPrefix is where the API server keeps the Events of both API groups.
const eventPrefix = "/registry/events/"

var errNoRoomForEvents = status.Error(codes.ResourceExhausted,
	"etcd's database is close to its quota, so Events are refused to leave room for other objects; run `quorate status`")

// Quota returns the size at which a member with that setting stops taking writes.
func Quota(setting int64) int64 {
	switch {
	case setting < 0: // switched off
		return 1 << 40
	case setting == 0:
		return storage.DefaultQuotaBytes
	}
	return setting
}

// Storage returns the size of the member's database.
func (m *Member) Storage() quorum.Storage {
	db := m.server.Backend()
	return quorum.Storage{Size: db.Size(), InUse: db.SizeInUse(), Quota: Quota(m.server.Cfg.QuotaBackendBytes)}
}

// Compacted returns the revision before which the member has no history.
func (m *Member) Compacted() int64 { return m.server.KV().FirstRev() }

// writesEvent reports whether a request would create or update an Event. Deleting one is always allowed.
func writesEvent(request any) bool {
	switch r := request.(type) {
	case *pb.PutRequest:
		return bytes.HasPrefix(r.GetKey(), []byte(eventPrefix))
	case *pb.TxnRequest:
		return slices.ContainsFunc(r.GetSuccess(), func(op *pb.RequestOp) bool { return writesEvent(op.GetRequestPut()) })
	}
	return false
}

// Defragment rewrites the database without its free pages. The member applies
// nothing meanwhile, so its clients are sent to the other voters, if there are any.
func (m *Member) Defragment(ctx context.Context) error {
	if len(m.Listed().Voters()) > 1 {
		m.gate.occupy(1)
		defer m.gate.occupy(-1)
		if err := m.Drain(ctx, 0); err != nil {
			return err
		}
	}
	if !m.present() {
		return errors.New("the member has stopped")
	}
	before, err := m.purged()
	if err != nil {
		return err
	}
	own := !m.folder.IsCopy()
	if err := m.server.Defragment(); err != nil {
		return err
	}
	m.defragmented.Set(before)
	if file := m.folder.Database(); own && m.server.Backend() == before.db {
		return m.folder.MarkOwn(file)
	}
	return nil
}
