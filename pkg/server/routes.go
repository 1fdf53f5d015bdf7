package server

import (
	"context"
	"errors"
	"net/http"
	"time"

	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/token"
)

// drainTime is how long a member turns clients away after a call to drain. It
// covers the removal; if none comes, the member takes clients again by itself.
const drainTime = 3 * time.Second

type none = serverapi.None

var errNoMember = errors.New("this server does not run that member")

func (s *server) routes() *serverapi.Mux {
	mux := serverapi.NewMux(s.identity.secrets.ServerCA(), s.verifyToken, s.ready)
	serverapi.Admit.Serve(mux, s.admit)
	serverapi.Submit.Serve(mux, s.members.Submit)
	serverapi.Identify.Serve(mux, func(context.Context, none) (serverapi.Server, error) { return s.self, nil })
	serverapi.GetStanding.Serve(mux, func(ctx context.Context, _ none) (serverapi.Standing, error) {
		if !s.cluster.Seen.Get().Serving {
			return serverapi.Standing{}, errors.New("no etcd quorum is in reach")
		}
		return s.cluster.Standing(ctx)
	})
	serverapi.Hold.Serve(mux, func(ctx context.Context, _ none) (none, error) {
		if m := s.cluster.Local.Get(); m != nil {
			return none{}, m.Hold(ctx)
		}
		return none{}, errNoMember
	})
	serverapi.Drain.Serve(mux, func(ctx context.Context, id membership.ID) (none, error) {
		if m := s.cluster.Local.Get(); m != nil && m.ID() == id {
			defer s.cluster.Refresh()
			return none{}, m.Drain(ctx, drainTime)
		}
		return none{}, errNoMember
	})
	return mux
}

func (s *server) verifyToken(_ context.Context, _ serverapi.Access, password string) error {
	switch secrets := s.identity.secrets; {
	case token.Equal(password, secrets.ServerPassword):
		return nil
	case token.Equal(password, secrets.AgentPassword):
		return serverapi.Errorf(http.StatusUnauthorized, "that is the agent token, which admits no server; use the one in server/token")
	}
	return serverapi.Errorf(http.StatusUnauthorized, "the token is wrong; copy it from server/token in a server's data dir")
}

func (s *server) admit(ctx context.Context, a serverapi.Application) (serverapi.Admission, error) {
	if !s.enrolled.Get() {
		return serverapi.Admission{}, errors.New("it is still starting, or has no etcd quorum")
	}
	standing, err := s.cluster.Standing(ctx)
	if err == nil {
		err = s.cluster.CheckName(ctx, a)
	}
	if err != nil {
		return serverapi.Admission{}, err
	}
	return serverapi.Admission{Secrets: s.identity.secrets, Settings: s.identity.state.Settings, Standing: standing}, nil
}
