package etcd

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/standin"
)

// The survivor is the member that was started last, as etcd shows only that one's raft.
func TestASurvivorGoesOnWithoutARestart(t *testing.T) {
	for _, leads := range []bool{false, true} {
		t.Run(fmt.Sprint("leads=", leads), func(t *testing.T) {
			r := newRig(t)
			lost, survivor := r.pair()
			if leads {
				require.NoError(t, lost.MoveLeader(t.Context(), survivor.ID()))
			}
			kv := pb.NewKVClient(r.conn(survivor))
			put := func(ctx context.Context, key string) (*pb.PutResponse, error) {
				return kv.Put(ctx, &pb.PutRequest{Key: []byte(key)})
			}
			before, err := put(t.Context(), "before")
			require.NoError(t, err)
			changes, stop := survivor.Watch(before.Header.Revision + 1)
			defer stop()

			lost.server.PauseSending()
			waiting := make(chan error, 1)
			go func() { _, err := put(t.Context(), "during"); waiting <- err }()
			require.NoError(t, survivor.Survivor().StandIn(t.Context(), survivor.Pair(), "outvoted", nil))
			require.NoError(t, <-waiting, "a write that waited is made")
			require.Len(t, survivor.Listed(), 1)

			var keys []string
			for len(keys) < 2 {
				for _, e := range <-changes {
					if key := string(e.Kv.Key); !strings.HasPrefix(key, "/quorate-writes/") {
						keys = append(keys, key)
					}
				}
			}
			require.ElementsMatch(t, []string{"during", "outvoted"}, keys, "a watch goes on")
			r.until("the other member learns of its removal", func() bool {
				lost.server.ResumeSending()
				return watched.Closed(lost.Stopped())
			})
			require.False(t, lost.folder.IsMarkedCorrupt())
		})
	}
}

func TestASurvivorRefusesAPairThatHasEnded(t *testing.T) {
	r := newRig(t)
	lost, survivor := r.pair()
	earlier := survivor.Pair()
	earlier.Removed--
	lost.server.PauseSending()
	require.ErrorIs(t, survivor.Survivor().StandIn(t.Context(), earlier, "outvoted", nil), standin.ErrVotersChange)
	require.True(t, watched.Closed(survivor.Stopped()))
	require.Len(t, survivor.Listed(), 2)
}

func TestMutingAPeerIsRepeatable(t *testing.T) {
	r := newRig(t)
	founder, joined := r.pair()
	remotes := unexported(reflect.ValueOf(joined.transport()).Elem(), "remotes")
	require.Equal(t, 1, remotes.Len())
	for range 2 {
		joined.mute(founder.ID())
	}
	require.Zero(t, remotes.Len())
	r.until("the leader has lost its quorum", func() bool { return !founder.Leads() })
	for range 2 {
		joined.unmute(founder.ID())
	}
	r.until("there is a leader again", func() bool { return joined.Leader() != 0 })
	r.until("the founder knows it too", func() bool { return founder.Leader() != 0 })
	joined.mute(founder.ID())
	joined.Isolate()
	joined.unmute(founder.ID())
	r.until("an isolated member stays so", func() bool { return founder.Leader() == 0 })
}

func TestTheLogIsFollowedAcrossItsFiles(t *testing.T) {
	dir := t.TempDir()
	folder := Folder{Dir: datadir.Dir(dir)}
	defer func(size int64) { wal.SegmentSizeBytes = size }(wal.SegmentSizeBytes)
	wal.SegmentSizeBytes = 4 << 10
	log, err := wal.Create(zap.NewNop(), folder.file(memberDir, "wal"), nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, log.Close()) }()
	var reader logReader
	write := func(term, index uint64, kind raftpb.EntryType, applied uint64) standin.Log {
		e := &raftpb.Entry{Term: &term, Index: &index, Type: &kind}
		if kind == raftpb.EntryNormal {
			e.Data = make([]byte, 1000)
		}
		require.NoError(t, log.Save(&raftpb.HardState{Term: &term}, []*raftpb.Entry{e}))
		require.NoError(t, reader.read(folder.logFiles(), applied))
		got, err := reader.tail.Log(applied, standin.Pair{})
		require.NoError(t, err)
		require.Equal(t, [2]uint64{term, index}, [2]uint64{got.Term, got.Index})
		return got
	}
	write(1, 1, raftpb.EntryConfChange, 0)
	for index := uint64(2); index < 30; index++ {
		require.Len(t, write(1, index, raftpb.EntryNormal, 0).Changes, 1)
	}
	require.Greater(t, len(folder.logFiles()), 3)
	require.Len(t, write(1, 30, raftpb.EntryConfChange, 29).Changes, 1, "the first has been applied")
	require.Empty(t, write(2, 30, raftpb.EntryNormal, 29).Changes, "the second has been overwritten")
	reader = logReader{}
	require.Len(t, write(2, 31, raftpb.EntryConfChange, 30).Changes, 1)
}
