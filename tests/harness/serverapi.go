package harness

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net/http"
	"os"
	"strings"
)

// Trust returns a TLS configuration that trusts the CA in a file of the data
// dir, and presents no certificate.
func (s *Server) Trust(caFile string) (*tls.Config, error) {
	ca, err := os.ReadFile(s.Path(caFile))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	return &tls.Config{RootCAs: roots}, Expect(roots.AppendCertsFromPEM(ca), "%s holds no certificate", caFile)
}

// Get calls the server API without credentials.
func (s *Server) Get(ctx context.Context, path string) (status int, reply string, err error) {
	return s.call(ctx, http.MethodGet, path, "", "")
}

// GetWith calls the server API with a password.
func (s *Server) GetWith(ctx context.Context, path, password string) (status int, reply string, err error) {
	return s.call(ctx, http.MethodGet, path, password, "")
}

// Post calls the server API with a password, as a joining server would.
func (s *Server) Post(ctx context.Context, path, password, body string) (status int, reply string, err error) {
	return s.call(ctx, http.MethodPost, path, password, body)
}

func (s *Server) call(ctx context.Context, method, path, password, body string) (int, string, error) {
	config, err := s.Trust(FileServerCA)
	if err != nil {
		return 0, "", err
	}
	req, err := http.NewRequestWithContext(ctx, method, s.URL(ServerPort)+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	if password != "" {
		req.SetBasicAuth("server", password)
	}
	client := http.Client{Timeout: Deadline, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = resp.Body.Close() }()
	reply, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(reply), err
}
