package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// tenants gives alice and bob all rights in the namespace team, and carol the role edit. Only alice may also make ConfigMaps in default.
const tenants = `{apiVersion: v1, kind: Namespace, metadata: {name: team}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: owners, namespace: team}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: User, name: alice}, {kind: Group, name: "owners, \"all\""}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: editors, namespace: team}
roleRef: {kind: ClusterRole, name: edit}
subjects: [{kind: User, name: carol}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: alice, namespace: default}
roleRef: {kind: ClusterRole, name: edit}
subjects: [{kind: User, name: alice}]`

// openChart installs whatever its values list, as many real charts can.
func openChart(t *testing.T, version string) string {
	return harness.Chart(t, "open", version, map[string]string{
		"templates/map.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{.Release.Name}}}\n" +
			"data: {colour: {{.Values.colour | default `none`}}, version: {{.Chart.Version}}}",
		"templates/more.yaml": "{{range .Values.objects}}\n---\n{{toJson .}}\n{{end}}\n" +
			"{{if .Values.peek}}{{$_ := lookup `v1` `Secret` `kube-system` ``}}{{end}}{{with .Values.fail}}{{fail .}}{{end}}",
	})
}

func clusterRole(name string) string {
	return "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: " + name + "}}"
}

func teamChart(name, spec string) string {
	return fmt.Sprintf("{apiVersion: helm.cattle.io/v1, kind: HelmChart, metadata: {name: %s, namespace: team}, spec: {%s}}", name, spec)
}

func teamSecret(name, values string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Secret, metadata: {name: %s, namespace: team}, stringData: {v: %q}}", name, values)
}

