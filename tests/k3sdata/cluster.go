package k3sdata

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509/pkix"
	_ "embed" // for the objects
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"

	"quorate.dev/quorate/tests/harness"
)

// The secrets of every Cluster.
const (
	Password     = "k3s-server-password"
	NodePassword = "0123456789abcdef0123456789abcdef"
)

var (
	//go:embed crds.yaml
	crds string
	//go:embed objects.yaml
	objects string
)

// A Cluster is one server's data dir, and the programs that run on it. Its Nodes are the server a and the agent b.
type Cluster struct {
	// Binary is quorate's, for upstream's API server and kubectl.
	Binary string
	// Store is kine or etcd-3.5, as scripts/tools.sh names them.
	Store string
	// Version is that of the Nodes, and Emulated the API server's.
	Version, Emulated string
	IP                netip.Addr

	Dir, Token string
	killStore  func()
	killAPI    func()
}

// Start fills a new data dir, and leaves its programs running.
func (c *Cluster) Start(t testing.TB) {
	t.Helper()
	requireVector(t)
	c.Dir = filepath.Join(t.TempDir(), "k3s")
	c.writeFiles(t)
	c.startStore(t)
	// Secrets are written under each of the keys that a rotation leaves.
	const old, rotated = `{"aescbc": {"keys": [{"name": "aescbckey", "secret": %q}]}}`, `{"secretbox": {"keys": [{"name": "secretboxkey-2026-01-02T03:04:05Z", "secret": %q}]}}`
	providers := `{"identity": {}}`
	for i, provider := range []string{old, rotated} {
		providers = fmt.Sprintf(provider, base64.StdEncoding.EncodeToString(random(32))) + "," + providers
		harness.WriteFile(t, c.Path("server/cred/encryption-config.json"),
			`{"kind": "EncryptionConfiguration", "apiVersion": "apiserver.config.k8s.io/v1", "resources": [{"resources": ["secrets"], "providers": [`+providers+`]}]}`)
		if i > 0 {
			c.killAPI()
		}
		c.killAPI = c.run(t, c.APIServer(c.Dir, c.IP)...)
		harness.Eventually(t, "K3s's API is ready", func(ctx context.Context) error {
			_, err := c.kubectl(ctx, "", "get", "--raw", "/readyz", "--request-timeout=3s")
			return err
		})
		c.Kubectl(t, "", "create", "secret", "generic", fmt.Sprint("key-", i), fmt.Sprint("--from-literal=text=top-secret-", i))
	}
	c.writeRecord(t)
	c.Kubectl(t, crds, "create", "-f", "-")
	c.Kubectl(t, "", "wait", "--for=condition=Established", "crd", "--all")
	text := strings.NewReplacer("$IP", c.IP.String(), "$VERSION", c.Version, "$HASH", hashPassword(t, NodePassword)).Replace(objects)
	c.Kubectl(t, text, "create", "-f", "-")
	// No controllers run here, so their part is played too.
	claim := c.Kubectl(t, "", "get", "pvc/data", "--output=jsonpath={.metadata.uid}")
	c.Kubectl(t, "", "patch", "pv/pvc-1", "--type=merge", "-p", fmt.Sprintf(`{"spec": {"claimRef": {"namespace": "default", "name": "data", "uid": %q}}}`, claim))
	c.Kubectl(t, "", "patch", "pv/pvc-1", "--subresource=status", "--type=merge", "-p", `{"status": {"phase": "Bound"}}`)
	c.Kubectl(t, "", "patch", "pvc/data", "--subresource=status", "--type=merge", "-p", `{"status": {"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Mi"}}}`)
	c.Kubectl(t, "", "patch", "service/shop", "--subresource=status", "--type=merge", "-p", `{"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.99"}]}}}`)
}

// Path returns that of a file in the data dir.
func (c *Cluster) Path(file string) string { return filepath.Join(c.Dir, file) }

// Kubeconfig is the administrator's.
func (c *Cluster) Kubeconfig() string { return c.Path("k3s.yaml") }

