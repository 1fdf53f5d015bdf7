//go:build vm

package vm

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

const (
	appImage = "localhost/test/app:1"
	nodePort = 30080
)

// workload has one Pod on the machine a.
var workload = fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: web, labels: {app: web}}
spec:
  nodeName: a
  containers: [{name: web, image: %q, imagePullPolicy: Never, resources: {requests: {memory: 32Mi}, limits: {memory: 64Mi, cpu: 500m}}}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  type: NodePort
  selector: {app: web}
  ports: [{port: 80, targetPort: 8080, nodePort: %d}]
`, appImage, nodePort)

func TestPods(t *testing.T) {
	n := lab.NewNetwork(t, false)
	m := boot(t, n, harness.Full)
	image, _ := lab.App(t, arch)
	m.feed(t, "mkdir -p "+dataDir+"/agent/images; cat >"+dataDir+"/agent/images/app.tar.gz", lab.Archive(t, appImage, image))
	// Emulation is so slow that these two would keep losing their leases, and starting again.
	m.installByScript(t, "kube-controller-manager-arg: [leader-elect=false]\nkube-scheduler-arg: [leader-elect=false]\n")
	t.Log(m.run(t, "uname -srm; quorate check-config"))

	harness.Step(t, "a Pod reaches its Service by name", func(t *testing.T) {
		manifest := filepath.Join(n.Dir, "workload.yaml")
		harness.WriteFile(t, manifest, workload)
		await(t, "the workload is applied", m.Exits(0, []string{"kubectl", "apply", "-f", manifest}))
		m.awaitServing(t)
	})
	harness.Step(t, "cgroup v2 holds the Pod to its limits", func(t *testing.T) {
		require.Equal(t, "67108864\n50000 100000", m.run(t, `cd "/sys/fs/cgroup$(sed -n 's/^0:://p' /proc/"$(pgrep -ox app)"/cgroup)"; cat memory.max cpu.max`))
	})
	harness.Step(t, "the OOM killer comes to etcd last", func(t *testing.T) {
		require.Equal(t, "-999", m.run(t, `cat /proc/"$(systemctl show --value --property MainPID quorate)"/oom_score_adj`))
		require.Equal(t, "-998", m.run(t, `cat /proc/"$(pgrep -of '^[^ ]*kube-apiserver')"/oom_score_adj`))
		m.run(t, `test "$(cat /proc/"$(pgrep -ox app)"/oom_score_adj)" -gt 0`)
	})
	harness.Step(t, "the Pod outlives its server's removal and rejoin", func(t *testing.T) {
		before := m.container(t)
		b := n.Add(t, harness.EtcdAndAPI)
		b.Launch(t)
		await(t, "b has joined", func(context.Context) error {
			return harness.Expect(b.Notified("READY") == "1", "%s", b.Notified("STATUS"))
		})
		old := m.Member(t)
		m.remove(t, b, old)
		m.run(t, "systemctl restart quorate")
		m.awaitRejoined(t, b, old)
		m.awaitServing(t)
		require.Equal(t, before.ContainerID, m.container(t).ContainerID)

		// The machine goes on alone, so that nothing else can bring its data back.
		other := b.Member(t)
		m.SetRemove(t, b.Name, "true")
		await(t, "b's member is removed", m.NodeIs(t, b.Name, harness.ShowsRemoved(other)))
		b.Stop(t)
	})
	harness.Step(t, "all comes back after a reboot", func(t *testing.T) {
		m.reboot(t)
		m.awaitService(t)
		m.awaitServing(t)
	})
	harness.Step(t, "and after a power cut", func(t *testing.T) {
		m.cutPower()
		m.powerOn(t)
		m.awaitService(t)
		m.awaitServing(t)
	})
	t.Run("firewalls", func(t *testing.T) { testFirewalls(t, m) })
}

// awaitServing waits until the Pod reaches itself through DNS and its Service, and a neighbour reaches it through the node port.
func (m *machine) awaitServing(t *testing.T) {
	t.Helper()
	const answer = "hello from web"
	await(t, "the Pod reaches its Service", m.Exits(0, []string{"kubectl", "exec", "web", "--", "/app", "http://web.default"}, answer))
	await(t, "the node port answers", lab.Answers("http://"+m.Addr(nodePort), answer))
}

func (m *machine) container(t *testing.T) corev1.ContainerStatus {
	t.Helper()
	pod, err := m.Kube(t).CoreV1().Pods(metav1.NamespaceDefault).Get(t.Context(), "web", metav1.GetOptions{})
	require.NoError(t, err)
	require.Len(t, pod.Status.ContainerStatuses, 1)
	return pod.Status.ContainerStatuses[0]
}

// remove has the machine's member removed, by annotating its Node through another server.
func (m *machine) remove(t *testing.T, api *harness.Server, member harness.Member) {
	t.Helper()
	await(t, "the Node names its member", api.NodeIs(t, m.Name, harness.Describes(m.Server, member)))
	api.SetRemove(t, m.Name, "true")
	await(t, "the member is removed", api.NodeIs(t, m.Name, harness.ShowsRemoved(member)))
	m.await(t, "test -e "+filepath.Join(dataDir, harness.FileTombstone))
}

// awaitRejoined asserts that a server that is ready has a new member that votes, and waits until its Node says so.
func (m *machine) awaitRejoined(t *testing.T, api *harness.Server, old harness.Member) {
	t.Helper()
	member := harness.RequireNewMember(t, m.Server, old)
	await(t, "the Node shows the new member", api.NodeIs(t, m.Name, harness.ShowsRejoined(m.Server, member)))
}
