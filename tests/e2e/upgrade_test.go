package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

const nextVersion = harness.NextVersion

func archiveName(version string) string {
	return "quorate-" + version + "-linux-" + runtime.GOARCH + ".tar.gz"
}

// publishScript puts a release into a folder whose binary is a shell script, and returns its digests for the spec.
func publishScript(t *testing.T, folder, version, kubernetes, check string) string {
	t.Helper()
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	require.NoError(t, errors.Join(files.AddFS(fstest.MapFS{
		"release/manifest.json": {Data: fmt.Appendf(nil, `{"format": 1, "arch": %q, "quorate": %q, "kubernetes": %q, "etcd": "v3.7.4"}`, runtime.GOARCH, version, kubernetes)},
		"release/quorate":       {Data: fmt.Appendf(nil, "#!/bin/sh\ncase $1 in version) printf 'quorate %s\\nKubernetes %s\\netcd v3.7.4\\n' ;; release-check) %s ;; *) exit 1 ;; esac\n", version, kubernetes, check)},
	}), files.Close(), zipped.Close()))
	harness.WriteFile(t, filepath.Join(folder, archiveName(version)), archive.String())
	return fmt.Sprintf(`{%q: "%x"}`, runtime.GOARCH, sha256.Sum256(archive.Bytes()))
}

func digestOf(t *testing.T, path string) [sha256.Size]byte {
	t.Helper()
	return sha256.Sum256([]byte(harness.ReadFile(t, path)))
}

func requireRun(t *testing.T, binary string, servers ...*harness.Server) {
	t.Helper()
	want := digestOf(t, binary)
	for _, s := range servers {
		require.Equal(t, want, digestOf(t, fmt.Sprintf("/proc/%d/exe", s.PID())), "server %s", s.Name)
	}
}

// loggedAt returns the time of a server's last log line with a phrase.
func loggedAt(t *testing.T, s *harness.Server, phrase string) time.Time {
	t.Helper()
	lines := s.WaitLog(t, phrase)
	at, err := time.Parse(time.RFC3339, strings.Split(lines[len(lines)-1], `"`)[1])
	require.NoError(t, err)
	return at
}

