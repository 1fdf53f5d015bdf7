package e2e

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/keyutil"

	"quorate.dev/quorate/pkg/pki/pkitest"
	"quorate.dev/quorate/tests/harness"
)

func rotateCA(flags ...string) []string {
	return append([]string{"certificate", "rotate-ca"}, flags...)
}

// snapshotOf saves a snapshot, and returns the path of a copy that lies alone in its folder.
func snapshotOf(t *testing.T, s *harness.Server, name string) string {
	t.Helper()
	s.Quorate(t, "etcd-snapshot", "save", "--name", name)
	saved, err := filepath.Glob(s.Path("server/db/snapshots/" + name + "-*"))
	require.NoError(t, err)
	require.Len(t, saved, 1)
	copied := filepath.Join(filepath.Dir(s.DataDir), name, filepath.Base(saved[0]))
	harness.WriteFile(t, copied, harness.ReadFile(t, saved[0]))
	return copied
}

func TestRotatingKeys(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.UseFailpoints(t)
	a, b, c, d := cluster.Add(t, harness.EtcdAndAPI), cluster.Add(t, harness.EtcdOnly), cluster.Add(t, harness.EtcdOnly), cluster.Add(t, harness.EtcdOnly)
	voters, nextCAs := []*harness.Server{a, b, c}, t.TempDir()
	firstRoot, nextRoot := pkitest.PlaceAll(t, a.Path("server/tls"), "First"), pkitest.PlaceAll(t, filepath.Join(nextCAs, "tls"), "Next")
	servesUnder := func(t *testing.T, s *harness.Server, root *pkitest.CA) {
		t.Helper()
		config := s.RESTConfig(t)
		config.CAData = root.Cert
		secret, err := kubernetes.NewForConfigOrDie(config).CoreV1().Secrets("default").Get(t.Context(), "till", metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, "1234", string(secret.Data["pin"]))
	}
	exits := func(t *testing.T, code int, args []string, phrases ...string) {
		t.Helper()
		require.NoError(t, a.Exits(code, args, phrases...)(t.Context()))
	}
	var leaked *harness.Server
	var before, during, tokenBefore, tokenDuring string

	harness.Step(t, "CAs that were put in place are used, and their root opens nothing", func(t *testing.T) {
		for _, s := range cluster.Servers {
			s.Start(t)
		}
		a.WaitServing(t)
		_, err := a.Kube(t).CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "till"}, StringData: map[string]string{"pin": "1234"}}, metav1.CreateOptions{})
		require.NoError(t, err)
		servesUnder(t, a, firstRoot)

		client := b.Leak(t)
		for _, target := range []string{"etcd/client", "etcd/peer-server-client"} {
			for _, half := range []string{".crt", ".key"} {
				harness.WriteFile(t, client.Path("server/tls/"+target+half), harness.ReadFile(t, b.Path("server/tls/client-admin"+half)))
			}
		}
		_, err = client.Etcdctl(t.Context(), "--dial-timeout=1s", "--command-timeout=1s", "get", "x")
		require.Error(t, err)
		status, _, _ := client.PostAsServer(t.Context(), "/v1/identity", "{}")
		require.NotEqual(t, http.StatusOK, status)
	})
	harness.Step(t, "a rotation that cannot work does not begin", func(t *testing.T) {
		leaked, before = a.Leak(t), snapshotOf(t, a, "before")
		tokenBefore, _ = a.ReadToken(t, harness.FileToken)
		exits(t, 1, rotateCA("--without", "d"), "quorate member remove d-")
		a.Quorate(t, "member", "remove", "d")
		d.Stop(t)
		exits(t, 1, rotateCA(), "server d does not answer")
		exits(t, 1, rotateCA("--without", "z"), "neither a server nor an agent")
		exits(t, 1, rotateCA("--without", "d", "--path", t.TempDir()), "holds no CA")
		exits(t, 1, rotateCA("--without", "d", "--path", leaked.Path("server")), "present CA server-ca")
		exits(t, 0, rotateCA("--without", "d", "--dry-run"), "a, b and c", "Nothing was changed")
		exits(t, 0, rotateCA("--finish"), "nothing to do")
		now, _ := a.ReadToken(t, harness.FileToken)
		require.Equal(t, tokenBefore, now)
	})
	harness.Step(t, "one survives killed leaders, and can be aborted", func(t *testing.T) {
		cluster.Arm(t, "rotation-recorded")
		cluster.Arm(t, "rotation-advanced")
		require.Contains(t, b.Rotate(t, voters, rotateCA("--without", "d")...), "Every host now uses the new CAs")
		require.False(t, cluster.Disarm("rotation-recorded") || cluster.Disarm("rotation-advanced"))
		require.NotEqual(t, harness.ReadFile(t, leaked.Path("server/tls/etcd/peer-ca.key")), harness.ReadFile(t, a.Path("server/tls/etcd/peer-ca.key")))
		require.Regexp(t, "back on its old CAs|nothing to do", c.Rotate(t, nil, rotateCA("--abort")...))
		for _, file := range []string{harness.FileServerCA, harness.FileEtcdCA, "server/tls/service.key"} {
			require.Equal(t, harness.ReadFile(t, leaked.Path(file)), harness.ReadFile(t, a.Path(file)))
		}
		servesUnder(t, leaked, firstRoot)
	})
	harness.Step(t, "until the finish the old keys work, and do not lead to the new", func(t *testing.T) {
		a.Rotate(t, nil, rotateCA("--without", "d", "--path", nextCAs)...)
		servesUnder(t, a, nextRoot)
		servesUnder(t, leaked, firstRoot)
		for path, body := range map[string]string{
			"/v1/admit": `{"node": "z", "id": "1"}`, "/v1/token/rotate": `{"access": "server", "text": "chosen"}`,
			"/v1/agent/enrol": `{"node": "z", "password": "0123456789abcdef", "ips": ["192.0.2.1"]}`,
		} {
			_, reply, err := leaked.PostAsServer(t.Context(), path, body)
			require.NoError(t, err)
			require.Contains(t, reply, "CAs are being rotated", path)
		}
		during = snapshotOf(t, a, "during")
		tokenDuring, _ = a.ReadToken(t, harness.FileToken)
		z := cluster.Add(t, harness.EtcdOnly)
		z.Token = tokenBefore
		require.Contains(t, z.RunWith(t, "--cluster-reset", "--cluster-reset-restore-path", during).Stderr, "does not open this backup")
		harness.Eventually(t, "status reminds of it", a.Exits(0, status, "rotate-ca --finish"))
	})
	harness.Step(t, "after it they open nothing", func(t *testing.T) {
		harness.Eventually(t, "the Secret is made", a.Exits(0, []string{"kubectl", "apply", "-f", tokenSecret(t, leaked)}))
		exits(t, 1, rotateCA("--finish"), "\n    d\n", "\n    default/robot\n", "Kubeconfigs", "--force")
		a.Rotate(t, nil, rotateCA("--finish", "--force")...)
		harness.Eventually(t, "they cannot come back", a.Exits(1, rotateCA("--without", "d", "--path", leaked.Path("server")), "has had the key of client-ca"))
		for _, file := range []string{harness.FileServerCA, harness.FileEtcdCA} { // whoever has the old keys can learn the new certificates
			harness.WriteFile(t, leaked.Path(file), harness.ReadFile(t, a.Path(file)))
		}
		config := leaked.RESTConfig(t)
		config.CAData = nextRoot.Cert
		require.ErrorContains(t, harness.Put(kubernetes.NewForConfigOrDie(config)).Err, "Unauthorized")
		_, err := leaked.Etcdctl(t.Context(), "--dial-timeout=1s", "--command-timeout=1s", "get", "x")
		require.Error(t, err)
		code, _, _ := leaked.PostAsServer(t.Context(), "/v1/identity", "{}")
		require.NotEqual(t, http.StatusOK, code)
		trusted := a.Quorate(t, "kubectl", "-n", "kube-system", "get", "configmap", "extension-apiserver-authentication", "-o", "jsonpath={.data}")
		require.Equal(t, 2, strings.Count(trusted, "BEGIN CERTIFICATE"), trusted)
		for _, leaf := range []string{"client-admin", "etcd/peer-server-client"} {
			require.NotEqual(t, harness.ReadFile(t, leaked.Path("server/tls/"+leaf+".key")), harness.ReadFile(t, a.Path("server/tls/"+leaf+".key")))
		}
	})
	harness.Step(t, "a server that was off says how to come back", func(t *testing.T) {
		d.Launch(t)
		d.WaitLog(t, "set its token to the full one in server/token")
		harness.Eventually(t, "status advises no reset", func(ctx context.Context) error {
			r, err := d.Try(ctx, status...)
			return harness.Expect(strings.Contains(r.Stdout, "replaced without this server") && !strings.Contains(r.Stdout, "cluster-reset"), "%v %v", r, err)
		})
		d.Stop(t)
		d.Token = tokenDuring
		d.Start(t)
		harness.WaitVoters(t, a, b, c, d)
	})
	harness.Step(t, "Secrets get a new key", func(t *testing.T) {
		require.Regexp(t, `quorate +present +2\n`, a.Quorate(t, "secrets-encrypt", "status"))
		b.Rotate(t, nil, "secrets-encrypt", "rotate-keys")
		require.Regexp(t, `SECRETS\nquorate-\d+ +present +2\n\n`, a.Quorate(t, "secrets-encrypt", "status"))
		require.NotContains(t, harness.ReadFile(t, a.Path("server/cred/encryption-config.json")), `"quorate"`)
		servesUnder(t, a, nextRoot)
	})
	harness.Step(t, "backups from before, during and after all restore", func(t *testing.T) {
		after := snapshotOf(t, a, "after")
		for _, s := range []*harness.Server{a, b, c, d} {
			s.Stop(t)
		}
		log, err := a.Try(t.Context(), "history", "log", "secret", "till")
		require.NoError(t, err)
		require.Contains(t, log.Stdout, "created")
		require.NotContains(t, log.Stderr, "grpc")
		store, _ := filepath.Glob(a.Path("server/db/snapshots/before-*"))
		unasked := cluster.Add(t, harness.EtcdAndAPI)
		unasked.Join, unasked.Token = "", tokenBefore
		require.Contains(t, unasked.RunWith(t, "--cluster-reset", "--cluster-reset-restore-path", store[0]).Stderr, "would bring back the old ones")
		require.NoDirExists(t, unasked.Path("server/tls"))
		for _, restore := range []struct {
			path, token, says string
			root              *pkitest.CA
			flags             []string
		}{
			{store[0], tokenBefore, "Warning: the CAs were rotated after that point", firstRoot, []string{"--cluster-reset-accept-loss"}},
			{store[0], tokenDuring, "The rotation stays in force", nextRoot, nil},
			{during, tokenDuring, "", nextRoot, nil},
			{after, tokenDuring, "", nextRoot, nil},
		} {
			s := cluster.Add(t, harness.EtcdAndAPI)
			s.Join, s.Token = "", restore.token
			require.Contains(t, s.Restore(t, restore.path, restore.flags...), restore.says)
			s.Start(t)
			servesUnder(t, s, restore.root)
			s.Kill(t)
		}

		copied := cluster.Add(t, harness.EtcdAndAPI)
		copied.Join, copied.Token = "", tokenDuring
		copied.Restore(t, after, "--cluster-reset-copy")
		copied.Start(t)
		require.Contains(t, copied.Quorate(t, "kubectl", "get", "secrets"), "till")
		copied.Kill(t)

		require.Contains(t, a.Restore(t, before), "The rotation stays in force")
		a.Start(t)
		b.Launch(t)
		harness.Eventually(t, "the Secret is under the new key again", func(ctx context.Context) error {
			r, err := a.Try(ctx, "secrets-encrypt", "status")
			return harness.Expect(!strings.Contains(r.Stdout, "read only") && strings.Contains(r.Stdout, "none under way"), "%v %v", r, err)
		})
		harness.WaitVoters(t, a, b)
		servesUnder(t, a, nextRoot)
	})
}

