package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
)

// madeAt is when batchOf has a revision made: after the snapshot, and once with a clock that is ahead.
func madeAt(revision int64) time.Time {
	if revision == 700 {
		revision = 1000
	}
	return time.Date(2200, 1, 1, 0, 0, int(revision), 0, time.UTC)
}

// rare lists the revisions that write /things/shop/rare. Some begin a block, and some end one.
var rare = []int64{2, 129, 130, 601, 1100, 1502}

func batchOf(t testing.TB, first, last int64) *batch {
	b := &batch{}
	for revision := first; revision <= last; revision++ {
		value := make([]byte, 1024)
		_, _ = rand.NewChaCha8([32]byte{byte(revision), byte(revision >> 8)}).Read(value[:256])
		events := []*mvccpb.Event{{Kv: &mvccpb.KeyValue{Key: fmt.Append(nil, "/things/", revision/400, "/n", revision%50), Value: value, ModRevision: revision}}}
		if slices.Contains(rare, revision) {
			events = append(events, &mvccpb.Event{Type: mvccpb.Event_EventType(revision % 2), Kv: &mvccpb.KeyValue{Key: []byte("/things/shop/rare"), ModRevision: revision}})
		}
		require.NoError(t, b.add(Change{Point: Point{revision, madeAt(revision)}, Events: events}))
	}
	return b
}

// indexed is a store with a snapshot, and four deltas that overlap. The last is too small for an index.
type indexed struct {
	*rig
	keys Keys
}

// newIndexed writes the deltas that old picks as releases without an index did.
func newIndexed(t *testing.T, encrypted bool, old func(int) bool) indexed {
	var x indexed
	x.rig = newRig(t, func(b *config.Backup) {
		if encrypted {
			key, err := age.GenerateX25519Identity()
			require.NoError(t, err)
			b.Recipients, x.keys = []string{key.Recipient().String()}, Keys{key}
		}
	})
	x.snapshot(Base, 0)
	for i, span := range [][2]int64{{2, 600}, {550, 1200}, {1201, 1500}, {1501, 1503}} {
		b := batchOf(t, span[0], span[1])
		s, err := b.seal(x.Timeline.Cluster, x.recipients)
		require.NoError(t, err)
		if old != nil && old(i) {
			if s.payload = compressor().EncodeAll(b.records, nil); encrypted {
				var out bytes.Buffer
				require.NoError(t, encrypt(&out, bytes.NewReader(s.payload), x.recipients))
				s.payload = out.Bytes()
			}
			s.Length = int64(len(s.payload))
		}
		require.NoError(t, x.create(t.Context(), deltaName(x.Timeline, b.first, b.last), s.appendTo(nil)))
	}
	return x
}

// A listener notes each wanted event with the point before it, as a log does.
type listener struct {
	wanted, scope Scope
	at            Point
	heard         []string
	revisions     []int64
	calls         int
}

func (l *listener) Wants(key []byte) bool {
	return slices.ContainsFunc(l.wanted.Names, func(name string) bool { return strings.HasSuffix(string(key), "/"+name) }) ||
		slices.ContainsFunc(l.wanted.Folders, func(folder string) bool { return strings.HasPrefix(string(key), folder) })
}

func (l *listener) Scope() Scope { return l.scope }

func (l *listener) Snapshot(s Snapshot, _ Contents) error {
	l.at = s.Point
	return nil
}

func (l *listener) Change(c Change) error {
	for _, e := range c.Events {
		l.heard = append(l.heard, fmt.Sprint(l.at, c.Point, e.Type, string(e.Kv.Key), sha256.Sum256(e.Kv.Value)))
		l.revisions = append(l.revisions, c.Revision)
	}
	l.at, l.calls = c.Point, l.calls+1
	return nil
}

// inOrder is a store that, like S3, is read from the start.
type inOrder struct{ store.Store }

func (x indexed) scan(from store.Store, l *listener, until config.Target) (Scanned, error) {
	h, err := History{reader: Reader{Store: from, Keys: x.keys, Scratch: x.dir}}.Reread(x.t.Context())
	require.NoError(x.t, err)
	return h.Scan(x.t.Context(), config.Target{}, until, l)
}

var rareName = Scope{Names: []string{"rare"}}

