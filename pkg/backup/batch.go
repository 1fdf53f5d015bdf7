package backup

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"sync"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A batch collects changes for one segment.
type batch struct {
	first   int64
	last    Point
	records []byte
	blocks  []block
}

// A block is a run of a batch's records that is compressed by itself.
type block struct {
	blockHeader
	start, end, revisions int
	terms                 []term
}

// open returns the block that takes the next record.
func (b *batch) open() *block {
	if n := len(b.blocks); n == 0 || (len(b.records)-b.blocks[n-1].start >= blockBytes && b.blocks[n-1].revisions >= blockRevisions) {
		b.blocks = append(b.blocks, block{start: len(b.records)})
	}
	return &b.blocks[len(b.blocks)-1]
}

func (b *batch) add(c Change) error {
	if len(b.records) == 0 {
		b.first = c.Revision
	}
	b.last = c.Point
	into := b.open()
	b.records = binary.AppendUvarint(b.records, uint64(c.Revision))
	b.records = binary.AppendUvarint(b.records, uint64(c.Time.UnixMilli()))
	var late byte
	if c.Late {
		late = 1
	}
	b.records = append(b.records, late)
	b.records = binary.AppendUvarint(b.records, uint64(len(c.Events)))
	for _, e := range c.Events {
		e = &mvccpb.Event{Type: e.Type, Kv: e.Kv} // other watchers share the original, and may add the old value
		var err error
		b.records = binary.AppendUvarint(b.records, uint64(proto.Size(e)))
		if b.records, err = (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend(b.records, e); err != nil {
			return err
		}
		into.terms = appendTerms(into.terms, e.Kv.GetKey())
	}
	into.Revision, into.Time, into.Latest = c.Revision, c.Time.UnixMilli(), max(into.Latest, c.Time.UnixMilli())
	into.end, into.revisions = len(b.records), into.revisions+1
	return nil
}

// entry describes the block, given its frame.
func (b block) entry(frame []byte) indexEntry {
	e, terms := indexEntry{blockHeader: b.blockHeader}, slices.Compact(slices.Sorted(slices.Values(b.terms)))
	e.Size, e.Checksum, e.Terms = uint32(len(frame)), crc32.Checksum(frame, castagnoli), uint32(len(terms))
	e.terms, _ = binary.Append(nil, binary.BigEndian, terms) // their size is fixed
	return e
}

var compressor = sync.OnceValue(func() *zstd.Encoder {
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20), zstd.WithLowerEncoderMem(true))
	return e // the options are valid
})

func (b *batch) seal(cluster quorum.ID, recipients []age.Recipient) (segment, error) {
	s := segment{segmentHeader: segmentHeader{deltaMagic, deltaVersion, len(recipients) > 0, cluster, b.first, b.last.Revision, 0}}
	frames := make([][]byte, 1, 1+len(b.blocks)) // the index comes first
	var entries []indexEntry
	var frame []byte
	size := 0
	for _, block := range b.blocks {
		frame = compressor().EncodeAll(b.records[block.start:block.end], frame[:0])
		frames, entries, size = append(frames, bytes.Clone(frame)), append(entries, block.entry(frame)), size+len(frame)
	}
	if size >= minIndexed {
		frames[0] = encodeIndex(s.segmentHeader, entries)
	}
	if s.payload = slices.Concat(frames...); s.Encrypted {
		var sealed bytes.Buffer
		if err := encrypt(&sealed, bytes.NewReader(s.payload), recipients); err != nil {
			return s, err
		}
		s.payload = sealed.Bytes()
	}
	s.Length = int64(len(s.payload))
	return s, nil
}