func TestAServerThatMissesANewKeyCatchesUp(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.Grow(t, harness.EtcdAndAPI, harness.NoEtcd)
	a, b := cluster.Servers[0], cluster.Servers[1]
	b.Stop(t)
	a.DeleteNode(t, b.Name)
	harness.Eventually(t, "it is forgotten", a.Exits(0, []string{"secrets-encrypt", "rotate-keys", "--dry-run"}, "one at a time: a."))
	a.Rotate(t, nil, "secrets-encrypt", "rotate-keys")

	b.Start(t)
	before, after, _ := strings.Cut(b.Log(), "which this server has missed")
	require.NotContains(t, before, "quorate is ready")
	require.Contains(t, after, "quorate is ready")
	b.Quorate(t, "kubectl", "create", "secret", "generic", "till", "--from-literal", "pin=1234")
	require.Regexp(t, `SECRETS\nquorate-\d+ +present +1\n\n`, a.Quorate(t, "secrets-encrypt", "status"))
}

// tokenSecret returns the path of a manifest with a service account token that a key in old's data dir has signed.
func tokenSecret(t *testing.T, old *harness.Server) string {
	t.Helper()
	key, err := keyutil.PrivateKeyFromFile(old.Path("server/tls/service.key"))
	require.NoError(t, err)
	signed, err := jwt.New(jwt.SigningMethodRS256).SignedString(key)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "robot.yaml")
	harness.WriteFile(t, path, `{"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/service-account-token", "stringData": {"token": "`+signed+`"},
		"metadata": {"name": "robot", "annotations": {"kubernetes.io/service-account.name": "default"}}}`)
	return path
}
