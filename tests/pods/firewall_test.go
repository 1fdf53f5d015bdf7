package pods

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/kube/node/firewall"
	"quorate.dev/quorate/tests/harness"
)

// It runs in the lab's own network namespace, with a table that no packet passes.
func TestTheKernelTellsOfDeletedRules(t *testing.T) {
	const table = "inet watched"
	for _, deletion := range []string{"flush table " + table, "delete table " + table} {
		ctx, stop := context.WithCancel(t.Context())
		var told atomic.Bool
		ended := make(chan error)
		go func() { ended <- firewall.OnDeletion(ctx, table, func() { told.Store(true) }) }()
		harness.Eventually(t, deletion, func(ctx context.Context) error {
			require.NoError(t, firewall.Apply(ctx, "table "+table+" { chain second { }; chain first { goto second; }; }"))
			require.True(t, firewall.HasGoto(ctx, table, "first"))
			require.NoError(t, firewall.Apply(ctx, deletion))
			require.False(t, firewall.HasGoto(ctx, table, "first"))
			return harness.Expect(told.Load(), "it has not")
		})
		stop()
		require.NoError(t, <-ended)
	}
}
