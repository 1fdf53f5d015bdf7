package takeover

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/pki/token"
	"quorate.dev/quorate/pkg/recovery/k3s"
	"quorate.dev/quorate/pkg/recovery/k3s/datastore"
)

// firstServer is the one that a host follows.
type firstServer struct {
	URL string `json:"url"`
	CA  string `json:"ca"`
}

// askFirstServer finds out, before K3s stops here, that --server is this host's own cluster and will admit it.
func (p *plan) askFirstServer(ctx context.Context) error {
	url, _, err := config.ParseServerURL(p.own.get("server"))
	if err != nil {
		return fmt.Errorf("--server: %w", err)
	}
	p.settings["server"] = []string{url}
	ca, err := p.serverCA()
	p.first = firstServer{url, string(ca)}
	if err != nil {
		return err
	}
	text, err := p.token()
	if err != nil {
		return err
	}
	route, user := k3s.FollowAsServer, token.Server
	if p.role == agentRole {
		route, user = k3s.Follow, token.Agent
	}
	tok, err := token.Parse(text, user)
	if err != nil {
		return errors.New("this host's token is none that quorate knows, such as one from `k3s token create`; give --token the one in server/agent-token in the first server's data dir")
	}
	tok.CAHash, p.settings["token"] = token.HashCA(ca), []string{token.Format(ca, user, tok.Password)}

	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	client, err := serverapi.NewTokenClient(ctx, url, tok)
	if serverapi.HasStatus(err, http.StatusForbidden) {
		return fmt.Errorf("%s has other CAs than this host's K3s cluster; correct --server", url)
	} else if err != nil {
		return fmt.Errorf("%w; the takeover must have finished on the first server, and its port 9345 be open", err)
	}
	defer client.Close()
	welcome, err := route.Call(ctx, client, url, serverapi.None{})
	if err != nil {
		return fmt.Errorf("%s: %w", url, err)
	}
	return p.takeWelcome(welcome, datastore.Applied(p.k3sFile()))
}

// serverCA returns the one that K3s trusts here, in the form in which the first server has stored it.
func (p *plan) serverCA() ([]byte, error) {
	path := p.k3sFile("agent", "server-ca.crt")
	if p.role == serverRole {
		path = p.k3sFile("server", "tls", "server-ca.crt")
	}
	text, err := limited.ReadFile(path, limited.MaxText)
	if err != nil {
		return nil, fmt.Errorf("%w; give --from the data dir of K3s on this host", err)
	}
	certs, err := certutil.ParseCertsPEM(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; copy it from a server", path, err)
	}
	return certutil.EncodeCertificates(certs...)
}
