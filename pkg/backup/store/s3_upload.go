package store

import (
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"io"
	"io/fs"
	"net/http"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/s3utils"
	"golang.org/x/sync/errgroup"
)

const (
	partSize     = 16 << 20
	partsAtOnce  = 4
	abortTimeout = 5 * time.Second
)

// Create sends Content-MD5 with all data, as a bucket with Object Lock demands.
func (s *s3) Create(ctx context.Context, name string, contents *io.SectionReader) error {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	key, put := s.key(name), s.putWhole
	// The library never sends parts to Google's service either.
	if contents.Size() > partSize && !s3utils.IsGoogleEndpoint(*s.client.EndpointURL()) {
		// The service would say so only after the last part, and some do not check it then.
		if s.has(ctx, key) {
			return s.explain(name, fs.ErrExist)
		}
		put = s.putParts
	}
	var exclusive minio.PutObjectOptions
	exclusive.SetMatchETagExcept("*")
	err := put(ctx, key, contents, exclusive)
	if minio.ToErrorResponse(err).StatusCode == http.StatusNotImplemented { // some services have no conditional writes
		if s.has(ctx, key) {
			return s.explain(name, fs.ErrExist)
		}
		err = put(ctx, key, contents, minio.PutObjectOptions{})
	}
	return s.explain(name, err)
}

func (s *s3) has(ctx context.Context, key string) bool {
	_, err := s.client.StatObject(ctx, s.Bucket, key, minio.StatObjectOptions{})
	return err == nil
}

func (s *s3) putWhole(ctx context.Context, key string, contents *io.SectionReader, options minio.PutObjectOptions) error {
	options.SendContentMd5 = true
	_, err := s.client.PutObject(ctx, s.Bucket, key, io.NewSectionReader(contents, 0, contents.Size()), contents.Size(), options)
	return err
}

// putParts sends options with the request that completes the upload. S3 checks
// a condition there, and the library's PutObject leaves it out of that request.
func (s *s3) putParts(ctx context.Context, key string, contents *io.SectionReader, options minio.PutObjectOptions) (err error) {
	core := minio.Core{Client: s.client}
	upload, err := core.NewMultipartUpload(ctx, s.Bucket, key, minio.PutObjectOptions{})
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
			defer cancel()
			_ = core.AbortMultipartUpload(ctx, s.Bucket, key, upload) // the first error says more
		}
	}()
	parts := make([]minio.CompletePart, (contents.Size()+partSize-1)/partSize)
	group, sending := errgroup.WithContext(ctx)
	group.SetLimit(partsAtOnce)
	timetable := s.timetable(contents.Size(), time.Now())
	for i := 0; i < len(parts) && sending.Err() == nil; i++ {
		group.Go(func() error {
			offset, hash := int64(i)*partSize, md5.New()
			size := min(partSize, contents.Size()-offset)
			// Each part is hashed while the one before it is sent.
			hashing, body := timetable.From(offset), timetable.From(offset+partSize)
			if _, err := io.Copy(hash, hashing.Hold(sending, io.NewSectionReader(contents, offset, size))); err != nil {
				return err
			}
			part, err := core.PutObjectPart(sending, s.Bucket, key, upload, i+1, body.Hold(sending, io.NewSectionReader(contents, offset, size)), size,
				minio.PutObjectPartOptions{Md5Base64: base64.StdEncoding.EncodeToString(hash.Sum(nil))})
			parts[i] = minio.CompletePart{PartNumber: i + 1, ETag: part.ETag}
			return err
		})
	}
	if err := cmp.Or(group.Wait(), ctx.Err()); err != nil {
		return err
	}
	_, err = core.CompleteMultipartUpload(ctx, s.Bucket, key, upload, parts, options)
	return err
}
