package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/base/limited"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/pki/token"
)

var errLeftOut = fmt.Errorf("%w with a CA that this agent knows, as after a rotation that it has missed; "+
	"set its token to the full one in server/agent-token on a server, and restart it", errNoServer)

// catchUp enrols again if the token pins a CA that is new to this agent. One that it has known
// may have leaked, and a bare password proves nothing, so neither can take it away from its cluster.
func (a *agent) catchUp(ctx context.Context) error {
	tok, _ := token.Parse(a.cfg.Token, token.Agent)
	known := a.state.Get().CAHashes
	if ca, err := limited.ReadFile(a.dir.NodeCA(datadir.ServerCA), limited.MaxText); err == nil && len(known) == 0 {
		known = []string{token.HashCA(ca)} // it has enrolled with an older server
	}
	if tok.CAHash == "" || len(known) == 0 || slices.Contains(known, tok.CAHash) {
		return errLeftOut
	}
	failure := errLeftOut
	for _, url := range a.serverURLs() {
		err := a.obtain(func(request serverapi.NodeRequest) (grant serverapi.NodeGrant, err error) {
			ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
			defer cancel()
			client, err := serverapi.NewTokenClient(ctx, url, tok)
			if err != nil {
				return grant, err
			}
			defer client.Close()
			if grant, err = serverapi.Enrol.Call(ctx, client, url, request); err == nil && !slices.Contains(grant.CAHashes, known[0]) {
				err = fmt.Errorf("%s belongs to another cluster; to join that one, give another --data-dir", url)
			}
			return grant, err
		})
		if err == nil {
			return nil
		}
		failure = fmt.Errorf("%w (with the present token: %v)", errLeftOut, err) //nolint:errorlint // a refusal must not end the agent
	}
	return failure
}

// noteLeftOut takes the result of a call to the servers.
func (a *agent) noteLeftOut(err error) {
	leftOut := errors.Is(err, errLeftOut)
	if leftOut {
		a.leftOutLog.Warnf("This agent cannot take part: %v", err)
	}
	if leftOut != a.leftOut.Get() {
		a.leftOut.Set(leftOut)
	}
}
