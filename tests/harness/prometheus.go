package harness

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"path/filepath"
	"testing"
)

// Prometheus is a real one.
type Prometheus struct{ address string }

// StartPrometheus runs one on this server's host until the test ends.
func (s *Server) StartPrometheus(t testing.TB, configFile string) *Prometheus {
	t.Helper()
	p := &Prometheus{address: s.Addr(9090)}
	s.Background(t, Tool(t, "prometheus"), "--config.file", configFile, "--web.listen-address", p.address,
		"--storage.tsdb.path", filepath.Join(s.home, "prometheus"))
	return p
}

// Finds returns a Check that a query has a result.
func (p *Prometheus) Finds(query string) Check {
	return func(ctx context.Context) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+p.address+"/api/v1/query?query="+url.QueryEscape(query), nil)
		if err != nil {
			return err
		}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		var reply struct {
			Error string
			Data  struct{ Result []json.RawMessage }
		}
		if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil {
			return err
		}
		return Expect(len(reply.Data.Result) > 0, "no result for %s %s", query, reply.Error)
	}
}
