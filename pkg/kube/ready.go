package kube

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"

	"k8s.io/client-go/rest"
)

// ReadyCheck returns a function that asks the API server at an address whether it is ready.
func ReadyCheck(config *rest.Config) (func(ctx context.Context, address string) error, error) {
	client, err := rest.HTTPClientFor(config)
	return func(ctx context.Context, address string) error {
		_, err := get(ctx, client, address, "/readyz")
		return err
	}, err
}

// AliveCheck returns a function that asks the API server at an address whether its process runs. Any answer will do.
// The question waits neither for etcd nor in a queue.
func AliveCheck(config *rest.Config) (func(ctx context.Context, address string) error, error) {
	client, err := rest.HTTPClientFor(config)
	return func(ctx context.Context, address string) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/livez?exclude=etcd", nil)
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}, err
}

// EncryptionCheck returns a function that asks the API server at an address whether it goes by a
// file's contents as its encryption-provider-config. Only its metrics say, by the hash of that file.
func EncryptionCheck(config *rest.Config) (func(ctx context.Context, address string, file []byte) (bool, error), error) {
	client, err := rest.HTTPClientFor(config)
	return func(ctx context.Context, address string, file []byte) (bool, error) {
		metrics, err := get(ctx, client, address, "/metrics")
		return bytes.Contains(metrics, fmt.Appendf(nil, `hash="sha256:%x"`, sha256.Sum256(file))), err
	}, err
}

func get(ctx context.Context, client *http.Client, address, path string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+path, nil)
	if err != nil {
		return nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the API server at %s answers %s", address, resp.Status)
	}
	return body, err
}