func TestUpgrades(t *testing.T) {
	t.Parallel()
	next, releases := harness.NextRelease(t)
	source := "--release-source=" + releases
	const restarting, ready = "Restarting as release", "quorate is ready"

	t.Run("through the API", func(t *testing.T) {
		cluster := startFive(t, 2, source)
		a, b, c := cluster.Three()
		d, e := cluster.Servers[3], cluster.Servers[4]
		old := a.Binary
		halts := func(t *testing.T, spec, pattern string) {
			t.Helper()
			a.Declare(t, spec)
			harness.Eventually(t, "the rollout halts", a.ConditionIs(t, "Progressing", "^True "+pattern))
		}
		refuses := func(t *testing.T, spec, phrase string) {
			t.Helper()
			require.NoError(t, a.Exits(1, []string{"kubectl", "patch", "etcdcluster/default", "--type=merge", "-p", `{"spec":` + spec + `}`}, phrase)(t.Context()))
		}

		harness.Step(t, "nothing restarts for a release that is unfit", func(t *testing.T) {
			harness.Eventually(t, "the version is known", a.EtcdClusterShows(t, "{.status.version}", "^v0.2"))
			refuses(t, `{"version": "0.2"}`, "looks like v0.2.0")
			refuses(t, `{"version": "v0.1.9"}`, "downgrade")
			refuses(t, `{"version": "v0.4.0"}`, "skips a minor")
			refuses(t, `{"members": [{"name": "a", "version": "v0.4.0"}]}`, "skips a minor")
			refuses(t, `{"digests": {"amd64": "abc"}}`, "digests")
			halts(t, `{"version": "v0.2.1"}`, "ReleaseUnusable .*is missing from")
			publishScript(t, releases, "v0.2.2", "v1.37.2", "true")
			halts(t, fmt.Sprintf(`{"version": "v0.2.2", "digests": {%q: "%064d"}}`, runtime.GOARCH, 0), "ReleaseUnusable .*has the SHA-256")
			halts(t, `{"version": "v0.2.3", "digests": `+publishScript(t, releases, "v0.2.3", "v1.39.0", "true")+`}`, "VersionRefused Kubernetes v1.39.0 skips")
			halts(t, `{"version": "v0.2.4", "digests": `+publishScript(t, releases, "v0.2.4", "v1.37.2", "echo no; false")+`}`, "ReleaseUnusable .*pre-flight")
			halts(t, `{"version": null, "digests": null, "members": [{"name": "z", "version": "v0.3.0"}]}`, "VersionRefused .*no server's Node")
			e.Flags = nil
			e.Restart(t)
			halts(t, `{"members": [{"name": "e", "version": "v0.3.0"}]}`, "NoReleaseSource e:")
			require.NoError(t, b.Exits(1, status, "--release-source")(t.Context()))
			a.Declare(t, `{"members": null}`)
			harness.Eventually(t, "nothing is left to do", a.SpecIsMet(t))
			e.Flags = cluster.Flags
			e.Restart(t)
			for _, s := range cluster.Servers {
				require.NotContains(t, s.Log(), restarting)
			}
		})
		harness.Step(t, "a release that keeps crashing is dropped", func(t *testing.T) {
			a.Declare(t, `{"version": "v0.2.5", "digests": `+publishScript(t, releases, "v0.2.5", "v1.37.2", "true")+`}`)
			crashed := a.ConditionIs(t, "Progressing", "^True ReleaseCrashed d:")
			harness.Eventually(t, "the rollout halts", func(ctx context.Context) error {
				if !d.Running() { // as its init system would
					d.Launch(t)
				}
				return crashed(ctx)
			})
			require.Contains(t, d.Log(), "keeps crashing")
			requireRun(t, old, cluster.Servers...)
			require.Contains(t, leaderOf(t, a).Quorate(t, "etcd-snapshot", "ls"), "pre-upgrade-")
			a.Declare(t, `{"version": "v0.2.0-dev", "digests": null}`)
			harness.Eventually(t, "it is abandoned", a.SpecIsMet(t))
		})
		harness.Step(t, "a canary goes forward and back, and a removed one stays out", func(t *testing.T) {
			a.SetRemove(t, c.Name, "true")
			harness.RequireStaysOut(t, c)
			members := harness.WaitVoters(t, a, b, d)
			for _, step := range [][2]string{{`[{"name": "c", "version": "v0.3.0"}]`, next}, {"null", old}} {
				a.Declare(t, `{"members": `+step[0]+`}`)
				harness.Eventually(t, "it has restarted", a.SpecIsMet(t))
				requireRun(t, step[1], c)
				require.Contains(t, c.Notified("STATUS"), "was removed")
				require.NoError(t, a.Lists(members)(t.Context()))
			}
			requireRun(t, old, cluster.Except(c)...)
		})
		harness.Step(t, "all roll in order, and then the size changes", func(t *testing.T) {
			a.MakeLeader(t)
			writers := map[*harness.Server]*harness.Writer{a: a.StartWriter(t, 10), b: b.StartWriter(t, 10)}
			b.Declare(t, `{"version": "v0.3.0"}`)
			e.WaitLog(t, restarting)
			b.Declare(t, `{"size": 4}`)
			d.WaitLog(t, restarting)
			a.WaitLog(t, restarting)
			harness.Eventually(t, "all is done", b.SpecIsMet(t))
			requireRun(t, next, cluster.Servers...)
			require.Regexp(t, "(?s)^quorate v0.2.0-dev\n.*has been upgraded, and runs release v0.3.0", a.Quorate(t, "version"))
			order := []*harness.Server{c, e, b, d, a}
			for i, s := range order[1:] {
				require.True(t, loggedAt(t, s, restarting).After(loggedAt(t, order[i], ready)), "%s restarted before %s was back", s.Name, order[i].Name)
			}
			require.True(t, loggedAt(t, e, "Joined etcd").After(loggedAt(t, a, ready)))
			for s, writer := range writers {
				writes := writer.Stop()
				s.RequireStored(t, writes...)
				for _, w := range writes.Failed() {
					require.True(t, w.End.After(loggedAt(t, s, restarting)) && w.Start.Before(loggedAt(t, s, ready)), "through %s: %+v", s.Name, w)
				}
			}
			harness.Eventually(t, "the status says so", b.EtcdClusterShows(t, "{.status.version} {.status.servers[*].version}", `^(v0\.3\.0 ?){6}$`))
			refuses(t, `{"version": "v0.2.0-dev"}`, "downgrade")
			a.Restart(t)
			requireRun(t, next, a)
		})
	})

	t.Run("with the leader killed", func(t *testing.T) {
		cluster := startFive(t, 1, source)
		a, b, _ := cluster.Three()
		writer := a.StartWriter(t, 10)
		b.MakeLeader(t)
		a.Declare(t, `{"version": "v0.3.0"}`)
		cluster.Servers[3].WaitLog(t, restarting)
		crashLeader(t, a)
		for _, s := range cluster.Servers {
			s.WaitLog(t, restarting)
		}
		harness.Eventually(t, "all is done", a.SpecIsMet(t))
		requireRun(t, next, cluster.Servers...)
		a.RequireStored(t, writer.Stop()...)
	})

	t.Run("by hand", func(t *testing.T) {
		cluster := startFive(t, 1)
		a, b, _ := cluster.Three()
		old, writer := a.Binary, a.StartWriter(t, 10)
		for _, s := range slices.Backward(cluster.Servers) {
			harness.Eventually(t, s.Name+" may stop", s.Exits(0, []string{"member", "ok-to-stop", s.Name}))
			if s == a {
				require.Empty(t, writer.Stop().Failed())
			}
			s.Binary = next
			s.Restart(t)
		}
		requireRun(t, next, cluster.Servers...)
		a.RequireStored(t, writer.Stop()...)
		harness.Eventually(t, "b knows that all have it", func(context.Context) error {
			return harness.Expect(strings.Contains(harness.ReadFile(t, b.Path("server/versions.json")), nextVersion), "it does not")
		})

		joiner := cluster.Add(t, harness.EtcdOnly)
		harness.RequireRefused(t, joiner, "cannot join.*downgrade")
		b.Stop(t)
		b.Binary = old
		harness.RequireRefused(t, b, "downgrade from v0.3.0")
		b.Binary = next
		harness.WriteFile(t, b.Path("server/versions.json"), `{"quorate": "v0.1.1"}`)
		harness.RequireRefused(t, b, "skips a minor version")
	})
}
