package harness

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
)

var failpointsBuild struct {
	sync.Mutex
	binary string
}

// UseFailpoints gives the servers that are added from now on a binary with failpoints.
func (c *Cluster) UseFailpoints(t testing.TB) {
	t.Helper()
	failpointsBuild.Lock()
	defer failpointsBuild.Unlock()
	if failpointsBuild.binary == "" {
		failpointsBuild.binary = Build(t, "failpoints", "TAGS=failpoints")
	}
	c.binary, c.env = failpointsBuild.binary, []string{"QUORATE_FAILPOINTS=" + filepath.Join(c.Dir, "failpoints")}
}

// Arm has the first process that reaches a failpoint killed there.
func (c *Cluster) Arm(t testing.TB, failpoint string) {
	t.Helper()
	WriteFile(t, filepath.Join(c.Dir, "failpoints", failpoint), "")
}

// Disarm reports whether a failpoint was still armed.
func (c *Cluster) Disarm(failpoint string) bool {
	return os.Remove(filepath.Join(c.Dir, "failpoints", failpoint)) == nil
}
