package pods

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func runsFetchedRelease(s *harness.Server) bool {
	exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", s.PID()))
	return exe == s.Path("server/releases/v0.3.0/quorate")
}

func isCordoned(want bool) harness.NodeCheck {
	return func(n *corev1.Node) error { return harness.Expect(n.Spec.Unschedulable == want, "it is %t", !want) }
}

func TestAgentsFollowTheVersion(t *testing.T) {
	t.Parallel()
	_, releases := harness.NextRelease(t)

	n, app := lab.NewNetwork(t, false), buildImage(t)
	a, b, c := n.Add(t, harness.Full), n.Add(t, harness.Agent), n.Add(t, harness.Agent)
	a.Flags = []string{"--release-source", releases}
	for _, s := range n.Servers {
		app.place(t, s)
		s.Start(t)
	}
	harness.WriteFile(t, a.Path("server/manifests/web.yaml"), deployment(2))
	web := waitRunning(t, a, "app=web", 2)
	progress := func(t *testing.T, pattern string) {
		t.Helper()
		harness.Eventually(t, "the rollout says "+pattern, a.ConditionIs(t, "Progressing", pattern))
	}

	harness.Step(t, "agents stay as they are unless asked", func(t *testing.T) {
		a.Declare(t, `{"version": "v0.3.0"}`)
		a.WaitLog(t, "Restarting as release")
		harness.Eventually(t, "the server is upgraded", a.SpecIsMet(t))
		require.True(t, runsFetchedRelease(a))
		require.NoDirExists(t, b.Path("server/releases"))
	})
	harness.Step(t, "a drain honours a disruption budget", func(t *testing.T) {
		a.Quorate(t, "kubectl", "create", "poddisruptionbudget", "web", "--selector", "app=web", "--min-available", "2")
		a.Declare(t, `{"agents": {"upgrade": true, "drain": true}}`)
		progress(t, "draining b: a disruption budget keeps Pod default/"+web["b"].Name)
		a.WaitNode(t, b.Name, isCordoned(true))
		require.False(t, runsFetchedRelease(b))
	})
	harness.Step(t, "a release that fails is rolled back, and stops the rollout", func(t *testing.T) {
		// The release has passed its checks by now, and fails only when it is started.
		binary := b.Path("server/releases/v0.3.0/quorate")
		require.NoError(t, os.Remove(binary))
		require.NoError(t, os.WriteFile(binary, []byte("#!/bin/sh\nexit 1\n"), 0o755))
		a.Quorate(t, "kubectl", "delete", "poddisruptionbudget", "web")
		failed := a.ConditionIs(t, "Progressing", "AgentUpgradeFailed b did not become Ready on v0.3.0, and is back on v0.2")
		harness.Eventually(t, "the rollout halts", func(ctx context.Context) error {
			if !b.Running() { // as its init system would
				b.Launch(t)
			}
			return failed(ctx)
		})
		a.WaitNode(t, b.Name, isCordoned(false))
		evicted := web["b"]
		web = waitRunning(t, a, "app=web", 2)
		require.NotEqual(t, evicted.UID, web["b"].UID)
		require.NoDirExists(t, c.Path("server/releases"))
		require.NoError(t, a.Exits(1, []string{"status"}, "b did not become Ready")(t.Context()))
	})
	harness.Step(t, "the next try upgrades one after the other, and Pods keep running", func(t *testing.T) {
		a.Declare(t, `{"agents": {"upgrade": false, "drain": false}}`)
		harness.Eventually(t, "the agent has forgotten the failure", func(context.Context) error {
			state := harness.ReadFile(t, b.Path("server/releases/state.json"))
			return harness.Expect(!strings.Contains(state, "dropped"), "%s", state)
		})
		a.Declare(t, `{"agents": {"upgrade": true}}`)
		progress(t, "waiting for b to be Ready")
		require.NoDirExists(t, c.Path("server/releases"))
		progress(t, "waiting for c to be Ready")
		harness.Eventually(t, "all is done", a.SpecIsMet(t))
		require.True(t, runsFetchedRelease(b) && runsFetchedRelease(c))
		requireSameContainers(t, a, web)
		c.Restart(t)
		require.True(t, runsFetchedRelease(c))
	})
}
