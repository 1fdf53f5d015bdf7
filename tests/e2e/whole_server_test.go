package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

const monitoring = "../../monitoring/"

// monitor follows the manual to start a real Prometheus with the files that are shipped.
func monitor(t *testing.T, cluster *harness.Cluster) *harness.Prometheus {
	a, b, c := cluster.Three()
	dir := t.TempDir()
	// The short intervals are the only change that the manual does not ask for.
	edit := strings.NewReplacer("server-1", a.IP.String(), "server-2", b.IP.String(), "server-3", c.IP.String(), "15s", "1s")
	harness.WriteFile(t, filepath.Join(dir, "prometheus.yaml"), edit.Replace(harness.ReadFile(t, monitoring+"prometheus.yaml")))
	for _, file := range []string{monitoring + "alerts.yaml", monitoring + "rbac.yaml", a.Path(harness.FileMetricsToken), a.Path("server/tls/server-ca.crt")} {
		harness.WriteFile(t, filepath.Join(dir, filepath.Base(file)), harness.ReadFile(t, file))
	}
	for _, line := range harness.Blocks(t, "health.md", "sh")["Metrics"] {
		r, err := a.Shell(t.Context(), `cd "$FOLDER" && `+line, "FOLDER="+dir)
		require.NoError(t, err)
		require.Zero(t, r.Code, "%s: %s", line, r.Stderr)
	}
	return a.StartPrometheus(t, filepath.Join(dir, "prometheus.yaml"))
}

func TestHealthCoversTheWholeServer(t *testing.T) {
	t.Parallel()
	policy := filepath.Join(t.TempDir(), "audit.yaml")
	writePolicy := func(t *testing.T) {
		harness.WriteFile(t, policy, "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: None}]\n")
	}
	writePolicy(t)
	cluster := harness.New(t)
	// A drill's metrics exist only once one has run.
	cluster.Flags = []string{"--kube-apiserver-arg=audit-policy-file=" + policy, "--etcd-snapshot-drill-interval=15s"}
	cluster.Grow(t, harness.Full, harness.EtcdAndAPI, harness.EtcdOnly)
	a, b, c := cluster.Three()
	// The leader has to learn of the others' problems.
	c.MakeLeader(t)
	prometheus := monitor(t, cluster)
	published := func(pattern string) harness.Check {
		return a.EtcdClusterShows(t, `{range .status.serverProblems[*]}{.node} {.reason} {.subject};{end}`, pattern)
	}
	okToStop := func(s *harness.Server) []string { return []string{"member", "ok-to-stop", s.Name} }

	harness.Step(t, "Prometheus reads all that the manual and the dashboard name", func(t *testing.T) {
		for job, servers := range map[string]int{"quorate": 3, "kube-apiserver": 2, "kube-controller-manager": 1, "kube-scheduler": 1} {
			harness.Eventually(t, job+" is scraped", prometheus.Finds(fmt.Sprintf(`sum(up{job=%q}) == %d`, job, servers)))
		}
		var dashboard struct {
			Panels []struct{ Targets []struct{ Expr string } }
		}
		require.NoError(t, json.Unmarshal([]byte(harness.ReadFile(t, monitoring+"dashboard.json")), &dashboard))
		require.NotEmpty(t, dashboard.Panels)
		queries := regexp.MustCompile(`quorate_(etcd|server)_\w+`).FindAllString(
			harness.ReadFile(t, "../../docs/health.md")+harness.ReadFile(t, monitoring+"alerts.yaml"), -1)
		for _, panel := range dashboard.Panels {
			queries = append(queries, panel.Targets[0].Expr)
		}
		for _, query := range queries {
			harness.Eventually(t, "the query has a result", prometheus.Finds(query))
		}
		harness.Eventually(t, "all is well", c.Exits(0, status))
		c.Quorate(t, okToStop(a)...)
	})

	scheduler := a.WaitChild(t, "kube-scheduler")
	harness.Step(t, "a crash loop and a frozen program show everywhere", func(t *testing.T) {
		require.NoError(t, scheduler.Signal(syscall.SIGSTOP))
		require.NoError(t, os.Remove(policy))
		require.NoError(t, b.WaitChild(t, "kube-apiserver").Kill())

		harness.Eventually(t, "the status names both", c.Exits(1, status, "A server is degraded; etcd can take 1 failure",
			"On server b, kube-apiserver does not stay up", "On server a, kube-scheduler runs, but no longer passes"))
		harness.Eventually(t, "so does EtcdCluster", published(`^a NotResponding kube-scheduler;b CrashLoop kube-apiserver;$`))
		harness.Eventually(t, "both alerts are raised", prometheus.Finds(`count(ALERTS{alertname="QuorateProgramIsFailing"}) == 2`))
		require.Contains(t, strings.Join(harness.Grep(b.Log(), "kube-apiserver"), "\n"), policy, "the advised command shows the cause")
		b.WaitLog(t, harness.LogAPIExited)
	})

	harness.Step(t, "the last API server that works may not be stopped", func(t *testing.T) {
		harness.Eventually(t, "a must stay", c.Exits(1, okToStop(a), "the last Kubernetes API server", "on b first"))
		harness.Eventually(t, "b may go", c.Exits(0, okToStop(b)))
	})

	harness.Step(t, "the problems end with their causes", func(t *testing.T) {
		writePolicy(t)
		require.NoError(t, scheduler.Signal(syscall.SIGCONT))
		harness.Eventually(t, "all is well", c.Exits(0, status))
		harness.Eventually(t, "EtcdCluster agrees", published(`^$`))
		harness.Eventually(t, "so does Prometheus", prometheus.Finds(`absent(ALERTS{alertname="QuorateProgramIsFailing"})`))
		c.Quorate(t, okToStop(a)...)
	})

	harness.Step(t, "a damaged CA is named", func(t *testing.T) {
		harness.WriteFile(t, c.Path("server/tls/request-header-ca.crt"), "not a certificate")
		harness.Eventually(t, "the status names it", a.Exits(1, status, "On server c, the CA request-header-ca is missing or damaged"))
		harness.Eventually(t, "the alert is raised", prometheus.Finds(`ALERTS{alertname="QuorateCAExpires", certificate="request-header-ca"}`))
		harness.WriteFile(t, c.Path("server/tls/request-header-ca.crt"), harness.ReadFile(t, a.Path("server/tls/request-header-ca.crt")))
		harness.Eventually(t, "all is well", a.Exits(0, status))
	})
}
