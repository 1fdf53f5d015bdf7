package pods

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/kube/node/cri"
	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// Debian 12 has containerd 1.6. No kubelet runs here, as the lab's hosts have no systemd to ask for cgroups.
func TestTheCgroupDriverOfAHostsContainerd(t *testing.T) {
	t.Parallel()
	program, err := exec.Command("../../scripts/tools.sh", "containerd").Output()
	require.NoError(t, err, "scripts/tools.sh cannot install containerd")
	n := lab.NewNetwork(t, false)
	for _, systemd := range []bool{true, false} {
		host, dir := n.Add(t, harness.Agent), t.TempDir()
		config, socket := filepath.Join(dir, "config.toml"), filepath.Join(n.Dir, host.Name+".sock")
		harness.WriteFile(t, config, fmt.Sprintf(`version = 2
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = %t }
`, systemd))
		stop := host.Background(t, strings.TrimSpace(string(program)), "--config", config, "--address", socket)
		harness.Eventually(t, "it tells its driver", func(ctx context.Context) error {
			uses, err := cri.UsesSystemd(ctx, socket)
			return harness.Expect(err == nil && uses == systemd, "%t, %v", uses, err)
		})
		stop()
	}
}
