package backup

import (
	"archive/zip"
	"bufio"
	"errors"
	"io"
	"io/fs"
	"strings"

	"quorate.dev/quorate/pkg/base/datadir"
)

// Unpack returns the database in a snapshot that is not encrypted, once its checksum has been verified.
func Unpack(stored io.Reader, scratch string) (*datadir.Scratch, error) {
	return unpack(stored, nil, scratch)
}

// unpack returns the database in a snapshot. It goes by the contents, since people rename files.
func unpack(stored io.Reader, keys Keys, scratch string) (_ *datadir.Scratch, err error) {
	source := bufio.NewReader(stored)
	stored = source
	start, _ := source.Peek(len("age-encryption.org/"))
	encrypted := string(start) == "age-encryption.org/"
	if encrypted {
		if stored, err = keys.decrypt(stored); err != nil {
			return nil, err
		}
	}
	file, err := spool(stored, scratch, encrypted)
	if err != nil {
		return nil, err
	}
	if magic := make([]byte, 4); file.Contents().Size() > 4 {
		if _, _ = file.ReadAt(magic, 0); string(magic) == "PK\x03\x04" {
			archive := file
			defer archive.Close()
			if file, err = unzipOne(archive.Contents(), scratch); err != nil {
				return nil, err
			}
		}
	}
	defer file.CloseOn(&err)
	size, err := checkImage(file.Contents())
	if err != nil {
		return nil, err
	}
	return file, file.Truncate(size)
}

// spool copies r to a scratch file. If r decodes, its errors mean damage.
func spool(r io.Reader, scratch string, decodes bool) (_ *datadir.Scratch, err error) {
	file, err := datadir.NewScratch(scratch)
	if err != nil {
		return nil, err
	}
	defer file.CloseOn(&err)
	_, err = io.Copy(file, &bounded{r, MaxExpanded})
	if _, local := errors.AsType[*fs.PathError](err); err != nil && decodes && !local && !errors.Is(err, errTooLarge) {
		err = damaged("%v", err)
	}
	return file, err
}

func unzipOne(contents *io.SectionReader, scratch string) (*datadir.Scratch, error) {
	archive, err := zip.NewReader(contents, contents.Size())
	if err != nil {
		return nil, damaged("it is cut short, or no zip file")
	}
	var files []*zip.File
	for _, f := range archive.File {
		if !f.FileInfo().IsDir() && !strings.HasPrefix(f.Name, "__MACOSX/") {
			files = append(files, f)
		}
	}
	switch {
	case len(files) != 1:
		return nil, damaged("it holds %d files in place of one snapshot", len(files))
	case files[0].UncompressedSize64 > MaxExpanded:
		return nil, errTooLarge
	}
	entry, err := files[0].Open()
	if err != nil {
		return nil, damaged("%v", err)
	}
	defer func() { _ = entry.Close() }()
	return spool(entry, scratch, true)
}
