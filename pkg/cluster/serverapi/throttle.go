package serverapi

import (
	"context"
	"net"
	"net/http"
	"regexp"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"quorate.dev/quorate/pkg/cluster/model"
)

// An address may present a few wrong tokens at once, and after that one in each interval.
const (
	guessBurst    = 5
	guessInterval = 2 * time.Second
	maxAddresses  = 4096
	// checksAtOnce keeps the checks of one address from queueing up in front of everybody else's.
	checksAtOnce = 8
)

var (
	errThrottled = Errorf(http.StatusTooManyRequests, "too many wrong tokens came from this address; wait a moment")
	// generated matches what token.NewPassword makes: 130 random bits, which nobody can guess at any rate.
	generated = regexp.MustCompile(`^[a-z2-7]{26}$`)
)

// throttle slows down the guessing of tokens, in bounded memory. Right tokens cost nothing.
type throttle struct {
	now func() time.Time

	mu        sync.Mutex
	addresses *lru.Cache
}

// address is what the throttle knows of one.
type address struct {
	guesses *rate.Limiter
	checks  chan struct{}
}

func newThrottle() *throttle { return &throttle{now: time.Now, addresses: lru.New(maxAddresses)} }

func (t *throttle) address(remote string) *address {
	host, _, _ := net.SplitHostPort(remote)
	t.mu.Lock()
	defer t.mu.Unlock()
	if known, ok := t.addresses.Get(host); ok {
		return known.(*address)
	}
	a := &address{guesses: rate.NewLimiter(rate.Every(guessInterval), guessBurst), checks: make(chan struct{}, checksAtOnce)}
	t.addresses.Add(host, a)
	return a
}

// check returns what verify says of a password, unless the caller's address has run out of guesses.
//
// A generated password passes even then. Many hosts may share the address, behind
// a NAT or a load balancer, and one with a wrong token must not lock out the rest.
func (t *throttle) check(ctx context.Context, remote string, access model.Access, password string, verify func() error) error {
	from := t.address(remote)
	barred := func() bool { return !generated.MatchString(password) && from.guesses.TokensAt(t.now()) < 1 }
	if barred() {
		return errThrottled
	}
	if access != model.MetricsToken { // its check needs no etcd, and must not wait for those that do
		select {
		case from.checks <- struct{}{}:
			defer func() { <-from.checks }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := verify()
	// Judged after the check too, so that guessing in parallel is no faster.
	switch {
	case err == nil && barred():
		return errThrottled
	case Final(err) && access == model.NodePassword && generated.MatchString(password):
		// An agent whose Node was deleted. It is not guessing, and has to hear why it is refused.
	case Final(err) && !from.guesses.AllowN(t.now(), 1):
		return errThrottled
	}
	return err
}
