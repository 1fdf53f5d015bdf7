package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
)

var abort = []string{"migrate", "abort", "--destination-never-served"}

// killedAt runs a command until it is killed at a failpoint.
func killedAt(t *testing.T, cluster *harness.Cluster, s *harness.Server, failpoint string, args []string) {
	t.Helper()
	cluster.Arm(t, failpoint)
	require.NoError(t, s.Exits(-1, args, harness.LogFailpoint+" "+failpoint)(t.Context()))
}

func TestMigrationSurvivesAKillAtEveryStep(t *testing.T) {
	t.Parallel()
	source, destination := harness.New(t), harness.New(t)
	source.UseFailpoints(t)
	destination.UseFailpoints(t)
	source.Flags = []string{"--secrets-encryption", "--cluster-domain=example.test"}
	source.Grow(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	a, b, c := source.Three()
	destination.Token, destination.Flags = source.Token, source.Flags
	x, y := destination.Add(t, harness.EtcdAndAPI), destination.Add(t, harness.EtcdOnly)
	x.Name, y.Name = "x", "y"
	bundle := filepath.Join(source.Dir, "a bundle")
	export := harness.ExportArgs(bundle, x, y)

	harness.WriteFile(t, a.Path("server/static/charts/app.tgz"), "a chart")
	harness.WriteFile(t, a.Path("server/manifests/sub/app.yaml"), "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: app}\n")
	harness.Eventually(t, "the manifest is applied", a.Exits(0, []string{"kubectl", "get", "serviceaccount/app"}))
	a.Quorate(t, "kubectl", "create", "secret", "generic", "s", "--from-literal", "k=in-the-clear")
	account := strings.TrimSpace(a.Quorate(t, "kubectl", "create", "token", "app"))
	admin, writer := a.RESTConfig(t), a.StartWriter(t, 50)

	harness.Step(t, "a mistake is found before anything stops", func(t *testing.T) {
		require.NoError(t, a.Exits(1, harness.ExportArgs(a.Config, x), "exists")(t.Context()))
		require.NoError(t, a.Exits(1, harness.ExportArgs(a.Config+"/bundle", x), "cannot write the bundle")(t.Context()))
		require.NoError(t, a.Exits(1, append(export, "x:9345"), "https://")(t.Context()))
		require.Contains(t, a.Quorate(t, "migrate", "status"), "No move is under way")
	})
	harness.Step(t, "the export goes on from where it was killed", func(t *testing.T) {
		b.MakeLeader(t)
		c.Stop(t)
		killedAt(t, source, a, "export-announced", export)
		require.Contains(t, b.Quorate(t, "migrate", "status"), "Announced, and not fenced")
		writer.WaitMore(t, 20)
		var saved map[string]string
		for _, failpoint := range []string{"export-fencing", "export-fenced", "exported-keys", "exported-settings", "exported-manifests", "exported-static", "exported-backup-position", "exported-etcd", "export-written"} {
			killedAt(t, source, a, failpoint, export)
			now := harness.Fingerprint(t, a.Path("server/db/export"))
			for path, was := range saved {
				require.True(t, was[0] == 'd' || now[path] == was, "%s was written again", path)
			}
			saved = now
		}
		require.Len(t, saved, 2+6)
		a.Quorate(t, export...)
		require.NoError(t, b.Exits(1, harness.ExportArgs(bundle, y), "migrate abort")(t.Context()))
	})
	writes := writer.Stop()

	harness.Step(t, "the restore verifies first", func(t *testing.T) {
		whole := harness.ReadFile(t, bundle)
		harness.WriteFile(t, bundle+".cut", whole[:len(whole)-1])
		harness.WriteFile(t, bundle+".flipped", whole[:len(whole)/2]+string(whole[len(whole)/2]^1)+whole[len(whole)/2+1:])
		for phrase, args := range map[string][]string{
			"damaged or cut short":          x.ImportArgs(bundle + ".cut"),
			"is damaged":                    x.ImportArgs(bundle + ".flipped"),
			"no bundle":                     x.ImportArgs(x.Config),
			"the token does not open":       append(x.ImportArgs(bundle), "--token=another"),
			"--cluster-domain=example.test": append(x.ImportArgs(bundle), "--cluster-domain=other"),
			"in use":                        c.ImportArgs(bundle),
		} {
			require.NoError(t, x.Exits(1, args, phrase)(t.Context()))
			require.NoDirExists(t, x.DataDir)
		}
	})
	harness.Step(t, "and goes on from where it was killed", func(t *testing.T) {
		for _, failpoint := range []string{"restore-marked", "restored-keys", "restored-settings", "restored-manifests", "restored-static", "restored-backup-position", "reset-staged", "reset-decided", "restored-etcd"} {
			killedAt(t, destination, x, failpoint, x.ImportArgs(bundle))
			harness.RequireRefused(t, x, "interrupted; run it again")
		}
		x.Quorate(t, x.ImportArgs(bundle)...)
		require.Contains(t, x.Quorate(t, x.ImportArgs(bundle)...), "already")
		x.Start(t)
		z := destination.Add(t, harness.EtcdOnly)
		require.NoError(t, z.Exits(1, z.ImportArgs(bundle), "restored already", "--server "+x.URL(harness.ServerPort))(t.Context()))
		y.Start(t)
	})

	harness.Step(t, "the destination is the same cluster", func(t *testing.T) {
		harness.WaitVoters(t, x, y)
		x.RequireStored(t, writes...)
		for _, file := range []string{
			harness.FileServerCA, harness.FileEtcdCA, harness.FileToken, harness.FileAgentToken, "server/tls/client-ca.key", "server/tls/request-header-ca.crt",
			"server/tls/etcd/peer-ca.key", "server/tls/service.key", "server/cred/encryption.key", "server/manifests/sub/app.yaml", "server/static/charts/app.tgz",
		} {
			require.Equal(t, harness.ReadFile(t, a.Path(file)), harness.ReadFile(t, x.Path(file)), file)
		}
		admin.Host = x.URL(harness.APIPort)
		secret, err := kubernetes.NewForConfigOrDie(admin).CoreV1().Secrets(metav1.NamespaceDefault).Get(t.Context(), "s", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, "in-the-clear", string(secret.Data["k"]))
		require.Contains(t, x.Quorate(t, "kubectl", "--kubeconfig=/dev/null", "--server", admin.Host, "--certificate-authority", a.Path(harness.FileServerCA), "--token", account, "auth", "whoami"), "serviceaccount:default:app")
		x.WaitNode(t, y.Name, harness.IsReady)
		require.Equal(t, "node/x\nnode/y\n", x.Quorate(t, "kubectl", "get", "nodes", "-o", "name"))
		require.NotRegexp(t, `/[abc](-[0-9a-f]{8})?\n`, x.Quorate(t, "kubectl", "get", "leases", "-A", "-o", "name"))
		require.Contains(t, y.Quorate(t, "migrate", "status"), "came here by export")
	})
	harness.Step(t, "no source server accepts a write, restarted or off at the time", func(t *testing.T) {
		a.Stop(t)
		b.Kill(t)
		backups := harness.Fingerprint(t, a.Path(snapshotDir))
		requireResetRefused(t, a, "is fenced")
		for _, s := range []*harness.Server{c, a, b} {
			s.Launch(t)
		}
		for _, s := range source.Servers {
			s.WaitFenced(t, x)
			require.Error(t, harness.Put(s.Kube(t)).Err)
		}
		require.NoError(t, c.Exits(1, abort, "has been restored, and runs at", "nothing was aborted")(t.Context()))
		require.NoError(t, c.Exits(2, status, "etcd is fenced", x.URL(harness.ServerPort))(t.Context()))
		fenced, err := c.Try(t.Context(), status...)
		require.NoError(t, err)
		require.NotContains(t, fenced.Stdout, "DB SIZE", "a table with no members")
		require.Equal(t, backups, harness.Fingerprint(t, a.Path(snapshotDir)))
	})
}

func TestAbortLiftsTheFenceAndRevokesTheBundle(t *testing.T) {
	t.Parallel()
	s3, source := harness.StartS3(t), startEtcdOnly(t)
	a, b, c := source.Three()
	members, x := harness.WaitVoters(t, a, b, c), source.Add(t, harness.EtcdOnly)
	const bundle = inS3 + harness.Bucket + "/moves/bundle"
	a.PutKey(t, "key", "kept")

	b.Stop(t)
	c.Stop(t)
	require.NoError(t, a.Exits(1, append(harness.ExportArgs(bundle, x), s3.Flags("")...), "no quorum")(t.Context()))
	b.Launch(t)
	c.Start(t)
	b.WaitReady(t)
	a.Quorate(t, append(harness.ExportArgs(bundle, x), s3.Flags("")...)...)
	c.WaitFenced(t, x)
	c.Stop(t)

	require.NoError(t, b.Exits(1, abort[:2], "never served")(t.Context()))
	require.Contains(t, b.Quorate(t, abort...), "on 2 of 3 servers")
	a.WaitReady(t)
	c.Start(t)
	harness.Eventually(t, "all serve again", c.Exits(0, status))
	require.NoError(t, a.Lists(members)(t.Context()))
	require.Equal(t, "kept", c.GetKey(t, "key"))
	require.Contains(t, a.Quorate(t, abort...), "No move is under way")

	c.Stop(t)
	x.IP, x.Flags = c.IP, s3.Flags("x")
	require.NoError(t, x.Exits(1, x.ImportArgs(bundle), "still has a quorum", "nothing was changed")(t.Context()))
	b.Stop(t)
	require.NoError(t, x.Exits(1, x.ImportArgs(bundle), "was aborted", "nothing was changed")(t.Context()))
	require.NoFileExists(t, x.Path("server/state.json"))

	// With the whole source off, nothing can tell. At an address that the others remember, its higher epoch must not draw them.
	a.Stop(t)
	x.Quorate(t, x.ImportArgs(bundle)...)
	x.Start(t)
	b.Launch(t)
	a.Start(t)
	a.PutKey(t, "key", "at the source")
	require.NoError(t, a.Lists(members)(t.Context()))
	require.Equal(t, "kept", x.GetKey(t, "key"))
}
