package serverapi

import (
	"errors"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/pki/token"
)

const here, elsewhere = "127.0.0.2:1", "127.0.0.3:1"

var errWrong = Errorf(http.StatusUnauthorized, "wrong")

// stoppedThrottle returns a throttle whose clock moves only when the test moves it.
func stoppedThrottle() (*throttle, *time.Time) {
	th, now := newThrottle(), time.Now()
	th.now = func() time.Time { return now }
	return th, &now
}

func answer(err error) func() error { return func() error { return err } }

func TestThrottle(t *testing.T) {
	th, now := stoppedThrottle()
	try := func(remote, password string, verdict error) error {
		return th.check(t.Context(), remote, model.AgentToken, password, answer(verdict))
	}
	errNoQuorum := errors.New("no quorum")
	for range 100 {
		require.NoError(t, try(here, "chosen", nil), "right tokens cost nothing")
		require.Equal(t, errNoQuorum, try(here, "chosen", errNoQuorum), "nor do those that could not be checked")
	}
	for range guessBurst {
		require.Equal(t, errWrong, try(here, "guess", errWrong))
	}
	require.Equal(t, errThrottled, try("127.0.0.2:2", "guess", errWrong), "another port is the same caller")
	require.Equal(t, errThrottled, try(here, "chosen", nil), "a right guess must look like a wrong one")
	require.Equal(t, errThrottled, try(here, token.NewPassword(), errWrong))
	require.NoError(t, try(here, token.NewPassword(), nil), "a generated token cannot have been guessed")
	require.Equal(t, errWrong, try(elsewhere, "guess", errWrong))

	*now = now.Add(guessInterval)
	require.Equal(t, errWrong, try(here, "guess", errWrong))
	require.Equal(t, errThrottled, try(here, "guess", errWrong))
}

func TestDeletedAgentsUseUpNoGuesses(t *testing.T) {
	th, _ := stoppedThrottle()
	for range 10 * guessBurst {
		require.Equal(t, errWrong, th.check(t.Context(), here, model.NodePassword, token.NewPassword(), answer(errWrong)))
	}
	require.NoError(t, th.check(t.Context(), here, model.AgentToken, "chosen", answer(nil)))
}

func TestRightTokensAtOnceAllPassAndHoldUpNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th, _ := stoppedThrottle()
		etcdAnswers, results := make(chan struct{}), make(chan error, 50)
		for range cap(results) {
			go func() {
				results <- th.check(t.Context(), here, model.AgentToken, "chosen", func() error { <-etcdAnswers; return nil })
			}()
		}
		synctest.Wait()
		require.Len(t, th.address(here).checks, checksAtOnce)
		require.NoError(t, th.check(t.Context(), elsewhere, model.AgentToken, "chosen", answer(nil)))
		require.NoError(t, th.check(t.Context(), here, model.MetricsToken, "chosen", answer(nil)))
		close(etcdAnswers)
		for range cap(results) {
			require.NoError(t, <-results)
		}
	})
}

func TestGuessingInParallelIsNoFaster(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		th, _ := stoppedThrottle()
		slow := make(chan struct{})
		var right error
		var done sync.WaitGroup
		done.Go(func() {
			right = th.check(t.Context(), here, model.AgentToken, "chosen", func() error { <-slow; return nil })
		})
		synctest.Wait()
		for range guessBurst {
			require.Equal(t, errWrong, th.check(t.Context(), here, model.AgentToken, "guess", answer(errWrong)))
		}
		close(slow)
		done.Wait()
		require.Equal(t, errThrottled, right)
	})
}