func TestHelmChartsLendNoRights(t *testing.T) {
	t.Parallel()
	a := operator{harness.Start(t, harness.Full).Servers[0]}
	harness.Eventually(t, "the add-on runs", a.Exits(0, status, "helm-controller"))
	folder, open := t.TempDir(), inline(openChart(t, "1.0.0"))
	publish := func(version string) {
		harness.WriteFile(t, filepath.Join(folder, "open-"+version+".tgz"), openChart(t, version))
		a.Helm(t, "repo index "+folder)
	}
	publish("1.0.0")
	repository := httptest.NewServer(http.FileServer(http.Dir(folder)))
	defer repository.Close()
	latest := fmt.Sprintf("chart: open, repo: %q", repository.URL)

	users := map[string][]string{"alice": {"--as=alice"}, "bob": {"--as=bob", `--as-group=owners, "all"`}, "carol": {"--as=carol"}}
	as := func(user, line string, more ...string) []string {
		return append(append(strings.Fields("kubectl -n team "+line), more...), users[user]...)
	}
	apply := func(t *testing.T, user, text string) {
		t.Helper()
		path := filepath.Join(t.TempDir(), "objects.yaml")
		harness.WriteFile(t, path, text)
		a.Quorate(t, as(user, "apply -f", path)...)
	}
	await := func(t *testing.T, name string, phrases ...string) {
		t.Helper()
		harness.Eventually(t, fmt.Sprint(name, " shows ", phrases),
			a.Shows("-n team helmchart/"+name, `{.status.conditions[?(@.type=="Failed")]['reason','message']}`, phrases...))
	}
	awaitMap := func(t *testing.T, name, data string) {
		t.Helper()
		harness.Eventually(t, name+" has "+data, a.Shows("-n team configmap/"+name, "{.data.colour} {.data.version}", data))
		await(t, name, "Deployed")
	}
	// A Secret is not watched, and any change of an annotation has the HelmChart looked at now.
	looks := 0
	look := func(t *testing.T, name string) {
		looks++
		a.Quorate(t, as("", "annotate --overwrite helmchart/"+name, fmt.Sprint("example.com/look=", looks))...)
	}
	authors := func(t *testing.T, object string) string {
		return a.Quorate(t, as("", "get "+object, "-o", `jsonpath={.metadata.annotations.quorate\.dev/authors}`)...)
	}
	a.Apply(t, tenants)
	harness.Eventually(t, "the role edit has its rules", a.Exits(0, as("carol", "auth can-i create secrets")))

	harness.Step(t, "an administrator's chart may do anything, from any namespace", func(t *testing.T) {
		apply(t, "", teamSecret("values", "{colour: blue}")+"\n---\n"+
			teamChart("admin", latest+", valuesSecrets: [{name: values, keys: [v]}], values: {peek: true, objects: ["+clusterRole("admins")+"]}"))
		awaitMap(t, "admin", "blue 1.0.0")
		a.do(t, "kubectl get clusterrole/admins")

		// As after an upgrade from v0.1.
		a.Quorate(t, as("", "patch helmchart/admin --subresource=status --type=merge -p", `{"status": {"chart": null}}`)...)
		look(t, "admin")
		harness.Eventually(t, "it learns its version", a.Shows("-n team helmchart/admin", "{.status.chart.version}", "1.0.0"))
	})

	harness.Step(t, "a tenant's may do only what the tenant may", func(t *testing.T) {
		harness.WriteFile(t, a.Path("server/static/open.tgz"), openChart(t, "1.0.0"))
		refused := map[string]struct{ spec, refusal string }{
			"role":   {open + ", values: {objects: [" + clusterRole("bobs") + "]}", `User "bob" cannot get resource "clusterroles"`},
			"peek":   {open + ", values: {peek: true}", `User "bob" cannot list resource "secrets"`},
			"away":   {open + ", targetNamespace: kube-system", `"bob" may not list secrets in namespace kube-system`},
			"static": {"chart: 'https://%{KUBERNETES_API}%/static/open.tgz'", `"bob" may not get the nonResourceURL /static/open.tgz`},
		}
		all := teamChart("own", open+", driver: configmap")
		for name, c := range refused {
			all += "\n---\n" + teamChart(name, c.spec)
		}
		apply(t, "bob", all)
		awaitMap(t, "own", "none 1.0.0")
		require.Contains(t, authors(t, "configmap/sh.helm.release.v1.own.v1"), `"bob"`)
		require.Empty(t, authors(t, "configmap/own")+authors(t, "configmap/kube-root-ca.crt"), "Helm could not read those")
		for name, c := range refused {
			await(t, name, c.refusal, "annotate helmchart/"+name+" quorate.dev/authors-")
		}
		a.Quorate(t, as("bob", "delete helmchart peek away static")...)
	})

	harness.Step(t, "nobody can shed or forge an author", func(t *testing.T) {
		bob := authors(t, "helmchart/role")
		for _, change := range []string{"quorate.dev/authors-", "quorate.dev/authors=", `quorate.dev/authors={"v":1,"username":"system:admin","groups":["system:masters"]}`} {
			a.Quorate(t, as("bob", "annotate --overwrite helmchart/role", change)...)
			require.Equal(t, bob, authors(t, "helmchart/role"), change)
		}
		a.Quorate(t, as("bob", "annotate helmchart/admin quorate.dev/authors=anyone example.com/note=harmless")...)
		require.Empty(t, authors(t, "helmchart/admin"))
		require.NoError(t, a.Exits(1, as("bob", "patch helmchart/admin --subresource=status --type=merge -p", `{"status": {"release": {"namespace": "kube-system"}}}`),
			"only quorate and administrators")(t.Context()))

		export := a.Quorate(t, as("", "get helmchart/role -o yaml")...)
		a.Quorate(t, as("", "delete helmchart/role")...)
		apply(t, "", export)
		await(t, "role", `User "bob" cannot`)
	})

	harness.Step(t, "a Secret is read only for those who may read it", func(t *testing.T) {
		a.do(t, "kubectl -n team create role charts --verb=* --resource=helmcharts")
		a.do(t, "kubectl -n team create rolebinding charts --role=charts --user=dave")
		users["dave"] = []string{"--as=dave"}
		apply(t, "dave", teamChart("login", latest+", authSecret: {name: values}"))
		await(t, "login", `"dave" may not get secrets/values`)
		a.Quorate(t, as("dave", "delete helmchart/login")...)
	})

	harness.Step(t, "whoever writes values or a record limits an administrator's chart, which is left whole", func(t *testing.T) {
		apply(t, "carol", teamSecret("values", "{colour: red, objects: ["+clusterRole("carols")+"]}"))
		look(t, "admin")
		await(t, "admin", `User "carol" cannot`, "annotate secret/values quorate.dev/authors-")
		require.Len(t, harness.Lines(a.Helm(t, "-n team history admin")), 2, "a heading, and the one revision")

		publish("2.0.0")
		apply(t, "carol", teamSecret("values", "{colour: green}"))
		a.Quorate(t, as("", "annotate helmchart/admin quorate.dev/trusted-authors=carol")...)
		awaitMap(t, "admin", "green 1.0.0")

		const record = "secret/sh.helm.release.v1.admin.v1"
		a.Quorate(t, as("carol", "label --overwrite "+record+" status=deployed")...)
		apply(t, "", "{apiVersion: helm.cattle.io/v1, kind: HelmChartConfig, metadata: {name: admin}, spec: {values: {colour: white}}}")
		await(t, "admin", `User "carol" cannot`, record)
		a.Quorate(t, as("", "label --overwrite "+record+" status=superseded")...)
		a.Quorate(t, as("", "annotate "+record+" quorate.dev/authors-")...)
		look(t, "admin")
		awaitMap(t, "admin", "white 1.0.0")
		require.NoError(t, a.Lacks("clusterrole/carols")(t.Context()))
	})

	harness.Step(t, "two authors have the rights that both have", func(t *testing.T) {
		config := "{apiVersion: helm.cattle.io/v1, kind: HelmChartConfig, metadata: {name: both}, spec: {values: %s}}"
		apply(t, "alice", teamChart("both", open))
		apply(t, "bob", fmt.Sprintf(config, "{objects: [{apiVersion: v1, kind: ConfigMap, metadata: {name: bobs, namespace: default}}]}"))
		await(t, "both", `User "bob" cannot`)
		apply(t, "bob", fmt.Sprintf(config, "{colour: grey, objects: [{apiVersion: v1, kind: Secret, metadata: {name: made}}]}"))
		awaitMap(t, "both", "grey 1.0.0")
		require.Regexp(t, `"alice".*\n.*"bob"`, authors(t, "secret/made"), "it could be another chart's values")
		a.Quorate(t, as("bob", "delete helmchart/both")...)
		require.NoError(t, a.Lacks("-n team secret/made")(t.Context()))
	})

	harness.Step(t, "a failure shows no value from a Secret", func(t *testing.T) {
		apply(t, "", teamSecret("fail", "{fail: open-sesame}")+"\n---\n"+teamChart("fail", open+", valuesSecrets: [{name: fail, keys: [v]}]"))
		await(t, "fail", "[from a Secret]")
		require.NotContains(t, a.Quorate(t, as("", "get helmcharts,events -o yaml")...), "open-sesame")
		a.Quorate(t, as("", "delete helmchart/fail")...)
	})

	harness.Step(t, "an author whose rights have gone uninstalls nothing, and holds up no namespace", func(t *testing.T) {
		apply(t, "alice", teamChart("left", open+", targetNamespace: default"))
		await(t, "left", "Deployed")
		a.do(t, "kubectl -n default delete rolebinding/alice")
		a.Quorate(t, as("", "delete --wait=false helmchart/left")...)
		await(t, "left", `"alice" may not`, "unmanaged")
		a.do(t, "kubectl delete --wait=false namespace/team")
		harness.Eventually(t, "the namespace is gone", a.Lacks("namespace/team"))
		a.do(t, "kubectl -n default get configmap/left")
	})

	harness.Step(t, "a recovered chart has its old authors, and its release is not upgraded", func(t *testing.T) {
		a.do(t, "history recover namespace/team")
		await(t, "role", `User "bob" cannot`)
		awaitMap(t, "own", "none 1.0.0")
		awaitMap(t, "admin", "white 1.0.0")
		require.Len(t, harness.Lines(a.Helm(t, "-n team history admin")), 4, "a heading, and the three revisions")
		require.NoError(t, a.Lacks("clusterrole/bobs")(t.Context()))

		a.Quorate(t, as("", "delete helmchart/admin")...)
		a.do(t, "history recover helmchart/admin -n team")
		awaitMap(t, "admin", "white 1.0.0")
		a.do(t, "kubectl get clusterrole/admins")

		a.Quorate(t, as("", "annotate helmchart/role quorate.dev/authors-")...)
		await(t, "role", "Deployed")
	})

	harness.Step(t, "Helm is not run where authors are not recorded", func(t *testing.T) {
		a.Flags = []string{"--kube-apiserver-arg", "disable-admission-plugins=MutatingAdmissionPolicy"}
		a.Restart(t)
		apply(t, "bob", teamChart("unseen", open+", values: {objects: ["+clusterRole("unseen")+"]}"))
		await(t, "unseen", "does not record who writes")
	})
}
