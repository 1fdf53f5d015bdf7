//go:build conformance

package conformance

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// scripts/test.sh makes both, as the lab has no route out.
var programs, debian = os.Getenv("QUORATE_CONFORMANCE_PROGRAMS"), os.Getenv("QUORATE_CONFORMANCE_DEBIAN")

func TestMain(m *testing.M) { os.Exit(lab.Main(m)) }

func TestConformance(t *testing.T) {
	require.NotEmpty(t, programs, "run `make conformance`")
	suite := filepath.Join(programs, "e2e.test")
	listing, err := exec.Command(suite, "--list-images").Output()
	require.NoError(t, err)

	n := lab.NewNetwork(t, false)
	registries := filepath.Join(n.Dir, "registries.yaml")
	harness.WriteFile(t, registries, fmt.Sprintf(`mirrors: {"*": {endpoint: ["http://%s"]}}`, n.Registry(t, "", tagged(t, standIns(t), string(listing)))))
	server, agent := n.Add(t, harness.Full), n.Add(t, harness.Agent)
	for _, s := range n.Servers {
		s.Pods, s.Flags = true, []string{"--private-registry", registries}
		s.Start(t)
		// As on any real host. Without it, nothing that is sent to a Service's address leaves.
		r, err := s.Shell(t.Context(), "ip route add default via "+n.IP.String())
		require.NoError(t, err)
		require.Zero(t, r.Code, r.Stderr)
	}
	server.WaitNode(t, agent.Name, harness.IsReady)

	kubeconfig, kubectl := filepath.Join(n.Dir, "kubeconfig"), filepath.Join(n.Dir, "kubectl")
	harness.WriteFile(t, kubeconfig, strings.ReplaceAll(harness.ReadFile(t, server.Path(harness.FileKubeconfig)), "127.0.0.1", server.IP.String()))
	require.NoError(t, os.Symlink(server.Binary, kubectl))

	reports := filepath.Join(programs, "reports")
	require.NoError(t, os.RemoveAll(reports))
	require.NoError(t, os.Mkdir(reports, 0o755))
	log, err := os.Create(filepath.Join(reports, "suite.log"))
	require.NoError(t, err)
	defer func() { _ = log.Close() }()
	t.Log("the suite writes to", log.Name())

	// Ginkgo runs the [Serial] tests one by one, after the others.
	ginkgo := exec.Command(filepath.Join(programs, "ginkgo"), "--procs", cmp.Or(os.Getenv("PROCS"), "8"), "--timeout", "6h", "--no-color", "--silence-skips",
		"--focus", cmp.Or(os.Getenv("FOCUS"), `\[Conformance\]`), suite, "--",
		"--provider", "skeleton", "--kubeconfig", kubeconfig, "--kubectl-path", kubectl, "--report-dir", reports, "--disable-log-dump")
	ginkgo.Dir, ginkgo.Env, ginkgo.Stdout, ginkgo.Stderr = n.Dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + n.Dir}, log, log
	outcome := ginkgo.Run()

	var report struct {
		Tests []struct {
			Name   string `xml:"name,attr"`
			Status string `xml:"status,attr"`
		} `xml:"testsuite>testcase"`
	}
	require.NoError(t, xml.Unmarshal([]byte(harness.ReadFile(t, filepath.Join(reports, "junit_01.xml"))), &report))
	var passed, failed, notRun int
	for _, test := range report.Tests {
		switch {
		case !strings.HasPrefix(test.Name, "[It] "): // the suite's own setup, which outcome covers
		case test.Status == "passed":
			passed++
		case test.Status != "skipped" && test.Status != "pending":
			failed++
			t.Error(test.Status, test.Name)
		case os.Getenv("FOCUS") == "" && strings.Contains(test.Name, "[Conformance]"):
			notRun++
			t.Error("not run:", test.Name)
		}
	}
	t.Logf("%d passed, %d failed, %d not run", passed, failed, notRun)
	require.NoError(t, outcome)
	require.Positive(t, passed)
}
