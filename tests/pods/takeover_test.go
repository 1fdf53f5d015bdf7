package pods

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/k3sdata"
	"quorate.dev/quorate/tests/lab"
)

func TestK3sPodsRunOnTheirVolumes(t *testing.T) {
	t.Parallel()
	n, app := lab.NewNetwork(t, false), buildImage(t)
	a, b := n.Add(t, harness.Full), n.Add(t, harness.Agent)
	server := &k3sdata.Cluster{Binary: a.Binary, Store: "kine", Version: "v1.36.1+k3s1", Emulated: "1.36", IP: n.IP}
	server.Start(t)
	server.Kill()
	agent := t.TempDir()
	require.NoError(t, os.Rename(server.Path("storage"), filepath.Join(agent, "storage")))
	harness.WriteFile(t, filepath.Join(agent, "agent/server-ca.crt"), harness.ReadFile(t, server.Path("agent/server-ca.crt")))
	harness.WriteFile(t, filepath.Join(agent, "agent/node-password.txt"), k3sdata.NodePassword+"\n")
	harness.WriteFile(t, filepath.Join(agent, "agent/images/app.tar.gz"), lab.Archive(t, appImage, app.Image))

	for _, s := range n.Servers {
		args := []string{"takeover", "k3s", "--no-install", "--data-dir", s.DataDir, "--node-name", s.Name, "--node-ip", s.IP.String(), "--from", server.Dir}
		if s == b {
			args = append(args, "--from", agent, "--server", a.URL(harness.ServerPort), "--token", server.Token)
		}
		s.Quorate(t, args...)
		s.Pods, s.Token = true, ""
		s.Start(t)
	}
	shop := waitRunning(t, a, "app=shop", 1)["b"]
	require.Regexp(t, `^10\.42\.9\.`, shop.Status.PodIP)
	harness.Eventually(t, "the load balancer leads to the volume's data", lab.Answers("http://"+a.Addr(8000)+"/note", "from K3s"))
	harness.Eventually(t, "names resolve", fetches(a, shop, "http://shop.default.svc.cluster.local:8000", "hello from shop"))

	// With no policy in the cluster, an agent that starts without a server must not close its Pods.
	a.Stop(t)
	b.Restart(t)
	require.NoError(t, lab.Answers("http://"+b.Addr(8000), "hello from shop")(t.Context()))
	a.Start(t)

	a.Quorate(t, "kubectl", "delete", "pod/shop", "pvc/data", "--wait=false")
	harness.Eventually(t, "K3s's volume goes with its claim", a.Lacks("pv/pvc-1"))
	require.NoDirExists(t, a.Path("storage/pvc-1_default_data"))
	require.FileExists(t, filepath.Join(agent, "storage/pvc-1_default_data/note"))
}
