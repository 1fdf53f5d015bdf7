package backup

import (
	"bytes"
	"encoding/binary"
	"io"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
)

func indexOf(s segment) ([]indexEntry, int64) {
	return readIndex(s.segmentHeader, io.NewSectionReader(bytes.NewReader(s.payload), 0, int64(len(s.payload))))
}

func sealed(t testing.TB, b *batch) segment {
	s, err := b.seal(testTimeline.Cluster, nil)
	require.NoError(t, err)
	return s
}

// Releases that know of no index hand the payload to zstd.
func TestAnIndexedPayloadIsPlainZstd(t *testing.T) {
	b := batchOf(t, 2, 600)
	s := sealed(t, b)
	entries, _ := indexOf(s)
	require.Len(t, entries, 5)
	require.EqualValues(t, 1, s.Version)
	decoder, err := zstd.NewReader(bytes.NewReader(s.payload))
	require.NoError(t, err)
	defer decoder.Close()
	records, err := io.ReadAll(decoder)
	require.NoError(t, err)
	require.Equal(t, b.records, records)
}

func TestASmallSegmentHasNoIndex(t *testing.T) {
	b := batchOf(t, 2, 5)
	require.Equal(t, compressor().EncodeAll(b.records, nil), sealed(t, b).payload)
}

func TestAnIndexHasEachNameAndFolder(t *testing.T) {
	e := block{terms: appendTerms(appendTerms(nil, []byte("/registry/pods/shop/web")), []byte("bare"))}.entry(nil)
	for _, text := range []string{"/", "/registry/", "/registry/pods/", "/registry/pods/shop/", "web", "bare"} {
		require.True(t, e.needed(Scope{Names: []string{text}}.terms(), config.Target{}), text)
	}
	require.False(t, e.needed(Scope{Names: []string{"shop", "we"}, Folders: []string{"/registry/secrets/", "pods/"}}.terms(), config.Target{}))
}

func TestABlockThatMayPassTheTargetIsNeeded(t *testing.T) {
	e := indexEntry{blockHeader: blockHeader{Revision: 10, Time: 1000, Latest: 3000}}
	for target, want := range map[config.Target]bool{
		{Revision: 9}: true, {Revision: 10}: false, {Time: time.UnixMilli(2000)}: true, {Time: time.UnixMilli(3000)}: false,
	} {
		require.Equal(t, want, e.needed(nil, target), target)
	}
}

func TestAnIndexInDoubtIsNotUsed(t *testing.T) {
	s := sealed(t, batchOf(t, 2, 300))
	entries, start := indexOf(s)
	requireUnused := func(s segment, why any) {
		found, _ := indexOf(s)
		require.Empty(t, found, why)
	}
	for i := range start {
		s.payload[i] ^= 1
		requireUnused(s, i)
		s.payload[i] ^= 1
	}
	with := func(index []byte) segment { return segment{s.segmentHeader, append(index, s.payload[start:]...)} }
	requireUnused(with(encodeIndex(s.segmentHeader, entries[1:])), "it lacks a block")
	requireUnused(segment{s.segmentHeader, s.payload[:len(s.payload)-1]}, "the payload is shorter")
	other := s
	other.First++
	requireUnused(other, "it is another segment's")

	later := encodeIndex(s.segmentHeader, entries)
	later[frameHeader]++
	sum := len(later) - 32
	requireUnused(with(append(later[:sum], indexSum(s.segmentHeader, later[frameHeader:sum])...)), "it is of a later version")
}

func FuzzIndex(f *testing.F) {
	s := sealed(f, batchOf(f, 2, 40))
	_, start := indexOf(s)
	f.Add(s.payload[frameHeader : start-32])
	f.Fuzz(func(t *testing.T, index []byte) {
		// Framed here, so that it gets past the checksum.
		frame := binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(nil, indexMagic), uint32(len(index)+32))
		entries, _ := indexOf(segment{s.segmentHeader, bytes.Join([][]byte{frame, index, indexSum(s.segmentHeader, index), s.payload[start:]}, nil)})
		for _, e := range entries {
			e.has(0)
			require.LessOrEqual(t, e.Revision, s.Last)
		}
	})
}
