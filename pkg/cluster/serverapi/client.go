package serverapi

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/token"
)

const maxReply = 16 << 20

// ErrClock means that a server's certificate is not valid at the time that this host's clock shows.
var ErrClock = errors.New("this host's clock disagrees with that server's certificate; set the clocks of both")

// Client calls the server API of any server of one cluster.
type Client struct {
	http   *http.Client
	caller Caller
	// cluster, if set, returns the only cluster whose servers may answer.
	cluster func() quorum.ID
}

// Within returns a client whose calls are refused by the servers of any other cluster, even one with the same keys.
func (c *Client) Within(cluster func() quorum.ID) *Client {
	return &Client{http: c.http, caller: c.caller, cluster: cluster}
}

// NewCertificateClient returns a client that trusts a server CA, and presents a certificate from etcd's peer CA.
func NewCertificateClient(serverCA []byte, cert tls.Certificate) *Client {
	return &Client{http: newHTTPClient(&tls.Config{RootCAs: poolOf(serverCA), Certificates: []tls.Certificate{cert}})}
}

// NewClient returns a client with the credentials of the server that owns dir.
func NewClient(dir datadir.Dir) (*Client, error) {
	config, err := pki.ClientTLS(dir.CA(datadir.ServerCA).Cert, dir.Leaf(datadir.EtcdPeer))
	if err != nil {
		return nil, err
	}
	return &Client{http: newHTTPClient(config)}, nil
}

// NewNodeClient returns a client with the password of the agent that owns dir.
func NewNodeClient(dir datadir.Dir, node, password string) (*Client, error) {
	roots, err := pki.ReadPool(dir.NodeCA(datadir.ServerCA))
	if err != nil {
		return nil, err
	}
	return &Client{http: newHTTPClient(&tls.Config{RootCAs: roots}), caller: Caller{node, password}}, nil
}

// NewPasswordClient returns a client that trusts a server CA, and presents a token.
func NewPasswordClient(serverCA []byte, tok token.Token) *Client {
	return &Client{http: newHTTPClient(&tls.Config{RootCAs: poolOf(serverCA)}), caller: Caller{string(tok.User), tok.Password}}
}

func poolOf(cas []byte) *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(cas)
	return pool
}

// Trusting returns a client with the same credentials, for a host that serves a certificate of its own.
func (c *Client) Trusting(certificate []byte) *Client {
	config := c.http.Transport.(*http.Transport).TLSClientConfig.Clone()
	config.RootCAs = poolOf(certificate)
	return &Client{http: newHTTPClient(config)}
}

// NewTokenClient fetches the CA of the server at url and returns a client that
// trusts it and presents tok. The password is sent only to a server that proves
// itself under that CA, and if tok pins a CA, only under that one.
func NewTokenClient(ctx context.Context, url string, tok token.Token) (*Client, error) {
	blind := &Client{http: newHTTPClient(&tls.Config{InsecureSkipVerify: true})}
	defer blind.Close()
	ca, err := blind.do(ctx, http.MethodGet, url+"/cacerts", nil)
	roots := x509.NewCertPool()
	if Final(err) || (err == nil && !roots.AppendCertsFromPEM(pki.FirstCert(ca))) {
		return nil, Errorf(http.StatusNotFound, "%s is not a quorate server; point --server at port 9345 of one", url)
	} else if err != nil {
		return nil, err
	}
	if hash := token.HashCA(ca); tok.CAHash != "" && tok.CAHash != hash {
		return nil, Errorf(http.StatusForbidden,
			"the token's CA hash %.12s... is not that of %s (%.12s...), so they belong to different clusters, or the token is from before a CA rotation; check --server, or copy the token from that server's data dir",
			tok.CAHash, url, hash)
	}
	return &Client{http: newHTTPClient(&tls.Config{RootCAs: roots}), caller: Caller{string(tok.User), tok.Password}}, nil
}