func (c *Cluster) writeFiles(t testing.TB) {
	cas := map[string]*signer{}
	for _, name := range []string{"server-ca", "client-ca", "request-header-ca", "etcd/server-ca", "etcd/peer-ca"} {
		cas[name] = c.issue(t, name, nil, pkix.Name{CommonName: "k3s-" + name + "@1700000000"})
	}
	c.issue(t, "serving-kube-apiserver", cas["server-ca"], pkix.Name{CommonName: "kube-apiserver"})
	c.issue(t, "client-admin", cas["client-ca"], pkix.Name{CommonName: "system:admin", Organization: []string{"system:masters"}})
	c.issue(t, "etcd/client", cas["etcd/server-ca"], pkix.Name{CommonName: "etcd-client"})
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	keyPEM, err := keyutil.MarshalPrivateKeyToPEM(key)
	require.NoError(t, err)
	ca := harness.ReadFile(t, c.tls("server-ca.crt"))
	c.Token = fmt.Sprintf("K10%x::server:%s", sha256.Sum256([]byte(ca)), Password)
	embed := func(file string) string {
		return base64.StdEncoding.EncodeToString([]byte(harness.ReadFile(t, c.tls(file))))
	}
	for file, text := range map[string]string{
		"server/tls/service.key": string(keyPEM), "server/token": c.Token + "\n", "agent/server-ca.crt": ca,
		"server/cred/passwd":              Password + ",node,node,k3s:agent\n" + Password + ",server,server,k3s:server\n",
		"server/manifests/coredns.yaml":   "{apiVersion: v1, kind: ConfigMap, metadata: {name: packaged, namespace: default}}",
		"server/manifests/mine.yaml":      "{apiVersion: v1, kind: ConfigMap, metadata: {name: mine, namespace: default}, data: {from: the-file}}",
		"storage/pvc-1_default_data/note": "from K3s",
		"k3s.yaml": fmt.Sprintf(`{apiVersion: v1, kind: Config, current-context: default, contexts: [{name: default, context: {cluster: default, user: default}}],
  clusters: [{name: default, cluster: {server: "https://%s:6443", certificate-authority-data: %s}}],
  users: [{name: default, user: {client-certificate-data: %s, client-key-data: %s}}]}`, c.IP, embed("server-ca.crt"), embed("client-admin.crt"), embed("client-admin.key")),
	} {
		harness.WriteFile(t, c.Path(file), text)
	}
}

// Kine returns the arguments of kine for a data dir at some place.
func Kine(dir string, ip netip.Addr) []string {
	return []string{"--endpoint=sqlite://" + dir + "/server/db/state.db?_pragma=journal_mode(WAL)&_pragma=busy_timeout(30000)&_txlock=immediate", "--listen-address=" + ip.String() + ":2379", "--metrics-bind-address=0"}
}

func (c *Cluster) startStore(t testing.TB) {
	require.NoError(t, os.MkdirAll(c.Path("server/db"), 0o700))
	args := Kine(c.Dir, c.IP)
	if c.Store != "kine" {
		clients, peers := "https://"+c.IP.String()+":2379", "http://"+c.IP.String()+":2380"
		harness.WriteFile(t, c.Path("server/db/etcd/config"), fmt.Sprintf(`{name: a-1a2b3c4d, data-dir: %q, listen-client-urls: %[2]q, advertise-client-urls: %[2]q,
  listen-peer-urls: %[3]q, initial-advertise-peer-urls: %[3]q, initial-cluster: "a-1a2b3c4d=%[3]s", snapshot-count: 200,
  client-transport-security: {cert-file: %q, key-file: %q, trusted-ca-file: %q, client-cert-auth: true}}`,
			c.Path("server/db/etcd"), clients, peers, c.tls("etcd/client.crt"), c.tls("etcd/client.key"), c.tls("etcd/server-ca.crt")))
		args = []string{"--config-file", c.Path("server/db/etcd/config")}
	}
	c.killStore = c.run(t, append([]string{harness.Tool(t, c.Store)}, args...)...)
}

// APIServer returns the command that serves a data dir at some place, with K3s's settings.
func (c *Cluster) APIServer(dir string, ip netip.Addr) []string {
	tls, issuer := dir+"/server/tls/", "https://kubernetes.default.svc.cluster.local"
	args := []string{
		c.Binary, "kube-apiserver", "--emulated-version=" + c.Emulated, "--bind-address=" + ip.String(), "--advertise-address=" + ip.String(), "--endpoint-reconciler-type=none",
		"--tls-cert-file=" + tls + "serving-kube-apiserver.crt", "--tls-private-key-file=" + tls + "serving-kube-apiserver.key", "--client-ca-file=" + tls + "client-ca.crt",
		"--service-account-issuer=" + issuer, "--api-audiences=" + issuer + ",k3s", "--service-account-key-file=" + tls + "service.key", "--service-account-signing-key-file=" + tls + "service.key",
		"--service-cluster-ip-range=10.53.0.0/16", "--authorization-mode=Node,RBAC", "--encryption-provider-config=" + dir + "/server/cred/encryption-config.json",
		"--disable-admission-plugins=ServiceAccount",
	}
	if c.Store == "kine" {
		return append(args, "--etcd-servers=http://"+ip.String()+":2379")
	}
	return append(args, "--etcd-servers=https://"+ip.String()+":2379", "--etcd-cafile="+tls+"etcd/server-ca.crt", "--etcd-certfile="+tls+"etcd/client.crt", "--etcd-keyfile="+tls+"etcd/client.key")
}

