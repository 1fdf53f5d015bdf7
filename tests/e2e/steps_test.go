package e2e

import (
	"testing"
	"time"

	"quorate.dev/quorate/tests/harness"
)

// reactionTime is how long a test watches for something that a controller would do at once.
const reactionTime = 2 * time.Second

// startSmall starts the cheapest three voters with an API: a serves it, b and c run etcd alone.
func startSmall(t *testing.T) *harness.Cluster {
	t.Helper()
	return harness.Start(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
}