func TestAnIndexChangesNoAnswer(t *testing.T) {
	for name, tc := range map[string]struct {
		encrypted, merged bool
		old               func(int) bool
	}{
		"plain":                {},
		"encrypted":            {encrypted: true},
		"merged":               {merged: true},
		"old":                  {old: func(int) bool { return true }},
		"merged with old ones": {encrypted: true, merged: true, old: func(i int) bool { return i == 1 }},
	} {
		t.Run(name, func(t *testing.T) {
			x := newIndexed(t, tc.encrypted, tc.old)
			if tc.merged {
				require.NoError(t, x.merge(t.Context(), x.chain().Deltas))
				require.Len(t, x.chain().Deltas, 1)
			}
			for _, from := range []store.Store{x.Store, inOrder{x.Store}} {
				l := &listener{wanted: rareName, scope: rareName}
				scanned, err := x.scan(from, l, config.Target{})
				require.NoError(t, err)
				require.Equal(t, Scanned{End: Point{1503, madeAt(1503)}}, scanned)
				require.Equal(t, rare, l.revisions)
				require.Equal(t, name == "old", l.calls == 1502, "it decoded %d revisions", l.calls)

				for _, scope := range []Scope{rareName, {Names: []string{"none"}}, {Names: []string{"rare"}, Folders: []string{"/things/2/"}}} {
					for _, until := range []config.Target{{}, {Revision: 129}, {Revision: 257}, {Revision: 300}, {Time: madeAt(385)}, {Time: madeAt(900)}} {
						whole, skimmed := &listener{wanted: scope}, &listener{wanted: scope, scope: scope}
						want, err := x.scan(from, whole, until)
						require.NoError(t, err)
						got, err := x.scan(from, skimmed, until)
						require.NoError(t, err)
						require.Equal(t, []any{want, whole.at, whole.heard}, []any{got, skimmed.at, skimmed.heard}, "%v until %v", scope, until)
					}
				}
			}
		})
	}
}

func TestDamageIsReportedOrLeavesTheAnswerWhole(t *testing.T) {
	for _, encrypted := range []bool{false, true} {
		x := newIndexed(t, encrypted, nil)
		name := x.chain().Deltas[1].Name
		sound, err := os.ReadFile(x.path(name))
		require.NoError(t, err)
		whole := 0
		// Every byte of the header and of the start of the index, and then a sample.
		for at := 0; at < len(sound); at += 1 + at/64*97 {
			harmed := bytes.Clone(sound)
			harmed[at] ^= 1
			for _, data := range [][]byte{harmed, sound[:at], sound[:len(sound)-1]} {
				require.NoError(t, os.WriteFile(x.path(name), data, 0o600))
				l := &listener{wanted: rareName, scope: rareName}
				scanned, err := x.scan(x.Store, l, config.Target{})
				require.NoError(t, err)
				require.Equal(t, slices.DeleteFunc(slices.Clone(rare), func(r int64) bool { return r > scanned.End.Revision }), l.revisions, at)
				if scanned.End.Revision == 1503 {
					require.Len(t, data, len(sound), "a file that is cut short is reported")
					whole++
				} else {
					require.Len(t, scanned.Skipped, 1, at)
					require.ErrorContains(t, scanned.Skipped[0], name+" is damaged")
				}
			}
		}
		require.True(t, encrypted || whole > 0, "some blocks are not read")
	}
}

func TestADamagedBlockThatIsNeededEndsTheScanBeforeIt(t *testing.T) {
	x := newIndexed(t, false, nil)
	path := x.path(x.chain().Deltas[1].Name)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	s, err := readSegment(bytes.NewReader(data))
	require.NoError(t, err)
	entries, offset := indexOf(s)
	for ; entries[0].Revision < 1100; entries = entries[1:] {
		offset += int64(entries[0].Size)
	}
	data[segmentHeaderSize+offset+100] ^= 1
	require.NoError(t, os.WriteFile(path, data, 0o600))
	l := &listener{wanted: rareName, scope: rareName}
	scanned, err := x.scan(x.Store, l, config.Target{})
	require.NoError(t, err)
	require.Equal(t, rare[:4], l.revisions)
	require.Equal(t, entries[0].Revision-blockRevisions, scanned.End.Revision)
	require.ErrorIs(t, scanned.Skipped[0], errChecksum)
}

func TestAnEncryptedIndexNeedsTheKey(t *testing.T) {
	term := binary.BigEndian.AppendUint32(nil, rareName.terms()[0])
	first := func(x indexed) []byte {
		data, err := os.ReadFile(x.path(x.chain().Deltas[0].Name))
		require.NoError(t, err)
		return data[:8<<10]
	}
	require.True(t, bytes.Contains(first(newIndexed(t, false, nil)), term))
	x := newIndexed(t, true, nil)
	require.False(t, bytes.Contains(first(x), term))
	require.True(t, bytes.HasPrefix(first(x)[segmentHeaderSize:], []byte("age-encryption.org/")))

	// A plain snapshot takes the scan as far as the deltas.
	x.recipients, x.keys = nil, nil
	require.NoError(t, x.Delete(t.Context(), x.chain().newest()))
	x.snapshot(Base, 0)
	_, err := x.scan(x.Store, &listener{wanted: rareName, scope: rareName}, config.Target{})
	require.ErrorIs(t, err, ErrNoKey)
	require.ErrorContains(t, err, ".delta")
}
