package serverapi

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/release"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// echo serves a route with a handler that puts its input to the use that a server would.
func echo[In, Out any](mux *Mux, route Route[In, Out], use func(In)) string {
	route.Serve(mux, func(_ context.Context, in In) (out Out, _ error) {
		use(in)
		return out, nil
	})
	return route.Path
}

func FuzzBodies(f *testing.F) {
	mux := NewMux(nil, nil, nil)
	members := quorum.Members{{ID: 1, Name: "a-00000001", Health: quorum.Healthy}}
	paths := []string{
		echo(mux, Submit, func(s MemberRequest) {
			quorum.Rehearse(quorum.View{Leader: 1, Members: members, Requests: s.Requests})
		}),
		echo(mux, Migrate, func(m model.Migration) { _ = m.Merge(1, m).Export.Explain() }),
		echo(mux, RotateToken, func(p model.Password) { model.Tokens{Passwords: map[model.Access]string{}}.Rotated(p) }),
		echo(mux, PrepareRelease, func(t release.Target) { release.Older(t.Version, "v1.0.0") }),
		echo(mux, Admit, func(JoinRequest) {}), echo(mux, Enrol, func(NodeRequest) {}), echo(mux, Drain, func(quorum.ID) {}), echo(mux, Locate, func(string) {}),
	}
	f.Add(`{"requests": [{"want": "Join", "name": "c-00000001", "peerURL": "https://c"}, {"want": "Remove", "id": "1"}, {"want": "Retire", "node": "b"}]}`)
	f.Add(`{"export": {"id": "x", "cluster": "1", "fenced": true}, "revoked": ["y"], "ips": ["::1"], "version": "v1.2.3"}`)
	f.Fuzz(func(t *testing.T, body string) {
		for _, path := range paths {
			req, reply := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body)), httptest.NewRecorder()
			req.TLS = &tls.ConnectionState{VerifiedChains: make([][]*x509.Certificate, 1)}
			mux.ServeHTTP(reply, req)
			require.Contains(t, []int{http.StatusOK, http.StatusBadRequest, http.StatusRequestEntityTooLarge}, reply.Code)
			require.True(t, json.Valid(reply.Body.Bytes()))
		}
	})
}
