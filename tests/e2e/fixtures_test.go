package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// Each folder in testdata holds what one release stored. All of them must open in every later one.
// To add one: NEW_FIXTURE=v0.3 make e2e RUN=TestStoredData. Their keys and token guard nothing.
const fixtureToken = "the-token-of-the-fixtures"

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	output, err := exec.Command(program, args...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func fixtureServer(t *testing.T) *harness.Server {
	cluster := harness.New(t)
	cluster.Token, cluster.Flags = fixtureToken, []string{"--secrets-encryption"}
	return cluster.Add(t, harness.EtcdAndAPI)
}

func writeFixture(t *testing.T, dir string) {
	a := fixtureServer(t)
	a.Flags = append(a.Flags, quickDeltas, "--etcd-snapshot-compress")
	a.Start(t)
	a.WaitServing(t)
	a.Quorate(t, "kubectl", "create", "secret", "generic", "kept", "--from-literal", "k=whole")
	// For the keyring, the add-ons' record and the bundle's static charts.
	a.Rotate(t, nil, "secrets-encrypt", "rotate-keys")
	harness.WriteFile(t, a.Path("server/static/charts/app.tgz"), settingsChart(t, "1.0.0"))
	harness.Eventually(t, "the add-ons run", a.Exits(0, status, "helm-controller, local-storage, metrics-server, network-policy, servicelb"))
	a.WaitBackedUp(t, inFolder, a.PutKey(t, "last", "write"))
	a.Stop(t)
	require.NoError(t, os.MkdirAll(dir, 0o755))
	// Without the files that name this run's folder, which a start writes afresh.
	run(t, "tar", "-czf", filepath.Join(dir, "data.tar.gz"), "--owner=0", "--group=0", "--exclude=*.kubeconfig", "--exclude=backup.json", "--exclude=snapshots", "-C", a.DataDir, ".")
	run(t, "tar", "-czf", filepath.Join(dir, "backups.tar.gz"), "--owner=0", "--group=0", "-C", a.Path(snapshotDir), ".")
	a.Start(t)
	a.Quorate(t, harness.ExportArgs(filepath.Join(dir, "bundle"), a)...)
}

func TestStoredDataStillOpens(t *testing.T) {
	t.Parallel()
	root, err := filepath.Abs("testdata")
	require.NoError(t, err)
	if name := os.Getenv("NEW_FIXTURE"); name != "" {
		harness.Step(t, "write "+name, func(t *testing.T) { writeFixture(t, filepath.Join(root, name)) })
	}
	releases, err := os.ReadDir(root)
	require.NoError(t, err)
	require.NotEmpty(t, releases)
	for _, release := range releases {
		in := func(file string) string { return filepath.Join(root, release.Name(), file) }
		for name, prepare := range map[string]func(*testing.T, *harness.Server){
			"data dir": func(t *testing.T, s *harness.Server) {
				require.NoError(t, os.Mkdir(s.DataDir, 0o700))
				run(t, "tar", "-xzf", in("data.tar.gz"), "-C", s.DataDir)
				// The rule against skipping a minor version has its own test.
				require.NoError(t, os.Remove(s.Path("server/versions.json")))
			},
			"backups": func(t *testing.T, s *harness.Server) {
				dir := t.TempDir()
				run(t, "tar", "-xzf", in("backups.tar.gz"), "-C", dir)
				require.Contains(t, s.Quorate(t, "history", "log", "secret/kept", "--from", dir), "created")
				s.Restore(t, dir)
			},
			"bundle": func(t *testing.T, s *harness.Server) { s.Quorate(t, s.ImportArgs(in("bundle"))...) },
		} {
			t.Run(release.Name()+" "+name, func(t *testing.T) {
				s := fixtureServer(t)
				prepare(t, s)
				s.Start(t)
				require.Equal(t, "write", s.GetKey(t, "last"))
				require.Equal(t, "whole", s.Quorate(t, "kubectl", "get", "secret/kept", "-o", "go-template={{base64decode .data.k}}"))
				if release.Name() == "v0.1" {
					harness.Eventually(t, "it enforces the policies that it gets from now on", s.Exits(0, status, "network-policy"))
					require.Contains(t, s.GetKey(t, "/quorate/addons"), `"enabled":["network-policy"]`, "and begins no other add-on")
				} else {
					harness.Eventually(t, "its add-ons run", s.Shows("apiservice/v1beta1.metrics.k8s.io", "{.status.conditions}", "Passed"))
				}
			})
		}
	}
}
