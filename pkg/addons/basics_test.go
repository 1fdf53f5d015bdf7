package addons

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestOneFailingSetHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls []string
		failing := func(name string, failures int) step {
			return func(context.Context) error {
				calls = append(calls, name)
				if failures--; failures >= 0 {
					return errors.New("the API is away")
				}
				return nil
			}
		}
		began := time.Now()
		deploy(t.Context(), failing("a", 1), failing("b", 0))
		require.Equal(t, []string{"a", "b", "a", "b"}, calls)
		require.Equal(t, deployPause, time.Since(began))
	})
}