func (c *Cluster) run(t testing.TB, argv ...string) (kill func()) {
	log, err := os.CreateTemp(filepath.Dir(c.Dir), "log")
	require.NoError(t, err)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	kill = sync.OnceFunc(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), log.Close() })
	t.Cleanup(func() {
		if kill(); t.Failed() {
			lines := harness.Lines(harness.ReadFile(t, log.Name()))
			t.Logf("%s: %q", argv[:2], lines[max(0, len(lines)-3):])
		}
	})
	return kill
}

// Kill ends the programs as a crash would, so that the last writes are only in the store's log.
func (c *Cluster) Kill() {
	c.killStore()
	c.killAPI()
}

func (c *Cluster) client(t testing.TB) *clientv3.Client {
	config := clientv3.Config{Endpoints: []string{c.IP.String() + ":2379"}, Logger: zap.NewNop()}
	var err error
	if c.Store != "kine" {
		config.TLS, err = transport.TLSInfo{CertFile: c.tls("etcd/client.crt"), KeyFile: c.tls("etcd/client.key"), TrustedCAFile: c.tls("etcd/server-ca.crt")}.ClientConfig()
		require.NoError(t, err)
	}
	client, err := clientv3.New(config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func (c *Cluster) writeRecord(t testing.TB) {
	type file struct {
		Timestamp time.Time
		Content   []byte
	}
	files := map[string]file{}
	add := func(name, path string) {
		files[name] = file{time.Now(), []byte(harness.ReadFile(t, c.Path("server/"+path)))}
	}
	for name, base := range map[string]string{"ServerCA": "server-ca", "ClientCA": "client-ca", "RequestHeaderCA": "request-header-ca", "ETCDServerCA": "etcd/server-ca", "ETCDPeerCA": "etcd/peer-ca"} {
		add(name, "tls/"+base+".crt")
		add(name+"Key", "tls/"+base+".key")
	}
	add("ServiceKey", "tls/service.key")
	add("PasswdFile", "cred/passwd")
	add("EncryptionConfig", "cred/encryption-config.json")
	plain, err := json.Marshal(files)
	require.NoError(t, err)
	key, value := seal(t, Password, fmt.Sprintf("%x", random(8)), random(12), plain)
	ctx, cancel := context.WithTimeout(t.Context(), harness.Deadline)
	defer cancel()
	_, err = c.client(t).Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", 0)).Then(clientv3.OpPut(key, value)).Commit()
	require.NoError(t, err)
}

// Snapshot returns one of etcd's.
func (c *Cluster) Snapshot(t testing.TB) string {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Deadline)
	defer cancel()
	stream, err := c.client(t).Snapshot(ctx)
	require.NoError(t, err)
	defer func() { _ = stream.Close() }()
	data, err := io.ReadAll(stream)
	require.NoError(t, err)
	return string(data)
}

// Kube returns a client with K3s's kubeconfig.
func (c *Cluster) Kube(t testing.TB) *kubernetes.Clientset {
	config, err := clientcmd.BuildConfigFromFlags("", c.Kubeconfig())
	require.NoError(t, err)
	config.QPS, config.Timeout = -1, harness.Deadline
	return kubernetes.NewForConfigOrDie(config)
}

func (c *Cluster) kubectl(ctx context.Context, input string, args ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, c.Binary, append([]string{"kubectl", "--kubeconfig", c.Kubeconfig(), "--cache-dir", filepath.Join(filepath.Dir(c.Dir), "cache")}, args...)...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &stderr
	out, err := cmd.Output()
	return string(out), harness.Expect(err == nil, "kubectl %s: %v: %s", args, err, &stderr)
}

// Kubectl runs with K3s's kubeconfig, against whatever serves at the cluster's address.
func (c *Cluster) Kubectl(t testing.TB, input string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), harness.Deadline)
	defer cancel()
	out, err := c.kubectl(ctx, input, args...)
	require.NoError(t, err)
	return out
}
