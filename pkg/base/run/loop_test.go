package run

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sirupsen/logrus/hooks/test"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/watched"
)

func TestALoopSaysEachFailureOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, began, full := test.NewGlobal(), time.Now(), errors.New("the disk is full")
		results := []error{full, full, fmt.Errorf("key x: %w", ErrConflict), nil, full, ErrDone}
		require.True(t, Loop{Name: "save", Every: 10 * time.Second, Retry: time.Second}.Run(t.Context(), func(context.Context) (err error) {
			err, results = results[0], results[1:]
			return err
		}))
		require.Equal(t, 14*time.Second, time.Since(began))
		require.Len(t, log.AllEntries(), 2)
		require.Equal(t, "Cannot save: the disk is full", log.LastEntry().Message)
	})
}

func TestALoopMissesNoChangeAndEndsInSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		log, began := test.NewGlobal(), time.Now()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var value watched.Value[int]
		require.False(t, Loop{Name: "count", Every: time.Hour, Wake: value.Changed}.Run(ctx, func(context.Context) error {
			if value.Set(value.Get() + 1); value.Get() == 3 {
				cancel()
			}
			return ctx.Err()
		}))
		require.Zero(t, time.Since(began))
		require.Empty(t, log.AllEntries())
	})
}
