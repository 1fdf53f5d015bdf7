package backup

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"io"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/base/config"
)

// A payload is blocks of records, each a zstd frame. Before them is an index of their keys, in a frame
// that zstd skips. So a reader that knows of no index reads the same records, and what encrypts them encrypts it.
const (
	indexVersion = 1
	indexMagic   = 0x184D2A51
	// frameHeader is the size of a skippable frame's magic number and length.
	frameHeader = 8
	// maxIndex is far above the index of the largest transaction.
	maxIndex = 64 << 20
	// minIndexed is the payload below which an index would add much and save little.
	minIndexed = 4 << 10
	// A block is full when it has both. Counting revisions lets large objects compress against their earlier versions.
	blockBytes, blockRevisions = 128 << 10, 128
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Scope bounds the keys that a reader wants: each ends in one of the names, or is in one of the folders.
// The zero value is all keys.
type Scope struct {
	// Names are what follows a key's last slash.
	Names []string
	// Folders are beginnings of keys, and end in a slash.
	Folders []string
}

// A term stands in an index for a name or a folder. Two that share one cost a needless read, and nothing else.
type term = uint32

func (s Scope) terms() (terms []term) {
	for _, text := range slices.Concat(s.Names, s.Folders) {
		terms = append(terms, crc32.Checksum([]byte(text), castagnoli))
	}
	return terms
}

// appendTerms adds those of a key's name, and of every folder that it is in.
func appendTerms(terms []term, key []byte) []term {
	for folder := term(0); ; {
		n := bytes.IndexByte(key, '/') + 1
		if n == 0 {
			return append(terms, crc32.Checksum(key, castagnoli))
		}
		folder, key = crc32.Update(folder, castagnoli, key[:n]), key[n:]
		terms = append(terms, folder)
	}
}

// A blockHeader is what an index says of a block, before its terms.
type blockHeader struct {
	// Size and Checksum are those of its frame.
	Size, Checksum uint32
	// Revision and Time are those of its last record. Latest is the highest time of any, as a clock may go back.
	Revision, Time, Latest int64
	Terms                  uint32
}

// An indexEntry stands for one block.
type indexEntry struct {
	blockHeader
	// terms is in ascending order, four bytes each.
	terms []byte
}

func (e indexEntry) last() Point { return Point{e.Revision, time.UnixMilli(e.Time).UTC()} }

// needed reports whether the block may hold one of the terms, or a change that lies after the target.
func (e indexEntry) needed(terms []term, target config.Target) bool {
	if target != (config.Target{}) && compare(Point{e.Revision, time.UnixMilli(e.Latest)}, target) > 0 {
		return true
	}
	return slices.ContainsFunc(terms, e.has)
}

func (e indexEntry) has(t term) bool {
	for rest := e.terms; len(rest) > 0; {
		middle := len(rest) / 8 * 4
		switch found := binary.BigEndian.Uint32(rest[middle:]); {
		case found < t:
			rest = rest[middle+4:]
		case found > t:
			rest = rest[:middle]
		default:
			return true
		}
	}
	return false
}

// indexSum ties an index to its segment, whose own checksum takes reading all of it.
func indexSum(h segmentHeader, index []byte) []byte {
	hash := sha256.New()
	_ = binary.Write(hash, binary.BigEndian, []int64{int64(h.Cluster), h.First, h.Last}) // a hash takes all
	hash.Write(index)
	return hash.Sum(nil)
}

func encodeIndex(h segmentHeader, entries []indexEntry) []byte {
	index := []byte{indexVersion}
	for _, e := range entries {
		index, _ = binary.Append(index, binary.BigEndian, e.blockHeader) // its size is fixed
		index = append(index, e.terms...)
	}
	frame := binary.LittleEndian.AppendUint32(nil, indexMagic)
	frame = binary.LittleEndian.AppendUint32(frame, uint32(len(index)+sha256.Size))
	return slices.Concat(frame, index, indexSum(h, index))
}

// readIndex returns the entries of a decrypted payload, and where its first block begins.
// It returns none unless the index is intact, of this version, and accounts for every byte and revision of the segment.
func readIndex(h segmentHeader, payload *io.SectionReader) (entries []indexEntry, start int64) {
	var frame [frameHeader]byte
	if _, err := payload.ReadAt(frame[:], 0); err != nil || binary.LittleEndian.Uint32(frame[:]) != indexMagic {
		return nil, 0
	}
	size := int64(binary.LittleEndian.Uint32(frame[4:]))
	if start = frameHeader + size; size <= sha256.Size || size > maxIndex || start >= payload.Size() {
		return nil, 0
	}
	index := make([]byte, size)
	_, err := payload.ReadAt(index, frameHeader)
	index, sum := index[:size-sha256.Size], index[size-sha256.Size:]
	if err != nil || index[0] != indexVersion || !bytes.Equal(sum, indexSum(h, index)) {
		return nil, 0
	}
	end, revision := start, h.First-1
	for rest := index[1:]; len(rest) > 0; {
		var e indexEntry
		n, err := binary.Decode(rest, binary.BigEndian, &e.blockHeader)
		if err != nil || e.Revision <= revision || int64(e.Terms) > int64(len(rest)-n)/4 {
			return nil, 0
		}
		e.terms, rest = rest[n:n+4*int(e.Terms)], rest[n+4*int(e.Terms):]
		entries, end, revision = append(entries, e), end+int64(e.Size), e.Revision
	}
	if end != payload.Size() || revision != h.Last {
		return nil, 0
	}
	return entries, start
}
