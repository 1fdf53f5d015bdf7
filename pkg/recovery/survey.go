package recovery

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/cluster/identity"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/kube/controlplane"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/recovery/reach"
	"quorate.dev/quorate/pkg/recovery/resetplan"
)

// surveyTimeout outlasts an election, which the stop of this very server may have begun.
const surveyTimeout = 5 * time.Second

type surveyor struct {
	client *serverapi.Client
	stop   context.CancelFunc
	calls  sync.WaitGroup

	mu    sync.Mutex
	asked map[string]bool
	resetplan.Survey
}

// takeSurvey asks the servers at urls, and every server that they name, until one has a quorum.
func takeSurvey(ctx context.Context, authorities pki.Authorities, urls []string, timeout time.Duration) (resetplan.Survey, error) {
	client, err := newClient(authorities)
	if err != nil {
		return resetplan.Survey{}, err
	}
	defer client.Close()
	asking, stop := context.WithTimeout(ctx, timeout)
	defer stop()
	s := &surveyor{client: client, stop: stop, asked: map[string]bool{}}
	s.note(asking, urls, func() {})
	s.calls.Wait()
	return s.Survey, ctx.Err()
}

// note records an answer, and goes on to the servers that it names.
func (s *surveyor) note(ctx context.Context, urls []string, record func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	record()
	for _, url := range urls {
		if !s.asked[url] {
			s.asked[url] = true
			s.calls.Go(func() { s.ask(ctx, url) })
		}
	}
}

func (s *surveyor) ask(ctx context.Context, url string) {
	known, err := serverapi.Recall.Call(ctx, s.client, url, serverapi.None{})
	if errors.Is(err, serverapi.ErrClock) {
		s.note(ctx, nil, func() { s.Clock = err })
	}
	if errors.As(err, new(x509.UnknownAuthorityError)) {
		s.note(ctx, nil, func() { s.UnknownCA = append(s.UnknownCA, url) })
	}
	// A fenced server answers this alone.
	if where, err := serverapi.Locate.Call(ctx, s.client, url, ""); err == nil {
		s.note(ctx, where.Export.NewServers, func() { s.Moves = append(s.Moves, where.Migration) })
	}
	if err != nil {
		return
	}
	s.note(ctx, known.URLs(""), func() { s.Lists = append(s.Lists, known) })
	s.calls.Go(func() { s.askReach(ctx, url) })
	_ = wait.PollUntilContextCancel(ctx, 200*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		alive, err := serverapi.GetRoster.Call(ctx, s.client, url, serverapi.None{})
		if err == nil {
			s.note(ctx, nil, func() { s.QuorumAt, s.Alive = url, alive })
			s.stop()
		}
		return err == nil, nil
	})
}

func (s *surveyor) askReach(ctx context.Context, url string) {
	reaches, err := reach.Route.Call(ctx, s.client, url, serverapi.None{})
	if serverapi.HasStatus(err, http.StatusNotFound) {
		err = errors.New("it runs an older release; stop it, or reset there")
	}
	s.note(ctx, nil, func() {
		if s.Reaches = append(s.Reaches, reaches...); err != nil {
			s.Unread = append(s.Unread, fmt.Errorf("the server at %s does not say how far its log goes (%w)", url, err))
		}
	})
}

// newClient issues itself a certificate, as the data dir may have none or an expired one.
// It is valid for as long as the CA is, so that no server turns it down because of a clock.
func newClient(authorities pki.Authorities) (*serverapi.Client, error) {
	cas, err := certutil.ParseCertsPEM(authorities.CAs[datadir.EtcdPeerCA].Cert)
	if err != nil {
		return nil, err
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	issuer := pki.Issuer{Authorities: &authorities, Lifetime: cas[0].NotAfter.Sub(cas[0].NotBefore)}
	cert, err := issuer.Sign(pki.Leaf{CA: datadir.EtcdPeerCA, User: "quorate-recovery"}, public, cas[0].NotBefore)
	if err != nil {
		return nil, err
	}
	block, _ := pem.Decode(cert)
	return serverapi.NewCertificateClient(authorities.Trusted(datadir.ServerCA), tls.Certificate{Certificate: [][]byte{block.Bytes}, PrivateKey: private}), nil
}

// checkAlone asks a cluster's servers, and returns its history if it may be replaced.
func (h *host) checkAlone(ctx context.Context, authorities pki.Authorities, past resetplan.History) (resetplan.History, error) {
	if err := identity.CheckClock(authorities, time.Now()); err != nil {
		return past, err
	}
	// Whatever answers at this server's own address runs from another data dir.
	s, err := takeSurvey(ctx, authorities, appendNew(append(slices.Clone(past.URLs), h.url()), h.cfg.JoinURL), surveyTimeout)
	if err != nil {
		return past, err
	}
	return past.Check(s)
}

// url is that of this server's server API.
func (h *host) url() string {
	return "https://" + netip.AddrPortFrom(controlplane.New(h.cfg).HostIP(), h.cfg.ServerPort).String()
}
