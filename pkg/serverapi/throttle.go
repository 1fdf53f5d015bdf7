package serverapi

import (
	"net"
	"sync"
	"time"

	"k8s.io/utils/lru"
)

// An address may present a few wrong tokens at once, and after that one in each interval.
const (
	guessBurst    = 5
	guessInterval = 2 * time.Second
	maxAddresses  = 4096
)

// throttle slows down the guessing of tokens, in bounded memory.
type throttle struct {
	mu sync.Mutex
	// paid holds, by address, the time at which its guesses are paid off.
	paid *lru.Cache
}

func newThrottle() *throttle { return &throttle{paid: lru.New(maxAddresses)} }

// charge counts one guess, unless the address has run out.
func (t *throttle) charge(remote string, now time.Time) (refund func(), ok bool) {
	host, _, _ := net.SplitHostPort(remote)
	t.mu.Lock()
	defer t.mu.Unlock()
	entry, _ := t.paid.Get(host)
	paid, ok := entry.(*time.Time)
	if !ok || paid.Before(now) {
		paid = &now
		t.paid.Add(host, paid)
	}
	if paid.Sub(now) > (guessBurst-1)*guessInterval {
		return nil, false
	}
	*paid = paid.Add(guessInterval)
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		*paid = paid.Add(-guessInterval)
	}, true
}
