package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

// askAll asks so often that a backend that is dead, but still in use, is all but sure to be picked.
func askAll(targets []string) {
	for range 20 {
		for _, target := range targets {
			if err := ask(target, 3*time.Second); err != nil {
				log.Fatal(target, ": ", err)
			}
		}
	}
}

func probe(targets []string) {
	for range time.Tick(50 * time.Millisecond) {
		for _, target := range targets {
			go func() {
				began, outcome := time.Now(), "ok"
				if err := ask(target, time.Second); err != nil {
					outcome = err.Error()
				}
				fmt.Println(began.UnixNano(), target, outcome)
			}()
		}
	}
}

// ask uses a new socket, so that the Service picks a backend each time.
func ask(target string, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	switch target {
	case "dns":
		_, err := new(net.Resolver).LookupIP(ctx, "ip4", "kubernetes.default.svc.cluster.local.")
		return err
	case "api":
		address := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
		return get(ctx, "https://"+address+"/version", http.Header{"Authorization": {"Bearer " + string(account("token"))}}, trust())
	}
	return get(ctx, target, http.Header{}, nil)
}

func get(ctx context.Context, url string, header http.Header, config *tls.Config) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	req.Header = header
	// A transport would go on dialling after ctx has ended.
	dial := func(_ context.Context, network, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	resp, err := (&http.Transport{DisableKeepAlives: true, DialContext: dial, TLSClientConfig: config}).RoundTrip(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("status %s", resp.Status)
	}
	return nil
}

var trust = sync.OnceValue(func() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(account("ca.crt"))
	return &tls.Config{RootCAs: roots}
})

// account reads a file of the Pod's service account.
func account(name string) []byte {
	data, err := os.ReadFile("/var/run/secrets/kubernetes.io/serviceaccount/" + name)
	if err != nil {
		log.Fatal(err)
	}
	return data
}
