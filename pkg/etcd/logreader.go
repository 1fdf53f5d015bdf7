package etcd

import (
	"io"
	"os"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"quorate.dev/quorate/pkg/etcd/standin"
)

// A logReader follows the log of a running member, which etcd shows in no other way. The zero value has read nothing.
type logReader struct {
	tail standin.Tail
	// path, offset and sum are where it goes on.
	path   string
	offset int64
	sum    uint32
}

// read takes in what has been written since its last call, from the file that holds an entry on.
func (r *logReader) read(files []logFile, from uint64) error {
	for len(files) > 1 && files[1].first <= from {
		files = files[1:]
	}
	for _, file := range files {
		if file.path > r.path {
			r.path, r.offset, r.sum = file.path, 0, 0
		}
		if file.path == r.path {
			if err := r.readOn(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *logReader) readOn() error {
	file, err := os.Open(r.path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	start := r.offset
	if _, err := file.Seek(start, io.SeekStart); err != nil {
		return err
	}
	decoder := wal.NewDecoder(fileutil.NewFileReader(file))
	decoder.UpdateCRC(r.sum)
	// A record that cannot be read is still being written, and the next call begins with it.
	for record := new(walpb.Record); decoder.Decode(record) == nil; r.offset, r.sum = start+decoder.LastOffset(), decoder.LastCRC() {
		switch entry := new(raftpb.Entry); record.GetType() {
		case wal.CrcType:
			decoder.UpdateCRC(record.GetCrc())
		case wal.EntryType:
			if err := proto.Unmarshal(record.GetData(), entry); err != nil {
				return err
			}
			r.tail.Take(entry)
		}
	}
	return nil
}
