// Package store keeps named files in a folder or an S3 bucket.
//
// A file appears whole or not at all, and is never replaced.
package store

import (
	"context"
	"errors"
	"io"
	"path"
	"path/filepath"
	"strings"
	"time"

	"quorate.dev/quorate/pkg/base/config"
)

// Store is a folder of files. Names are relative, with slashes. A missing file
// is an error that wraps fs.ErrNotExist, except to Delete.
type Store interface {
	// Create writes a new file. If there is one of that name, the error wraps fs.ErrExist.
	Create(ctx context.Context, name string, contents *io.SectionReader) error
	Open(ctx context.Context, name string) (io.ReadCloser, error)
	// List returns the files in dir, and with deep those in its subfolders too.
	List(ctx context.Context, dir string, deep bool) ([]File, error)
	// Delete deletes a file. If that is not allowed, the error wraps fs.ErrPermission.
	Delete(ctx context.Context, name string) error
	// URL locates a file, or with "" the store, for people.
	URL(name string) string
}

// File is an entry of a listing.
type File struct {
	Name     string
	Size     int64
	Modified time.Time
}

// Split returns the store that holds a path or an s3:// URL, levels above it, and the name that it has there.
// The bucket itself has none.
func Split(location string, levels int, s3 config.S3) (s Store, name string, err error) {
	rest, inS3 := strings.CutPrefix(location, "s3://")
	if inS3 {
		if s3.Bucket, rest, _ = strings.Cut(rest, "/"); s3.Bucket == "" {
			return nil, "", errors.New("s3:// names no bucket; write s3://BUCKET/FOLDER")
		}
		rest = path.Clean("/" + rest)
	} else if rest, err = filepath.Abs(strings.TrimPrefix(location, "file://")); err != nil {
		return nil, "", err
	}
	root := rest
	for range levels {
		root = path.Dir(root)
	}
	name = strings.Trim(strings.TrimPrefix(rest, root), "/")
	if !inS3 {
		return Folder(root), name, nil
	}
	s3.Folder = strings.Trim(root, "/")
	s, err = NewS3(s3)
	return s, name, err
}
