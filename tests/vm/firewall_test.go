//go:build vm

package vm

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// testFirewalls starts each firewall on a machine that serves, with the commands of docs/hosts.md.
func testFirewalls(t *testing.T, m *machine) {
	if arch != runtime.GOARCH {
		t.Skip("only a disk for this host's own architecture has the firewalls")
	}
	// A new Pod needs new rules, and the restarted CoreDNS has to reach the API before it answers.
	serveAnew := func(t *testing.T) {
		m.Quorate(t, "kubectl", "delete", "pod", "--namespace", "kube-system", "--selector", "k8s-app=kube-dns", "--grace-period=1")
		m.awaitServing(t)
	}
	harness.Step(t, "Docker", func(t *testing.T) {
		// Docker sets its policy only where it is the one to turn forwarding on, as when it starts first.
		m.run(t, "sysctl -w net.ipv4.ip_forward=0; systemctl start docker")
		require.Contains(t, m.run(t, "iptables -S FORWARD"), "-P FORWARD DROP")
		serveAnew(t)
		m.run(t, "systemctl stop docker docker.socket")
	})
	harness.Step(t, "ufw", func(t *testing.T) {
		m.run(t, "ufw allow 22,6443,9345/tcp; ufw allow from 10.42.0.0/16; ufw --force enable; ufw reload")
		require.Contains(t, m.run(t, "ufw status verbose"), "deny (incoming), allow (outgoing), deny (routed)")
		serveAnew(t)
		m.run(t, "ufw disable")
	})
	harness.Step(t, "firewalld", func(t *testing.T) {
		const remedy = "firewall-cmd --permanent --zone=trusted --add-source=10.42.0.0/16 && firewall-cmd --reload"
		m.run(t, "systemctl start firewalld; firewall-cmd --permanent --add-port=6443/tcp --add-port=9345/tcp")
		require.Contains(t, m.run(t, "quorate check-config || true"), remedy)
		m.run(t, remedy)
		require.NotContains(t, m.run(t, "quorate check-config"), "firewall-cmd")
		serveAnew(t)
	})
}
