package backup

import (
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"time"

	"filippo.io/age"

	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/reserve"
	"quorate.dev/quorate/pkg/etcd/offline"
)

// MaxExpanded is the most that an archive may hold once it is unpacked.
const MaxExpanded = 16 << 30

const markerTimeout = 15 * time.Second

var errTooLarge = errors.New("it would expand past 16 GiB, which no etcd database does; check that it is the right file")

// bounded fails once more than its allowance has been read.
type bounded struct {
	io.Reader
	left int64
}

func (b *bounded) Read(p []byte) (int, error) {
	n, err := b.Reader.Read(p)
	if b.left -= int64(n); b.left < 0 {
		return n, errTooLarge
	}
	return n, err
}

// A Writer adds a timeline's files to a store, and tidies them.
type Writer struct {
	Store    store.Store
	Timeline Timeline
	// Node goes into the names of snapshots.
	Node string
	// Scratch is a folder on a file system with room for a few copies of the database.
	Scratch string
	// Retention is the number of rounds that stay.
	Retention int
	// DataDir, if set, is that of a member for which every write leaves room on a disk that they share.
	DataDir datadir.Dir

	settings   config.Backup
	recipients []age.Recipient
}

// Writers returns a Writer for the folder, and then one for S3 if that is on.
func Writers(settings config.Backup, t Timeline, node, scratch string) ([]Writer, error) {
	w := Writer{Store: store.Folder(settings.Dir), Timeline: t, Node: node, Scratch: scratch, Retention: settings.Retention, settings: settings}
	var err error
	if len(settings.Recipients) > 0 {
		if w.recipients, err = age.ParseRecipients(strings.NewReader(strings.Join(settings.Recipients, "\n"))); err != nil {
			return nil, err
		}
	}
	if !settings.S3.Enabled {
		return []Writer{w}, nil
	}
	remote := w
	remote.Retention = settings.S3.Retention
	remote.Store, err = store.NewS3(settings.S3)
	return []Writer{w, remote}, err
}

// An Image is a database followed by its SHA-256, as etcd streams it.
type Image struct {
	*datadir.Scratch
	Point
}

// Capture downloads an image. Its revision is the file's own: writes go on while the stream starts.
func Capture(ctx context.Context, scratch string, open func(context.Context) (io.ReadCloser, error)) (_ Image, err error) {
	file, err := datadir.NewScratch(scratch)
	if err != nil {
		return Image{}, err
	}
	defer file.CloseOn(&err)
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	stream, err := open(ctx)
	if err != nil {
		return Image{}, fmt.Errorf("etcd gives no snapshot: %w", err)
	}
	defer func() { _ = stream.Close() }()
	opened := time.Now()
	// Hashing as it comes keeps to the stream's pace, and saves a second pass.
	check := newImageCheck()
	if _, err := io.Copy(io.MultiWriter(file, check), stream); err != nil {
		return Image{}, fmt.Errorf("copy etcd's snapshot: %w", err)
	}
	if _, err := check.result(); err != nil {
		return Image{}, fmt.Errorf("etcd's snapshot is %w", err)
	}
	revision, err := offline.Revision(file.Path())
	return Image{file, Point{revision, opened}}, err
}

// Save stores an image under K3s's name for it, and then places it in the timeline.
func (w Writer) Save(ctx context.Context, image Image, name string, kind Kind, round int64) (Snapshot, error) {
	s := Snapshot{Timeline: w.Timeline, Point: image.Point, Kind: kind, Round: round}
	if kind == OnDemand {
		s.nameLength, s.Round = int64(len(name)), 0
	}
	// Another cluster or timeline in this store may have taken the name.
	err := fs.ErrExist
	for i := int64(0); i < 60 && errors.Is(err, fs.ErrExist); i++ {
		s.File, err = w.upload(ctx, fmt.Sprintf("%s-%s-%d", name, w.Node, image.Time.Unix()+i), image)
	}
	if err != nil {
		return s, err
	}
	// The snapshot is there now, so it gets its marker even if the server is stopping.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), markerTimeout)
	defer cancel()
	note := fmt.Sprintf("quorate backup format %d\n%s\n", deltaVersion, s.Name)
	if err = w.create(ctx, s.marker(), []byte(note)); err != nil {
		_ = w.Store.Delete(ctx, s.Name) // or retention would never find it
	}
	return s, err
}

// create writes a file whose name says what it holds, so one that is there already will do.
func (w Writer) create(ctx context.Context, name string, data []byte) error {
	if err := w.Store.Create(ctx, name, io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (w Writer) upload(ctx context.Context, name string, image Image) (store.File, error) {
	contents, entry := image.Contents(), name
	for _, layer := range []struct {
		on     bool
		suffix string
		wrap   func(io.Writer, io.Reader) error
	}{
		{w.settings.Compress, ".zip", func(out io.Writer, in io.Reader) error { return zipOne(out, in, entry, image.Time) }},
		{len(w.recipients) > 0, ".age", func(out io.Writer, in io.Reader) error { return encrypt(out, in, w.recipients) }},
	} {
		if !layer.on {
			continue
		}
		if err := reserve.Check(w.DataDir, w.Scratch, contents.Size()); err != nil {
			return store.File{}, err
		}
		wrapped, err := datadir.NewScratch(w.Scratch)
		if err != nil {
			return store.File{}, err
		}
		defer wrapped.Close()
		if err := layer.wrap(wrapped, contents); err != nil {
			return store.File{}, err
		}
		contents, name = wrapped.Contents(), name+layer.suffix
	}
	if err := w.fits(contents.Size()); err != nil {
		return store.File{}, err
	}
	return store.File{Name: name, Size: contents.Size()}, w.Store.Create(ctx, name, contents)
}

func zipOne(out io.Writer, in io.Reader, name string, modified time.Time) error {
	archive := zip.NewWriter(out)
	entry, err := archive.CreateHeader(&zip.FileHeader{Name: name, Method: zip.Deflate, Modified: modified})
	if err == nil {
		_, err = io.Copy(entry, in)
	}
	return errors.Join(err, archive.Close())
}
