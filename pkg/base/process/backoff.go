package process

import (
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	firstDelay = 250 * time.Millisecond
	// maxDelay is short because it adds to the recovery from an outage of etcd.
	maxDelay = 15 * time.Second
)

// StableRun is how long a child must live for earlier exits to be forgotten.
const StableRun = time.Minute

// backoff doubles the delay between starts. The zero value is ready.
type backoff struct{ delays wait.Backoff }

// next returns the delay after a run of the given length.
func (b *backoff) next(ran time.Duration) time.Duration {
	if ran >= StableRun || b.delays.Duration == 0 {
		b.delays = wait.Backoff{Duration: firstDelay, Factor: 2, Cap: maxDelay, Steps: math.MaxInt}
	}
	return b.delays.Step()
}
