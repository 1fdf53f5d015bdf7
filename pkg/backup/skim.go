package backup

import (
	"bufio"
	"bytes"
	"context"
	"hash/crc32"
	"io"
	"slices"

	"filippo.io/age"
)

// A skimmer is a replay that reads only the blocks in which an index has one of its terms.
// Of any other block it passes on the last revision, without events.
//
// An index never says that a file is damaged. Where anything is in doubt, the whole segment is read, and that decides.
type skimmer struct {
	*replay
	terms []term
	frame []byte
}

// stream is apply for a file that can only be read in order. It saves the decompressing.
func (p *skimmer) stream(ctx context.Context, d Delta, file io.Reader) error {
	return p.until(ctx, d, func() error {
		return p.step(file, func(s segment) error {
			if done, err := p.skim(s.segmentHeader, io.NewSectionReader(bytes.NewReader(s.payload), 0, s.Length)); done {
				return err
			}
			return p.decode(s)
		})
	})
}

// seek is apply for a file that can be read anywhere. It saves the reading too.
func (p *skimmer) seek(ctx context.Context, d Delta, file *io.SectionReader) error {
	var end int64
	rest := bufio.NewReaderSize(file, 16<<10)
	return p.until(ctx, d, func() error {
		start, _ := rest.Peek(segmentHeaderSize) // step meets the same error
		h, err := readHeader(bytes.NewReader(start))
		payload := end + segmentHeaderSize
		end += segmentOverhead + h.Length
		if err == nil && end <= file.Size() && p.check(h) == nil {
			if done, err := p.skim(h, io.NewSectionReader(file, payload, h.Length)); done {
				rest.Reset(io.NewSectionReader(file, end, file.Size()-end))
				return err
			}
		}
		return p.step(rest, p.decode)
	})
}

// skim passes on what is needed of a segment. If it is not done, the segment has to be read for the rest.
func (p *skimmer) skim(h segmentHeader, payload *io.SectionReader) (done bool, _ error) {
	if h.Length < minIndexed {
		return false, nil
	}
	if h.Encrypted {
		if payload, done = p.decrypted(payload); !done {
			return false, nil
		}
	}
	entries, offset := readIndex(h, payload)
	first := h.First
	for _, e := range entries {
		var err error
		switch {
		case e.Revision <= p.at.Revision:
		case !e.needed(p.terms, p.target):
			err = p.take(Change{Point: e.last()})
		case !p.load(e, payload, offset):
			return false, nil
		default:
			err = p.deltas.decode(bytes.NewReader(p.frame), first, e.Revision, p.take)
		}
		if err != nil {
			return true, err
		}
		first, offset = e.Revision+1, offset+int64(e.Size)
	}
	return len(entries) > 0, nil
}

func (p *skimmer) decrypted(payload *io.SectionReader) (*io.SectionReader, bool) {
	plain, size, err := age.DecryptReaderAt(payload, payload.Size(), p.deltas.keys...)
	return io.NewSectionReader(plain, 0, size), err == nil
}

// load reads a block into frame, and reports whether it is intact.
func (p *skimmer) load(e indexEntry, payload io.ReaderAt, offset int64) bool {
	p.frame = slices.Grow(p.frame[:0], int(e.Size))[:e.Size]
	n, _ := payload.ReadAt(p.frame, offset)
	return n == len(p.frame) && crc32.Checksum(p.frame, castagnoli) == e.Checksum
}
