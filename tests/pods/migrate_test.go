package pods

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// impatient makes a cluster give up on a silent Node, and evict its Pods, within half a minute.
var impatient = []string{
	"--kube-controller-manager-arg=node-monitor-grace-period=20s", "--kube-controller-manager-arg=node-monitor-period=1s",
	"--kube-apiserver-arg=default-unreachable-toleration-seconds=1", "--kube-apiserver-arg=default-not-ready-toleration-seconds=1",
}

func TestControlPlaneMovesUnderRunningPods(t *testing.T) {
	t.Parallel()
	n, app := lab.NewNetwork(t, false), buildImage(t)
	n.Flags = impatient
	// three sets up the next servers, to join the first of them.
	three := func() []*harness.Server {
		servers := []*harness.Server{n.Add(t, harness.Full), n.Add(t, harness.EtcdOnly), n.Add(t, harness.EtcdOnly)}
		for _, s := range servers[1:] {
			s.Join = servers[0].URL(harness.ServerPort)
		}
		return servers
	}
	start := func(t *testing.T, servers []*harness.Server) {
		for _, s := range servers {
			s.Start(t)
		}
	}
	first, second, third, impostor := three(), three(), three(), n.Add(t, harness.EtcdAndAPI)
	agent := n.Add(t, harness.Agent)
	start(t, first)
	agent.Flags = nil
	agent.Token, _ = first[0].ReadToken(t, harness.FileAgentToken)
	app.place(t, agent)
	agent.Start(t)
	// A new Node keeps its not-ready taint for a moment after it is Ready, and this cluster evicts Pods for that.
	first[0].WaitNode(t, agent.Name, harness.IsReady, func(now *corev1.Node) error { return harness.Expect(len(now.Spec.Taints) == 0, "%v", now.Spec.Taints) })
	harness.WriteFile(t, first[0].Path("server/manifests/web.yaml"), deployment(1))
	pod := waitRunning(t, first[0], "app=web", 1)[agent.Name]
	harness.Eventually(t, "any Pod that was evicted is gone", first[0].Exits(0,
		[]string{"kubectl", "get", "pods", "-A", "-o", "jsonpath=<{.items[*].metadata.deletionTimestamp}>"}, "<>"))
	waitRunning(t, first[0], "k8s-app=kube-dns", 1)
	node, err := first[0].Kube(t).CoreV1().Nodes().Get(t.Context(), agent.Name, metav1.GetOptions{})
	require.NoError(t, err)
	containers := tasks(t, agent)

	uses := func(api *harness.Server) harness.Check {
		return func(context.Context) error {
			return harness.Expect(strings.Contains(agent.Notified("STATUS"), api.Addr(harness.APIPort)), "%q", agent.Notified("STATUS"))
		}
	}
	endpointsAre := func(api *harness.Server) harness.Check {
		return api.Exits(0, []string{"kubectl", "get", "endpointslice/kubernetes", "-o", "jsonpath=<{.endpoints[*].addresses[*]}>"}, "<"+api.IP.String()+">")
	}
	untouched := func(t *testing.T, api *harness.Server) {
		t.Helper()
		harness.Eventually(t, "the agent follows", uses(api))
		harness.Eventually(t, "the Endpoints follow", endpointsAre(api))
		harness.Eventually(t, "the Pod serves under its Service's name", fetches(api, pod, "http://web.default.svc.cluster.local", "hello from "+pod.Name))
		api.WaitNode(t, agent.Name, harness.IsReady, func(now *corev1.Node) error { return harness.Expect(now.UID == node.UID, "another Node") })
		now := waitRunning(t, api, "app=web", 1)[agent.Name]
		require.Equal(t, pod.Status.ContainerStatuses[0].ContainerID, now.Status.ContainerStatuses[0].ContainerID)
		require.Nil(t, now.DeletionTimestamp)
		require.ElementsMatch(t, containers, tasks(t, agent))
	}

	harness.Step(t, "an aborted export draws no agent, although it was off", func(t *testing.T) {
		bundle := filepath.Join(n.Dir, "aborted")
		require.Contains(t, first[0].Quorate(t, harness.ExportArgs(bundle, impostor)...), "Told 1 of 1 agents")
		agent.WaitLog(t, "Looking for the new servers")
		agent.Stop(t)
		impostor.Quorate(t, impostor.ImportArgs(bundle)...)
		first[1].Quorate(t, "migrate", "abort", "--destination-never-served")
		impostor.Start(t)
		agent.Start(t)
		first[0].WaitReady(t)
		untouched(t, first[0])
		require.NotContains(t, agent.Log(), "has moved")
		impostor.Stop(t)
	})

	harness.Step(t, "offline, with a gap longer than the cluster's patience", func(t *testing.T) {
		bundle, writer := filepath.Join(n.Dir, "bundle"), first[0].StartWriter(t, 20)
		writer.WaitMore(t, 20)
		first[0].Quorate(t, harness.ExportArgs(bundle, second...)...)
		writes := writer.Stop()
		for _, s := range first {
			s.WaitFenced(t, second[0])
		}
		harness.Consistently(t, "the Pod serves meanwhile", 25*time.Second, answers("http://"+agent.Addr(nodePort)))
		ca := harness.ReadFile(t, first[0].Path(harness.FileServerCA))
		for _, s := range first {
			s.Kill(t)
		}
		second[0].Quorate(t, second[0].ImportArgs(bundle)...)
		start(t, second)
		second[0].RequireStored(t, writes...)
		require.Equal(t, ca, harness.ReadFile(t, second[0].Path(harness.FileServerCA)))
		second[0].WaitLeaseRenewed(t, harness.ControllerManager)
		untouched(t, second[0])
		harness.Consistently(t, "the Node stays Ready for longer than its grace", 22*time.Second, second[0].NodeIs(t, agent.Name, harness.IsReady))
		untouched(t, second[0])
	})

	harness.Step(t, "live, with no failed write", func(t *testing.T) {
		third[0].Join = second[0].URL(harness.ServerPort)
		start(t, third)
		second[1].MakeLeader(t)
		writer := third[0].StartWriter(t, 20)
		output := third[0].Quorate(t, "member", "remove", "--retire", second[0].Name, second[1].Name, second[2].Name)
		moves := harness.Grep(output, "hand leadership over")
		require.Len(t, moves, 1, output)
		require.Regexp(t, fmt.Sprintf("over to [%s%s%s]-", third[0].Name, third[1].Name, third[2].Name), moves[0])
		harness.WaitVoters(t, third...)
		untouched(t, third[0])
		for _, s := range second {
			s.Kill(t)
			third[0].DeleteNode(t, s.Name)
		}
		writer.WaitMore(t, 40)
		writes := writer.Stop()
		require.Empty(t, writes.Failed())
		third[0].RequireStored(t, writes...)
		third[1].WaitBackedUp(t, "file://", third[1].PutKey(t, "key", "backed up"))
		agent.Restart(t)
		untouched(t, third[0])
	})
}
