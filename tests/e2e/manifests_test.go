package e2e

import (
	"os"
	"strings"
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

	a.Quorate(t, "kubectl", "-n", "kube-system", "create", "deployment", "coredns", "--image", "own")
	a.Flags = nil
	a.Restart(t)
	a.WaitLog(t, "Deployment kube-system/coredns is not quorate's")
	require.NoError(t, a.Lacks("-n kube-system configmap/coredns")(t.Context()), "an operator's own CoreDNS is not replaced")
}

func TestManifestsBesideControllersAndTools(t *testing.T) {
	t.Parallel()
	a := harness.Start(t, harness.EtcdAndAPI).Servers[0]
	write := func(name string, documents ...string) {
		harness.WriteFile(t, a.Path("server/manifests/"+name), strings.Join(documents, "\n---\n"))
	}
	configMap := func(name string) string { return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}" }
	get := func(object, path string, phrases ...string) harness.Check {
		return a.Exits(0, []string{"kubectl", "get", object, "-o", "jsonpath=" + path}, phrases...)
	}
	const (
		web = `apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec: {replicas: 1, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: c, image: first}]}}}`
		job = `apiVersion: batch/v1
kind: Job
metadata: {name: once}
spec: {ttlSecondsAfterFinished: 1, template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}`
		webState = "{.spec.replicas} of {.spec.template.spec.containers[0].image}"
	)
	a.Quorate(t, "kubectl", "create", "configmap", "saved", "--from-literal", "a=b")
	saved := a.Quorate(t, "kubectl", "get", "configmap/saved", "-o", "yaml", "--show-managed-fields")
	a.Quorate(t, "kubectl", "delete", "configmap/saved")
	write("saved.yaml", saved)
	write("web.yaml", web, job)
	write("a.yaml", configMap("moves"), configMap("mistyped"), configMap("leaves"), configMap("stays"))
	write("typo.yaml", strings.Replace(configMap("typo"), "ConfigMap", "Configmap", 1))
	write("widget.yaml", "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w}")
	harness.Eventually(t, "an object that was saved from a cluster is applied", get("configmap/saved", "{.data.a}", "b"))
	a.WaitLog(t, "Applied "+a.Path("server/manifests/web.yaml"))
	a.Quorate(t, "kubectl", "set", "image", "deployment/web", "c=edited")
	a.Quorate(t, "kubectl", "scale", "deployment/web", "--replicas", "5")
	a.Quorate(t, "kubectl", "delete", "job/once")

	harness.Step(t, "a kind that was unknown at first", func(t *testing.T) {
		a.WaitLog(t, "typo.yaml, retrying")
		a.WaitLog(t, "widget.yaml, retrying")
		write("typo.yaml", configMap("typo"))
		write("z.yaml", `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object}}}]`)
		a.WaitLog(t, "Applied "+a.Path("server/manifests/typo.yaml"))
		a.WaitLog(t, "Applied "+a.Path("server/manifests/widget.yaml"))
	})

	harness.Step(t, "an object that moves to another file is not deleted on the way", func(t *testing.T) {
		uid := a.Quorate(t, "kubectl", "get", "configmap/moves", "-o", "jsonpath={.metadata.uid}")
		write("a.yaml", configMap("stays"))
		write("b.yaml", configMap("moves"))
		write("c.yaml", configMap("mistyped")+"\ndata: [")
		harness.Eventually(t, "the other is", a.Exits(1, []string{"kubectl", "get", "configmap/leaves"}, "NotFound"))
		require.NoError(t, get("configmap/moves", "{.metadata.uid}", uid)(t.Context()))
		harness.Consistently(t, "nor if that file is broken", reactionTime, get("configmap/mistyped", "{.metadata.name}"))
	})

	harness.Step(t, "scaling stays, until the object's text changes", func(t *testing.T) {
		harness.Eventually(t, "only the edit is undone", get("deployment/web", webState, "5 of first"))
		require.Error(t, get("job/once", "{}")(t.Context()), "a Job that deletes itself is not run again")
		a.Restart(t)
		a.WaitLog(t, "Applied "+a.Path("server/manifests/web.yaml"))
		require.NoError(t, get("deployment/web", webState, "5 of first")(t.Context()))
		write("web.yaml", strings.Replace(web, "first", "second", 1))
		harness.Eventually(t, "the file counts again", get("deployment/web", webState, "1 of second"))
	})
}

func TestCopiesOfAManifestThatDiffer(t *testing.T) {
	t.Parallel()
	cluster := startSmall(t)
	a, b, c := cluster.Three()
	const path = "server/manifests/app.yaml"
	write := func(colour string, names []string, servers ...*harness.Server) {
		var text string
		for _, name := range names {
			text += "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: " + name + "}\ndata: {colour: " + colour + "}\n"
		}
		for _, s := range servers {
			harness.WriteFile(t, s.Path(path), text)
		}
	}
	states := func(t *testing.T) string {
		return a.Quorate(t, "kubectl", "get", "configmap/shared", "configmap/added", "configmap/old", "-o", "jsonpath={.items[*].metadata.resourceVersion}")
	}
	write("red", []string{"shared", "old"}, a, b, c)
	c.WaitLog(t, "Applied "+c.Path(path))
	c.Stop(t)
	write("blue", []string{"shared", "old", "added", "brief"}, a, b)
	harness.Eventually(t, "the change is applied", a.Shows("configmap/brief", "{.data.colour}", "blue"))
	before := states(t)

	harness.Step(t, "a server that was off changes nothing, and what it holds is not deleted", func(t *testing.T) {
		c.Start(t)
		c.WaitLog(t, "Not applying "+c.Path(path))
		write("blue", []string{"shared", "added"}, a, b)
		harness.Eventually(t, "what no copy holds is deleted", a.Lacks("configmap/brief"))
		require.NoError(t, a.Exits(0, status, "the copies of manifest app.yaml differ: that on a and b is applied; that on c is not")(t.Context()))
		require.Equal(t, before, states(t))
	})

	harness.Step(t, "nor does one whose folder is rolled back", func(t *testing.T) {
		b.Stop(t)
		write("red", []string{"shared", "old"}, b)
		b.Start(t)
		b.WaitLog(t, "Not applying "+b.Path(path))
		require.Equal(t, before, states(t))
	})

	harness.Step(t, "a copy counts no more once it is mended, or its server is gone", func(t *testing.T) {
		c.Stop(t)
		a.DeleteNode(t, c.Name)
		write("blue", []string{"shared", "added"}, b)
		harness.Eventually(t, "the rest is deleted", a.Lacks("configmap/old"))
		require.NoError(t, a.Shows("configmap/added", "{.data.colour}", "blue")(t.Context()))
		require.NotContains(t, a.Quorate(t, "status"), "app.yaml")
	})
}
