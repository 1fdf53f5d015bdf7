package store

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7"
	"golang.org/x/sync/singleflight"

	"quorate.dev/quorate/pkg/base/config"
)

const (
	maxObject = 64 << 10
	// racers is how many writes at once a check sends.
	racers = 4
	// checkTimeout allows for a service that lets each of them wait a second for a lock.
	checkTimeout = 30 * time.Second
	// recheckAfter keeps a service that has failed the check from being written to all the time.
	recheckAfter = time.Minute
)

// ErrUnconditional refuses a service that may let two writers both replace an object.
var ErrUnconditional = errors.New("the S3 service does not honour conditional writes (If-Match and If-None-Match)")

// An Object is a small file in a bucket that is replaced only if it is unchanged.
type Object struct {
	s3   *s3
	name string

	// checks runs one check at a time, which owns the fields below.
	checks   singleflight.Group
	passed   bool
	failedAt time.Time
}

// NewObject returns the one with a name in a bucket's folder. It sends nothing yet.
func NewObject(c config.S3, name string) (*Object, error) {
	if !c.Enabled {
		return nil, errors.New("this server runs without --etcd-s3")
	}
	s, err := newS3(c, 1) // a write that was repeated could land twice
	if err != nil {
		return nil, err
	}
	return &Object{s3: s, name: name}, nil
}

// Read returns the contents and their tag, or neither if there is no such object.
func (o *Object) Read(ctx context.Context) ([]byte, string, error) {
	return o.read(ctx, o.name)
}

// Swap writes the object if it still has the tag that Read returned. If it has not, the error wraps fs.ErrExist.
func (o *Object) Swap(ctx context.Context, tag string, data []byte) error {
	return o.swap(ctx, o.name, tag, data)
}

func (o *Object) read(ctx context.Context, name string) ([]byte, string, error) {
	body, info, _, err := minio.Core{Client: o.s3.client}.GetObject(ctx, o.s3.Bucket, o.s3.key(name), minio.GetObjectOptions{})
	if err = o.s3.explain(name, err); errors.Is(err, fs.ErrNotExist) {
		return nil, "", nil
	} else if err != nil {
		return nil, "", err
	}
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(io.LimitReader(body, maxObject))
	return data, info.ETag, err
}

func (o *Object) swap(ctx context.Context, name, tag string, data []byte) error {
	var options minio.PutObjectOptions
	if tag == "" {
		options.SetMatchETagExcept("*")
	} else {
		options.SetMatchETag(tag)
	}
	err := o.s3.putWhole(ctx, o.s3.key(name), io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data))), options)
	switch answer := minio.ToErrorResponse(err); {
	case answer.StatusCode == http.StatusNotImplemented:
		return ErrUnconditional
	case answer.StatusCode == http.StatusConflict, answer.Code == minio.NoSuchKey: // another write was under way, or it was deleted
		return fmt.Errorf("%s: %w", o.s3.URL(name), fs.ErrExist)
	}
	return o.s3.explain(name, err)
}

// Check fails unless the service has been seen to honour the conditions. A check that outlasts ctx goes on, for the next call.
func (o *Object) Check(ctx context.Context) error {
	select {
	case result := <-o.checks.DoChan("", func() (any, error) { return nil, o.check(context.WithoutCancel(ctx)) }):
		return result.Err
	case <-ctx.Done():
		return fmt.Errorf("the S3 service has yet to show that it honours conditional writes: %w", ctx.Err())
	}
}

func (o *Object) check(ctx context.Context) error {
	if o.passed {
		return nil
	} else if time.Since(o.failedAt) < recheckAfter {
		return ErrUnconditional
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := o.tryConditions(ctx, o.name+".check-"+rand.Text())
	if o.passed = err == nil; errors.Is(err, ErrUnconditional) {
		o.failedAt = time.Now()
	}
	return err
}

// tryConditions races writes to a new object. One at most may create it, and one replace it. None may bring it back from an old tag.
func (o *Object) tryConditions(ctx context.Context, name string) error {
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
		defer cancel()
		_ = o.s3.Delete(ctx, name) // a bucket that allows no deletion keeps a few bytes
	}()
	if err := o.race(ctx, name, "", 1); err != nil {
		return err
	}
	_, tag, err := o.read(ctx, name)
	if err != nil {
		return err
	}
	if err := o.race(ctx, name, tag, 1); err != nil {
		return err
	}
	return cmp.Or(o.race(ctx, name, tag, 0), o.race(ctx, name, "", 0))
}

// race fails unless just so many of several writes from one tag succeed.
func (o *Object) race(ctx context.Context, name, tag string, winners int32) error {
	var won atomic.Int32
	var writes sync.WaitGroup
	errs := make([]error, racers)
	for i := range errs {
		writes.Go(func() {
			if err := o.swap(ctx, name, tag, []byte(rand.Text())); err == nil {
				won.Add(1)
			} else if !errors.Is(err, fs.ErrExist) {
				errs[i] = err
			}
		})
	}
	writes.Wait()
	if err := cmp.Or(errs...); err != nil || won.Load() == winners {
		return err
	}
	return ErrUnconditional
}
