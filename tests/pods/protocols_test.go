package pods

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func TestServicesOutlastRestartsWithoutEtcProtocols(t *testing.T) {
	t.Parallel()
	a := lab.NewNetwork(t, false).Add(t, harness.Full)
	a.Pods = true
	buildImage(t).place(t, a)
	shell(t, a, "rm -f /etc/protocols /etc/services") // from the host's own overlay
	harness.WriteFile(t, a.Path("server/manifests/web.yaml"), deployment(1))
	a.Start(t)
	web := waitRunning(t, a, "app=web", 1)["a"]
	a.Apply(t, `apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec: {podSelector: {}, ingress: [{ports: [{port: 8080}, {port: 1, protocol: UDP}, {port: 1, protocol: SCTP}]}]}
---
apiVersion: v1
kind: Pod
metadata: {name: web-edge, labels: {app: edge}}
spec: {containers: [{name: web, image: "`+appImage+`", ports: [{containerPort: 8080, hostPort: 8099}]}]}`)
	requireAllAnswer := func() {
		t.Helper()
		harness.Eventually(t, "a Service answers to its name", fetches(a, web, "http://web.default.svc.cluster.local", "hello from web-"))
		harness.Eventually(t, "the NodePort answers", answers("http://"+a.Addr(nodePort)))
		harness.Eventually(t, "the hostPort answers", answers("http://"+a.Addr(8099)))
		harness.Eventually(t, "the policy is in force", shellShows(a, "nft list table inet quorate-policy", "sctp dport"))
	}
	requireAllAnswer()
	require.NoError(t, shellShows(a, "nft list map ip kube-proxy service-ips", ` \. 17 \. 53 `)(t.Context()), "this host's nft lists numbers")

	for port := 7001; port <= 7002; port++ {
		a.Restart(t)
		a.Quorate(t, "kubectl", "expose", "pod", web.Name, "--name", fmt.Sprint("port-", port), "--port", fmt.Sprint(port), "--target-port", "8080")
		harness.Eventually(t, "kube-proxy has written its rules", shellShows(a, "nft list map ip kube-proxy service-ips", fmt.Sprint(`\. `, port, " ")))
		requireAllAnswer()
	}

	shell(t, a, "nft flush table inet quorate-policy")
	requireAllAnswer()
	shell(t, a, "nft flush ruleset")
	a.WaitLog(t, "rules were deleted")
	requireAllAnswer()
	require.Empty(t, harness.Grep(a.Log(), "Failed to list"))
}
