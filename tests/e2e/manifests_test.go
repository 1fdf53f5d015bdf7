package e2e

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestManifestsAreKeptApplied(t *testing.T) {
	t.Parallel()
	a := harness.New(t).Add(t, harness.EtcdAndAPI)
	const configMap = "\ufeffapiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: settings}\r\ndata: {colour: blue}\r\n"
	file := a.Path("server/manifests/sub folder/app.yml")
	harness.WriteFile(t, file, configMap+"---\napiVersion: v1\nkind: ServiceAccount\nmetadata: {name: extra}\n")
	harness.WriteFile(t, a.Path("server/manifests/broken.yaml"), "kind: [")
	harness.WriteFile(t, a.Path("server/manifests/skipped.yaml"), "apiVersion: v1\nkind: Namespace\nmetadata: {name: skipped}\n")
	harness.WriteFile(t, a.Path("server/manifests/skipped.yaml.skip"), "")
	a.Start(t)
	isBlue := a.Exits(0, []string{"kubectl", "get", "configmap/settings", "-o", "jsonpath={.data.colour}"}, "blue")
	isGone := func(object ...string) harness.Check {
		return a.Exits(1, append([]string{"kubectl", "get"}, object...), "NotFound")
	}

	harness.Eventually(t, "the file is applied", isBlue)
	harness.Eventually(t, "all of it", a.Exits(0, []string{"kubectl", "get", "serviceaccount/extra"}))
	a.WaitLog(t, "broken.yaml")
	harness.WriteFile(t, file, configMap)
	harness.Eventually(t, "what left the file is deleted", isGone("serviceaccount/extra"))
	a.Quorate(t, "kubectl", "patch", "configmap/settings", "-p", `{"data":{"colour":"red"}}`)
	harness.Eventually(t, "an edit is undone", isBlue)
	require.NoError(t, isGone("namespace/skipped")(t.Context()))

	a.Quorate(t, "kubectl", "create", "service", "nodeport", "web", "--tcp=80", "--node-port=30080")
	harness.WriteFile(t, a.Path("server/manifests/web.yaml"), `{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web", "labels": {"from": "the-file"}},
		"spec": {"type": "NodePort", "ports": [{"name": "80", "port": 80, "nodePort": 30080}]}}`)
	harness.Eventually(t, "a Service that holds its node port already is taken over",
		a.Exits(0, []string{"kubectl", "get", "service/web", "--show-labels"}, "from=the-file"))

	a.Quorate(t, "kubectl", "-n", "kube-system", "get", "deployment/coredns", "service/kube-dns")
	require.NoError(t, os.Remove(file))
	a.Flags = []string{"--disable", "traefik,coredns"}
	a.Restart(t)
	harness.Eventually(t, "CoreDNS is gone", isGone("-n", "kube-system", "deployment/coredns"))
	require.NoError(t, isBlue(t.Context()), "deleting a file deletes nothing")
}

func TestSecretsAreEncryptedInEtcd(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Flags = []string{"--secrets-encryption"}
	cluster.Grow(t, harness.EtcdAndAPI)
	a, b := cluster.Servers[0], cluster.Add(t, harness.NoEtcd)
	a.Quorate(t, "kubectl", "create", "secret", "generic", "s", "--from-literal", "k=in-the-clear")
	stored := a.GetKey(t, "/registry/secrets/default/s")
	require.Contains(t, stored, "k8s:enc:secretbox")
	require.NotContains(t, stored, "in-the-clear")

	b.Flags = nil
	harness.RequireRefused(t, b, "--secrets-encryption=true")
	b.Flags = cluster.Flags
	b.Start(t)
	require.Equal(t, "in-the-clear", b.Quorate(t, "kubectl", "get", "secret/s", "-o", "go-template={{base64decode .data.k}}"))
}
