package harness

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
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
	return s.call(ctx, http.MethodGet, path, "", "", "")
}

// GetWith calls the server API with a password.
func (s *Server) GetWith(ctx context.Context, path, password string) (status int, reply string, err error) {
	return s.call(ctx, http.MethodGet, path, "server", password, "")
}

// Post calls the server API with a password, as a joining server would.
func (s *Server) Post(ctx context.Context, path, password, body string) (status int, reply string, err error) {
	return s.call(ctx, http.MethodPost, path, "server", password, body)
}

// A Joiner makes an agent's calls without running one. Nothing is sent to its IPs.
type Joiner struct {
	Node     string   `json:"node"`
	Password string   `json:"password"`
	IPs      []string `json:"ips"`
}

// NewJoiner returns a Joiner with a password of its own.
func NewJoiner(node string, ips ...string) Joiner {
	return Joiner{Node: node, Password: strings.ToLower(rand.Text()), IPs: ips}
}

// Enrol asks a server for the first certificates. A refusal is an error that starts with its status.
func (j Joiner) Enrol(ctx context.Context, via *Server, token string) error {
	return j.post(ctx, via, "/v1/agent/enrol", "agent", token)
}

// Renew is Enrol for later certificates.
func (j Joiner) Renew(ctx context.Context, via *Server) error {
	return j.post(ctx, via, "/v1/agent/renew", j.Node, j.Password)
}

func (j Joiner) post(ctx context.Context, via *Server, path, user, password string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return err
	}
	body, err := json.Marshal(struct {
		Joiner
		PublicKey []byte `json:"publicKey"`
	}{j, public})
	if err != nil {
		return err
	}
	status, reply, err := via.call(ctx, http.MethodPost, path, user, password, string(body))
	return cmp.Or(err, Expect(status == http.StatusOK, "%d %s", status, reply))
}

func (s *Server) call(ctx context.Context, method, path, user, password, body string) (int, string, error) {
	config, err := s.Trust(FileServerCA)
	if err != nil {
		return 0, "", err
	}
	return s.callWith(ctx, config, method, path, user, password, body)
}

// PostAsServer calls the server API with the certificate in the data dir.
func (s *Server) PostAsServer(ctx context.Context, path, body string) (status int, reply string, err error) {
	const peer = "server/tls/etcd/peer-server-client"
	config, err := s.mutualTLS(FileServerCA, peer+".crt", peer+".key")
	if err != nil {
		return 0, "", err
	}
	return s.callWith(ctx, config, http.MethodPost, path, "", "", body)
}

// LogReached asks the server, as another server would, how far it knows a member's log to have been on disk.
func (s *Server) LogReached(ctx context.Context, member string) (uint64, error) {
	_, body, err := s.PostAsServer(ctx, "/v1/member/logs", "{}")
	var reply struct{ Reached map[string]uint64 }
	err = cmp.Or(err, json.Unmarshal([]byte(body), &reply))
	return reply.Reached[member], err
}

func (s *Server) callWith(ctx context.Context, config *tls.Config, method, path, user, password, body string) (int, string, error) {
	req, err := http.NewRequestWithContext(ctx, method, s.URL(ServerPort)+path, strings.NewReader(body))
	if err != nil {
		return 0, "", err
	}
	if password != "" {
		req.SetBasicAuth(user, password)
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

// HasMetric returns a Check that the server's metrics have this line.
func (s *Server) HasMetric(t testing.TB, line string) Check {
	t.Helper()
	_, password := s.ReadToken(t, FileMetricsToken)
	return func(ctx context.Context) error {
		_, metrics, err := s.GetWith(ctx, "/metrics", password)
		name, _, _ := strings.Cut(strings.Fields(line)[0], "{")
		return Expect(strings.Contains(metrics, "\n"+line+"\n"), "%q, %v", Grep(metrics, name), err)
	}
}
