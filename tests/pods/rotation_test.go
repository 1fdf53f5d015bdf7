package pods

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func requireSameContainers(t *testing.T, api *harness.Server, before map[string]corev1.Pod) {
	t.Helper()
	for node, pod := range waitRunning(t, api, "app=web", len(before)) {
		require.Equal(t, before[node].Status.ContainerStatuses[0].ContainerID, pod.Status.ContainerStatuses[0].ContainerID)
		require.Zero(t, pod.Status.ContainerStatuses[0].RestartCount)
	}
}

// mountedCredentialsWork returns a Check that the token and the CA in a Pod's volume, as they are now, reach the API.
func mountedCredentialsWork(api, host *harness.Server, pod corev1.Pod) harness.Check {
	return func(ctx context.Context) error {
		files, err := host.Shell(ctx, "cd /var/lib/kubelet/pods/"+string(pod.UID)+"/volumes/*projected/*/; cat token; echo; cat ca.crt")
		if err != nil {
			return err
		}
		token, ca, _ := strings.Cut(files.Stdout, "\n")
		client, err := kubernetes.NewForConfig(&rest.Config{Host: api.URL(harness.APIPort), BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(ca)}})
		if err != nil {
			return err
		}
		return client.RESTClient().Get().AbsPath("/api").Do(ctx).Error()
	}
}

func TestCARotationUnderPodsAndWrites(t *testing.T) {
	t.Parallel()
	n, app := lab.NewNetwork(t, false), buildImage(t)
	a, b, c := n.Add(t, harness.Full), n.Add(t, harness.EtcdAndAPI), n.Add(t, harness.EtcdOnly)
	d, off := n.Add(t, harness.Agent), n.Add(t, harness.Agent)
	a.Pods = true
	for _, s := range n.Servers {
		if app.place(t, s); s.Role == harness.Agent {
			s.Token, _ = a.ReadToken(t, harness.FileAgentToken)
		}
		s.Start(t)
	}
	a.WaitNode(t, off.Name, harness.IsReady)
	a.Quorate(t, "kubectl", "cordon", off.Name)
	off.Stop(t)
	harness.WriteFile(t, a.Path("server/manifests/web.yaml"), deployment(2))
	web, oldKey := waitRunning(t, a, "app=web", 2), harness.ReadFile(t, d.Path("agent/node.key"))
	// underWrites writes through both API servers, with the kubeconfigs that there are before the work.
	underWrites := func(t *testing.T, work func()) {
		writers := map[*harness.Server]*harness.Writer{a: a.StartWriter(t, 5), b: b.StartWriter(t, 5)}
		work()
		for s, writer := range writers {
			writer.WaitMore(t, 5)
			writes := writer.Stop()
			require.Empty(t, s.OutsideRestarts(t, writes).Failed(), "through %s", s.Name)
			a.RequireStored(t, writes...)
		}
		requireSameContainers(t, a, web)
		for _, host := range []*harness.Server{a, d} {
			require.NoError(t, mountedCredentialsWork(b, host, web[host.Name])(t.Context()), "the Pod on %s", host.Name)
		}
	}

	harness.Step(t, "it waits for an agent that is off, until told not to", func(t *testing.T) {
		underWrites(t, func() {
			require.NoError(t, c.Exits(1, []string{"certificate", "rotate-ca", "--timeout", "1ms"}, "d and e", "tokens have been replaced")(t.Context()))
			b.WaitLog(t, "Restarting for a rotation")
			harness.Eventually(t, "the agent is named", c.Exits(0, []string{"status"}, "waiting for the agent on e;"))
			c.Rotate(t, nil, "certificate", "rotate-ca", "--without", off.Name)
		})
		require.NotEqual(t, oldKey, harness.ReadFile(t, d.Path("agent/node.key")))
	})
	harness.Step(t, "the finish names who is locked out", func(t *testing.T) {
		require.NoError(t, a.Exits(1, []string{"certificate", "rotate-ca", "--finish"}, "\n    e\n", "default/"+web["d"].Name)(t.Context()))
		underWrites(t, func() { c.Rotate(t, nil, "certificate", "rotate-ca", "--finish", "--force") })
		// A kubelet that has just restarted answers before it has listed its Pods.
		harness.Eventually(t, "logs are served", b.Exits(0, []string{"kubectl", "logs", web["d"].Name}, "serving as "+web["d"].Name))
		requireReachEachOther(t, a, web["d"], web["a"])
		require.Equal(t, 1, strings.Count(harness.ReadFile(t, d.Path("agent/client-ca.crt")), "BEGIN"))
	})
	harness.Step(t, "the agent says how to come back", func(t *testing.T) {
		off.Launch(t)
		off.WaitLog(t, "set its token to the full one in server/agent-token")
		off.Stop(t)
		off.Token, _ = a.ReadToken(t, harness.FileAgentToken)
		off.Start(t)
		runPod(t, a, "back", off.Name, appImage)
	})
}
