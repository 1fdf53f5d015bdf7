//go:build bench

package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"quorate.dev/quorate/tests/harness"
)

// controllers are the programs of which one server's is active. Their Leases have the same names.
var controllers = []string{harness.ControllerManager, harness.Scheduler}

// replaceUnderPods kills quorate on all hosts, and runs upstream's programs on the data and the Pods that it leaves.
// The first server gets the active controllers, and agents use the second's API.
func replaceUnderPods(t *testing.T, servers []*harness.Server, agents ...*harness.Server) *stock {
	s := newStock(t, servers)
	var runtimes, rest []func()
	for _, host := range slices.Concat(servers, agents) {
		for _, child := range host.Children() {
			args, env := procList(t, child, "cmdline")[1:], procList(t, child, "environ")
			switch child.Name {
			case harness.APIServer, harness.ControllerManager, harness.Scheduler:
				s.flags[child.Name+host.Name] = slices.DeleteFunc(args, func(arg string) bool {
					return tuning.MatchString(arg) && !strings.HasPrefix(arg, "--encryption-provider-config=") // which the data needs
				})
			case harness.Kubelet, "kube-proxy":
				rest = append(rest, func() { s.runFile(filepath.Join(s.bin, child.Name), host, env, args) })
			case "flanneld":
				rest = append(rest, func() { s.runFile(host.Path("data/current/bin/flanneld"), host, env, args) })
			case "containerd":
				runtimes = append(runtimes, func() { s.runFile(host.Path("data/current/bin/containerd"), host, env, args) })
			}
		}
	}
	for _, host := range slices.Concat(agents, servers) {
		host.Kill(t)
	}
	for _, host := range agents {
		pointNodeAt(t, host, servers[1])
	}
	for _, host := range servers {
		pointNodeAt(t, host, host)
		require.NoError(t, os.Rename(host.Path(filepath.Dir(harness.FileMember)), host.Path("stock")))
		s.etcd(host, "existing")
	}
	for _, start := range runtimes {
		start()
	}
	harness.WaitVoters(t, servers...)
	for _, host := range servers {
		s.startAPI(host, time.Now())
	}
	for _, start := range rest {
		start()
	}
	s.startControllers()
	return s
}

// pointNodeAt has a host's kubelet, kube-proxy and flannel use one server, in place of quorate's balancer.
func pointNodeAt(t *testing.T, host, server *harness.Server) {
	files, _ := filepath.Glob(host.Path("agent/*.kubeconfig"))
	require.NotEmpty(t, files)
	for _, file := range files {
		config, err := clientcmd.LoadFromFile(file)
		require.NoError(t, err)
		for _, cluster := range config.Clusters {
			cluster.Server = server.URL(harness.APIPort)
		}
		require.NoError(t, clientcmd.WriteToFile(*config, file))
	}
}

func (s *stock) startControllers() {
	first := s.hosts[0]
	leases := first.Kube(s.t).CoordinationV1().Leases(metav1.NamespaceSystem)
	for _, program := range controllers {
		require.NoError(s.t, leases.Delete(s.t.Context(), program, metav1.DeleteOptions{})) // its holder was killed
		s.run(program, first, s.flags[program+first.Name]...)
	}
	harness.Eventually(s.t, "the first server's controllers are active", runsControllers(s.t, first, first))
	for _, host := range s.hosts[1:] {
		for _, program := range controllers {
			s.run(program, host, s.flags[program+host.Name]...)
		}
	}
}

// runsControllers is a Check that a host holds both Leases. Its host name must be its Node's.
func runsControllers(t *testing.T, via, host *harness.Server) harness.Check {
	leases := via.Kube(t).CoordinationV1().Leases(metav1.NamespaceSystem)
	return func(ctx context.Context) error {
		for _, name := range controllers {
			lease, err := leases.Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			if node, _, _ := strings.Cut(holderOf(lease), "_"); node != host.Name {
				return fmt.Errorf("%q holds the Lease %s", holderOf(lease), name)
			}
		}
		return nil
	}
}

// terminate stops a host's control plane, each part before the one that it needs.
func (s *stock) terminate(host *harness.Server) {
	for _, programs := range [][]string{controllers, {harness.APIServer}, {"etcd"}} {
		for _, program := range programs {
			require.NoError(s.t, s.running[program+host.Name].Process.Signal(syscall.SIGTERM))
		}
		for _, program := range programs {
			cmd := s.running[program+host.Name]
			limit := time.AfterFunc(harness.Deadline, func() { _ = cmd.Process.Kill() })
			_, _ = cmd.Wait(), limit.Stop()
		}
	}
}
