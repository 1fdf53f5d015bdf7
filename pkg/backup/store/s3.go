package store

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/minio/minio-go/v7"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/base/noproxy"
)

type s3 struct {
	config.S3
	client *minio.Client
	paced  bool
}

var lookups = map[string]minio.BucketLookupType{"dns": minio.BucketLookupDNS, "path": minio.BucketLookupPath}

// NewS3 returns the Store in a bucket's folder. It sends nothing yet.
func NewS3(c config.S3) (Store, error) {
	s, err := newS3(c, 3)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// newS3 sends each request up to so many times.
func newS3(c config.S3, tries int) (*s3, error) {
	transport, err := minio.DefaultTransport(!c.Insecure)
	if err != nil {
		return nil, err
	}
	transport.TLSClientConfig = &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: c.SkipVerify}
	if c.CAFile != "" {
		ca, err := limited.ReadFileOrPipe(c.CAFile, limited.MaxText)
		if err != nil {
			return nil, fmt.Errorf("cannot read --etcd-s3-endpoint-ca: %w", err)
		}
		if transport.TLSClientConfig.RootCAs = x509.NewCertPool(); !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(ca) {
			return nil, fmt.Errorf("%s holds no certificate; give --etcd-s3-endpoint-ca a PEM file", c.CAFile)
		}
	}
	transport.Proxy = noproxy.Outside
	if proxy, err := url.Parse(c.Proxy); err == nil && c.Proxy != "" {
		transport.Proxy = http.ProxyURL(proxy)
	}
	keys := findKeys(c, config.ThisHost(), transport.Proxy)
	client, err := minio.New(c.Endpoint, &minio.Options{
		Creds: keys, Secure: !c.Insecure, Region: c.Region, BucketLookup: lookups[c.Lookup], Transport: transport, MaxRetries: tries,
	})
	if err != nil {
		return nil, fmt.Errorf("cannot use the S3 endpoint: %w; correct --etcd-s3-endpoint", err)
	}
	return &s3{S3: c, client: client}, nil
}

func (s *s3) key(name string) string { return path.Join(s.Folder, name) }

func (s *s3) URL(name string) string { return "s3://" + path.Join(s.Bucket, s.key(name)) }

// denied is the code with which the service has refused a request.
type denied string

func (d denied) Error() string {
	return fmt.Sprintf("access is denied (%s); check the S3 keys and the bucket's policy", string(d))
}

// Is tells a policy that forbids the request from keys that are wrong or have expired.
func (d denied) Is(target error) bool { return target == fs.ErrPermission && d == minio.AccessDenied }

func (s *s3) explain(name string, err error) error {
	if err == nil {
		return nil
	}
	switch answer := minio.ToErrorResponse(err); {
	case answer.Code == minio.NoSuchKey:
		err = fs.ErrNotExist
	case answer.StatusCode == http.StatusPreconditionFailed, answer.Code == minio.PreconditionFailed:
		err = fs.ErrExist
	case answer.Code == minio.NoSuchBucket:
		err = errors.New("the bucket does not exist; create it, or correct --etcd-s3-bucket")
	case answer.StatusCode == http.StatusForbidden:
		err = denied(answer.Code)
	}
	return fmt.Errorf("%s: %w", s.URL(name), err)
}

func (s *s3) Open(ctx context.Context, name string) (io.ReadCloser, error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	body, _, _, err := minio.Core{Client: s.client}.GetObject(ctx, s.Bucket, s.key(name), minio.GetObjectOptions{})
	if err != nil {
		cancel()
		return nil, s.explain(name, err)
	}
	return download{body, cancel}, nil
}

type download struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (d download) Close() error {
	defer d.cancel()
	return d.ReadCloser.Close()
}

func (s *s3) List(ctx context.Context, dir string, deep bool) (files []File, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	root := strings.TrimPrefix(s.Folder+"/", "/")
	prefix := root + strings.TrimPrefix(dir+"/", "/")
	for object := range s.client.ListObjectsIter(ctx, s.Bucket, minio.ListObjectsOptions{Prefix: prefix, Recursive: deep}) {
		if object.Err != nil {
			return nil, s.explain(dir, object.Err)
		}
		if !strings.HasSuffix(object.Key, "/") {
			files = append(files, File{Name: strings.TrimPrefix(object.Key, root), Size: object.Size, Modified: object.LastModified})
		}
	}
	// A listing that was cut off ends without an error.
	return files, s.explain(dir, ctx.Err())
}

func (s *s3) Delete(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	return s.explain(name, s.client.RemoveObject(ctx, s.Bucket, s.key(name), minio.RemoveObjectOptions{}))
}
