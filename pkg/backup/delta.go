package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/klauspost/compress/zstd"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A delta file is segments, one after the other, so files merge without a key.
const (
	deltaVersion = 1
	// maxEvent is far above what etcd accepts in a request.
	maxEvent          = 256 << 20
	segmentHeaderSize = 38
	// segmentOverhead is the size of a segment's header and checksum.
	segmentOverhead = segmentHeaderSize + sha256.Size
)

var deltaMagic = [4]byte{'Q', 'D', 'L', 'T'}

// errDamaged marks an error that is the fault of a file's contents.
var errDamaged = errors.New("damaged")

var errChecksum = damaged("its checksum is wrong")

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w (%s)", errDamaged, fmt.Sprintf(format, args...))
}

type segmentHeader struct {
	Magic       [4]byte
	Version     uint8
	Encrypted   bool
	Cluster     quorum.ID
	First, Last int64
	Length      int64
}

// A segment is a header and its payload, checked against their checksum.
type segment struct {
	segmentHeader
	payload []byte
}

// A Change is one revision: all that one transaction did.
type Change struct {
	Point
	// Late is set if the change may have happened long before its Time, while its recorder was off.
	Late   bool
	Events []*mvccpb.Event
}

func (s segment) appendTo(out []byte) []byte {
	start := len(out)
	out, _ = binary.Append(out, binary.BigEndian, s.segmentHeader) // its size is fixed
	out = append(out, s.payload...)
	sum := sha256.Sum256(out[start:])
	return append(out, sum[:]...)
}

func readHeader(r io.Reader) (h segmentHeader, err error) {
	switch err := binary.Read(r, binary.BigEndian, &h); {
	case err != nil:
		return h, cutShort(err, io.ErrUnexpectedEOF)
	case h.Magic != deltaMagic || h.Length < 0 || h.Length > MaxExpanded:
		return h, damaged("it is no delta")
	case h.Version != deltaVersion:
		return h, damaged("it has format %d and this quorate reads format %d; use a later release", h.Version, deltaVersion)
	}
	return h, nil
}

// readSegment returns io.EOF at the end of a file.
func readSegment(r io.Reader) (s segment, err error) {
	hash := sha256.New()
	hashed := io.TeeReader(r, hash)
	if s.segmentHeader, err = readHeader(hashed); err != nil {
		return s, err
	}
	var payload bytes.Buffer // grows with what is there, not with what the header claims
	var sum [sha256.Size]byte
	if _, err = io.CopyN(&payload, hashed, s.Length); err == nil {
		_, err = io.ReadFull(r, sum[:])
	}
	if err != nil {
		return s, cutShort(err, io.EOF, io.ErrUnexpectedEOF)
	}
	if s.payload = payload.Bytes(); !bytes.Equal(sum[:], hash.Sum(nil)) {
		return s, errChecksum
	}
	return s, nil
}

func cutShort(err error, ends ...error) error {
	if slices.Contains(ends, err) {
		return damaged("it is cut short")
	}
	return err
}

// A deltaReader decodes segments.
type deltaReader struct {
	keys    Keys
	decoder *zstd.Decoder
	records *bufio.Reader
	buffer  bytes.Buffer
	// wants, if set, picks the keys whose events are decoded. The others are left out of their Change.
	wants func(key []byte) bool
}

func newDeltaReader(keys Keys) *deltaReader {
	decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(64<<20)) // the options are valid
	return &deltaReader{keys: keys, decoder: decoder, records: bufio.NewReaderSize(nil, 64<<10)}
}

// read passes a segment's changes to take, until that returns an error.
func (d *deltaReader) read(s segment, take func(Change) error) (err error) {
	var payload io.Reader = bytes.NewReader(s.payload)
	if s.Encrypted {
		if payload, err = d.keys.decrypt(payload); err != nil {
			return err
		}
	}
	return d.decode(payload, s.First, s.Last, take)
}

// decode is read for compressed records.
func (d *deltaReader) decode(frames io.Reader, first, last int64, take func(Change) error) error {
	if err := d.decoder.Reset(frames); err != nil {
		return damaged("%v", err)
	}
	d.records.Reset(&bounded{d.decoder, MaxExpanded})
	for revision := first; revision <= last; revision++ {
		c, err := d.next()
		if errors.Is(err, errTooLarge) {
			return err
		} else if err != nil {
			return damaged("revision %d: %v", revision, err)
		} else if c.Revision != revision {
			return damaged("it holds revision %d in place of %d", c.Revision, revision)
		}
		if err := take(c); err != nil {
			return err
		}
	}
	return nil
}

func (d *deltaReader) next() (c Change, err error) {
	var fields [4]uint64
	for i := range fields {
		if fields[i], err = binary.ReadUvarint(d.records); err != nil {
			return c, err
		}
	}
	c.Point, c.Late = Point{int64(fields[0]), time.UnixMilli(int64(fields[1])).UTC()}, fields[2] == 1
	for range fields[3] {
		size, err := binary.ReadUvarint(d.records)
		if err != nil || size > maxEvent {
			return c, errors.Join(err, errors.New("an event's size is unreadable"))
		}
		if d.unwanted(int(size)) {
			if _, err := d.records.Discard(int(size)); err != nil {
				return c, err
			}
			continue
		}
		d.buffer.Reset()
		if _, err := io.CopyN(&d.buffer, d.records, int64(size)); err != nil {
			return c, err
		}
		e := &mvccpb.Event{}
		if err := proto.Unmarshal(d.buffer.Bytes(), e); err != nil || len(e.Kv.GetKey()) == 0 || e.Kv.ModRevision != c.Revision {
			return c, errors.Join(err, errors.New("an event is not of this revision"))
		}
		if d.wants == nil || d.wants(e.Kv.Key) {
			c.Events = append(c.Events, e)
		}
	}
	if fields[3] == 0 {
		return c, errors.New("it has no event")
	}
	return c, nil
}

// The tags of Event.type, Event.kv and KeyValue.key, in the order in which they are written.
const typeTag, kvTag, keyTag = 1<<3 | byte(protowire.VarintType), 2<<3 | byte(protowire.BytesType), 1<<3 | byte(protowire.BytesType)

// unwanted looks at the key of the next event without decoding its value. If it finds none, the event has to be decoded.
func (d *deltaReader) unwanted(size int) bool {
	if d.wants == nil {
		return false
	}
	event, _ := d.records.Peek(min(size, 1024))
	event, ok := bytes.CutPrefix(bytes.TrimPrefix(event, []byte{typeTag, byte(mvccpb.Event_DELETE)}), []byte{kvTag})
	_, n := protowire.ConsumeVarint(event)
	if !ok || n < 0 || n == len(event) || event[n] != keyTag {
		return false
	}
	key, n := protowire.ConsumeBytes(event[n+1:])
	return n >= 0 && !d.wants(key)
}
