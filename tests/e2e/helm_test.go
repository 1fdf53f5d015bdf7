package e2e

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// settingsChart shows its values in a ConfigMap. With hang set, an upgrade waits for a Job that never runs.
func settingsChart(t *testing.T, version string) string {
	return harness.Chart(t, "settings", version, map[string]string{
		"values.yaml":        "colour: blue",
		"values.schema.json": `{"properties": {"colour": {"type": "string"}}}`,
		"templates/map.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{.Release.Name}}}\ndata: {values: {{toJson .Values | quote}}, version: {{.Chart.Version}}}",
		"templates/more.yaml": `{{if .Values.hang}}
apiVersion: batch/v1
kind: Job
metadata: {name: hang, annotations: {helm.sh/hook: pre-upgrade}}
spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}
{{else if .Values.invalid}}
{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "without-ports"}}
{{end}}`,
	})
}

func helmChart(name, spec string) string {
	return fmt.Sprintf("apiVersion: helm.cattle.io/v1\nkind: HelmChart\nmetadata: {name: %s, namespace: default}\nspec: {%s}\n", name, spec)
}

func inline(archive string) string {
	return "chartContent: " + base64.StdEncoding.EncodeToString([]byte(archive))
}

func withPassword(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "open-sesame" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func TestHelmCharts(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdAndAPI, harness.EtcdOnly)
	a, b := cluster.Servers[0], cluster.Servers[1]
	a.MakeLeader(t)
	harness.Eventually(t, "the add-on runs", a.Exits(0, status, "helm-controller"))
	chart, folder := settingsChart(t, "1.0.0"), t.TempDir()
	archive := filepath.Join(folder, "settings-1.0.0.tgz")
	harness.WriteFile(t, archive, chart)
	harness.WriteFile(t, filepath.Join(folder, "settings-2.0.0.tgz"), settingsChart(t, "2.0.0"))
	state := func(name string, phrases ...string) harness.Check {
		return a.Shows("helmchart/"+name, `{.status.conditions[?(@.type=="Failed")]}`, phrases...)
	}

	harness.Step(t, "charts come from a repository, a registry, the object and any server's folder", func(t *testing.T) {
		a.Helm(t, "repo index "+folder)
		repository := httptest.NewTLSServer(withPassword(http.FileServer(http.Dir(folder))))
		defer repository.Close()
		oci := httptest.NewServer(withPassword(registry.New(registry.Logger(log.New(io.Discard, "", 0)))))
		defer oci.Close()
		address := oci.Listener.Addr().String()
		a.Helm(t, fmt.Sprintf("push %s oci://%s/team --plain-http --username me --password open-sesame", archive, address))
		a.Quorate(t, "kubectl", "create", "secret", "generic", "login", "--from-literal=username=me", "--from-literal=password=open-sesame")
		a.Quorate(t, "kubectl", "create", "secret", "docker-registry", "registry", "--docker-server", address, "--docker-username=me", "--docker-password=open-sesame")
		harness.WriteFile(t, b.Path("server/static/charts/settings.tgz"), chart)
		ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: repository.Certificate().Raw})
		specs := map[string]string{
			"repo":   fmt.Sprintf("chart: settings, version: 1.0.0, repo: %q, repoCA: %q, authSecret: {name: login}", repository.URL, ca),
			"oci":    fmt.Sprintf("chart: 'oci://%s/team/settings', plainHTTP: true, dockerRegistrySecret: {name: registry}", address),
			"inline": inline(chart),
			"static": "chart: 'https://%{KUBERNETES_API}%/static/charts/settings.tgz', bootstrap: true, securityContext: {runAsUser: 1}",
		}
		for name, spec := range specs {
			harness.WriteFile(t, a.Path("server/manifests/"+name+".yaml"), helmChart(name, spec))
		}
		for name := range specs {
			harness.Eventually(t, name+" is deployed", state(name, "Deployed"))
			require.NoError(t, a.Shows("configmap/"+name, "{.data.version}", "1.0.0")(t.Context()))
			require.NoError(t, os.Remove(a.Path("server/manifests/"+name+".yaml")))
		}
		require.Len(t, harness.Grep(a.Helm(t, "list"), "deployed"), len(specs))
		require.NotContains(t, a.Log(), "open-sesame")
	})

	harness.Step(t, "the servers' copies of a chart must be equal", func(t *testing.T) {
		harness.WriteFile(t, a.Path("server/static/charts/settings.tgz"), settingsChart(t, "0.9.0"))
		a.Quorate(t, "kubectl", "annotate", "helmchart/static", "example.com/look=now")
		harness.Eventually(t, "it is refused", state("static", "make the copies equal"))
		require.NoError(t, a.Shows("configmap/static", "{.data.version}", "1.0.0")(t.Context()))
	})

	harness.Step(t, "values are merged in K3s's order", func(t *testing.T) {
		a.Quorate(t, "kubectl", "create", "secret", "generic", "values", "--from-literal=v={c: secret, d: secret, e: secret}")
		a.Apply(t, helmChart("app", inline(chart)+`, valuesContent: "{a: text, b: text}", values: {b: object, c: object},
  valuesSecrets: [{name: values, keys: [v]}, {name: optional, keys: [v], ignoreUpdates: true}], set: {e: "1,2", f.g: 3}`)+
			"---\napiVersion: helm.cattle.io/v1\nkind: HelmChartConfig\nmetadata: {name: app}\nspec: {valuesContent: '{d: config, e: config}'}")
		harness.Eventually(t, "all are there", a.Shows("configmap/app", "{.data.values}", `{"a":"text","b":"object","c":"secret","colour":"blue","d":"config","e":"1,2","f":{"g":3}}`))
		a.Quorate(t, "kubectl", "delete", "helmchartconfig/app")
		harness.Eventually(t, "the Config's are gone", a.Shows("configmap/app", "{.data.values}", `"d":"secret"`))
	})

	harness.Step(t, "a first install that fails is done again as one", func(t *testing.T) {
		a.Apply(t, helmChart("first", inline(chart)+", values: {invalid: true}"))
		harness.Eventually(t, "it fails", state("first", "without-ports"))
		a.Apply(t, helmChart("first", inline(chart)))
		harness.Eventually(t, "it is deployed", state("first", "Deployed"))
		require.Contains(t, a.Helm(t, "history first"), "Install complete")
		a.Helm(t, "uninstall first")
		a.Quorate(t, "kubectl", "annotate", "helmchart/first", "example.com/look=now")
		harness.Eventually(t, "its absence shows", state("first", "is gone"))
	})

	uid := a.Quorate(t, "kubectl", "get", "configmap/app", "-o", "jsonpath={.metadata.uid}")
	change := func(t *testing.T, spec, then string) {
		a.Apply(t, helmChart("app", inline(chart)+", "+spec))
		harness.Eventually(t, "it shows "+then, state("app", then))
	}
	harness.Step(t, "a failed upgrade uninstalls nothing", func(t *testing.T) {
		change(t, "values: {colour: 3}", "do not fit the schema")
		change(t, "values: {invalid: true}", "without-ports")
		change(t, "targetNamespace: kube-public", "cannot move")
		change(t, "values: {colour: green}", "Deployed")
		require.NoError(t, a.Shows("configmap/app", "{.metadata.uid} {.data.values}", uid, "green")(t.Context()))
	})
	harness.Step(t, "nor does one that is killed, and it leaves no lock", func(t *testing.T) {
		change(t, "values: {hang: true}, failurePolicy: reinstall", "Installing")
		harness.Eventually(t, "the hook has begun", a.Shows("job/hang", "{.metadata.name}"))
		child := a.WaitChild(t, "quorate-helm")
		require.Contains(t, a.Helm(t, "list --pending"), "pending-upgrade")
		a.Apply(t, helmChart("app", inline(chart)+", values: {colour: red}, failurePolicy: reinstall"))
		a.Kill(t)
		harness.Eventually(t, "Helm ends with its server", child.Gone)
		a.Start(t)
		harness.Eventually(t, "the next upgrade is done", a.Shows("configmap/app", "{.metadata.uid} {.data.values}", uid, "red"))
		require.Contains(t, a.Helm(t, "history app"), "Interrupted")
	})

	harness.Step(t, "a chart cannot read the server's files", func(t *testing.T) {
		secret := filepath.Join(folder, "secret.json")
		harness.WriteFile(t, secret, `{"const": "not for charts"}`)
		for _, s := range cluster.Servers {
			require.NoError(t, os.MkdirAll(s.Path("server/static"), 0o700))
			require.NoError(t, os.Symlink(archive, s.Path("server/static/link.tgz")))
		}
		for name, c := range map[string]struct{ spec, refusal string }{
			"path":   {"chart: " + archive, "nowhere to get"},
			"file":   {"chart: settings, repo: 'file://" + folder + "'", "nowhere to get"},
			"up":     {"chart: 'https://%{KUBERNETES_API}%/static/../token'", "inside server/static"},
			"link":   {"chart: 'https://%{KUBERNETES_API}%/static/link.tgz'", "inside server/static"},
			"schema": {inline(harness.Chart(t, "s", "1.0.0", map[string]string{"values.schema.json": `{"$ref": "file://` + secret + `"}`})), "no URLLoader registered"},
		} {
			a.Apply(t, helmChart(name, c.spec))
			harness.Eventually(t, name+" is refused", state(name, c.refusal))
		}
		require.NotContains(t, a.Quorate(t, "kubectl", "get", "helmcharts,events", "-o", "yaml"), "not for charts")
	})

	harness.Step(t, "deleting a HelmChart uninstalls its own release, and no other", func(t *testing.T) {
		a.Helm(t, "install mine "+archive)
		a.Apply(t, helmChart("mine", inline(chart)))
		harness.Eventually(t, "it is not taken over", state("mine", "was not installed by this HelmChart"))
		a.Quorate(t, "kubectl", "annotate", "helmchart/oci", "helmcharts.helm.cattle.io/unmanaged=true")
		a.Quorate(t, "kubectl", "delete", "helmchart", "mine", "oci", "app", "path", "--wait=false")
		harness.Eventually(t, "they are gone", func(ctx context.Context) error {
			r, err := a.Try(ctx, "kubectl", "get", "helmchart", "mine", "oci", "app", "path", "--ignore-not-found")
			return harness.Expect(err == nil && r.Code == 0 && r.Stdout == "", "%v %v", r, err)
		})
		require.Equal(t, []string{"inline", "mine", "oci", "repo", "static"}, harness.Lines(a.Helm(t, "list --short")))
		require.NoError(t, a.Lacks("configmap/app")(t.Context()))
	})
}