// Certificate returns that of the server API at HOST:PORT, if it is from serverCA. It sends no request.
func Certificate(ctx context.Context, address string, serverCA []byte) (*x509.Certificate, error) {
	dialer := tls.Dialer{Config: &tls.Config{RootCAs: poolOf(serverCA), ServerName: pki.ServerAPIName}}
	conn, err := dialer.DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	return conn.(*tls.Conn).ConnectionState().PeerCertificates[0], nil
}

func newHTTPClient(config *tls.Config) *http.Client {
	config.ServerName = pki.ServerAPIName
	return &http.Client{
		Timeout:       handlerTimeout + 5*time.Second,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			TLSClientConfig:     config,
			DialContext:         (&net.Dialer{Timeout: 3 * time.Second}).DialContext,
			TLSHandshakeTimeout: 5 * time.Second,
			IdleConnTimeout:     time.Minute,
		},
	}
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Call calls the route on the server at url.
func (r Route[In, Out]) Call(ctx context.Context, c *Client, url string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	reply, err := c.do(ctx, http.MethodPost, url+r.Path, body)
	if err != nil {
		return out, err
	}
	err = json.Unmarshal(reply, &out)
	return out, err
}

// An Answer is one server's reply, or the reason why there is none.
type Answer[Out any] struct {
	Reply Out
	Err   error
}

// CallEach calls the route on several servers at once, and yields each URL with its
// answer, as they arrive. Leaving the loop early cancels the calls that remain.
func (r Route[In, Out]) CallEach(ctx context.Context, c *Client, urls []string, in In) iter.Seq2[string, Answer[Out]] {
	return func(yield func(string, Answer[Out]) bool) {
		type arrival struct {
			url    string
			answer Answer[Out]
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		arrivals := make(chan arrival, len(urls))
		for _, url := range urls {
			go func() {
				reply, err := r.Call(ctx, c, url, in)
				arrivals <- arrival{url, Answer[Out]{reply, err}}
			}()
		}
		for range urls {
			if a := <-arrivals; !yield(a.url, a.answer) {
				return
			}
		}
	}
}

// CallAll is CallEach for a caller that wants only the replies.
func (r Route[In, Out]) CallAll(ctx context.Context, c *Client, urls []string, in In) iter.Seq2[string, Out] {
	return func(yield func(string, Out) bool) {
		for url, answer := range r.CallEach(ctx, c, urls, in) {
			if answer.Err == nil && !yield(url, answer.Reply) {
				return
			}
		}
	}
}

func (c *Client) do(ctx context.Context, method, url string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if c.caller.Password != "" {
		req.SetBasicAuth(c.caller.User, c.caller.Password)
	}
	if c.cluster != nil {
		req.Header.Set(clusterHeader, c.cluster().String())
	}
	resp, err := c.http.Do(req)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return nil, fmt.Errorf("%w (%w)", ErrClock, err)
	} else if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	return readReply(url, resp)
}

// Download copies what a Stream sends.
func (c *Client) Download(ctx context.Context, url string, to io.Writer) error {
	file, err := c.Open(ctx, url)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	_, err = io.Copy(to, file)
	return err
}

// Open is Download for a caller that reads by itself.
func (c *Client) Open(ctx context.Context, url string) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	if c.caller.Password != "" {
		req.SetBasicAuth(c.caller.User, c.caller.Password)
	}
	patient := *c.http
	patient.Timeout = transferTimeout
	resp, err := patient.Do(req)
	if err != nil {
		return nil, err
	} else if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	_, err = readReply(url, resp)
	return nil, err
}

func readReply(url string, resp *http.Response) ([]byte, error) {
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil || resp.StatusCode == http.StatusOK {
		return reply, err
	}
	refusal := &Error{Status: resp.StatusCode}
	if json.Unmarshal(reply, refusal) != nil || refusal.Message == "" {
		refusal.Message = fmt.Sprintf("%s answered %s", url, resp.Status)
	}
	return nil, refusal
}
