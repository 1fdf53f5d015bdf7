package store

import (
	"net/http"
	"net/url"
	"path/filepath"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"quorate.dev/quorate/pkg/base/config"
)

const roleTimeout = 10 * time.Second

type proxyFunc = func(*http.Request) (*url.URL, error)

// findKeys returns the keys in the settings, or else those in the user's AWS files, or else those of the host's role.
func findKeys(c config.S3, host config.Host, proxy proxyFunc) *credentials.Credentials {
	if c.AccessKey != "" {
		return credentials.NewStaticV4(c.AccessKey, c.SecretKey, c.SessionToken)
	}
	var sources []credentials.Provider
	// The library finds the home directory through HOME alone, which systemd leaves unset.
	inHome := func(variable, file string) {
		if host.Getenv("HOME") == "" && host.Getenv(variable) == "" && host.Home != "" {
			sources = append(sources, &credentials.FileAWSCredentials{Filename: filepath.Join(host.Home, ".aws", file)})
		}
	}
	inHome("AWS_SHARED_CREDENTIALS_FILE", "credentials")
	sources = append(sources, &credentials.FileAWSCredentials{})
	inHome("AWS_CONFIG_FILE", "config")
	// With a client of its own, it takes on neither the bucket's proxy nor its trust in certificates.
	role := &credentials.IAM{Client: &http.Client{
		Timeout: roleTimeout, Transport: &http.Transport{Proxy: roleProxy(proxy), DisableKeepAlives: true},
	}}
	return credentials.NewChainCredentials(append(sources, role))
}

// roleProxy keeps plain HTTP off every proxy. That is how a host asks its own metadata
// service, and a proxy would get its own role or read the keys. Only STS is far away.
func roleProxy(proxy proxyFunc) proxyFunc {
	return func(r *http.Request) (*url.URL, error) {
		if r.URL.Scheme != "https" {
			return nil, nil
		}
		return proxy(r)
	}
}
