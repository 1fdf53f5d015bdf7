package e2e

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"quorate.dev/quorate/tests/harness"
)

// backdate rewrites a certificate so that it has this long left, out of three times as much and a bit.
func backdate(t *testing.T, s *harness.Server, name, caName string, dueIn, left time.Duration) {
	t.Helper()
	load := func(name string) tls.Certificate {
		pair, err := tls.LoadX509KeyPair(s.Path("server/tls/"+name+".crt"), s.Path("server/tls/"+name+".key"))
		require.NoError(t, err)
		return pair
	}
	cert, ca, due := load(name).Leaf, load(caName), time.Now().Add(dueIn)
	cert.NotBefore, cert.NotAfter = due.Add(-2*left-time.Hour), due.Add(left)
	der, err := x509.CreateCertificate(rand.Reader, cert, ca.Leaf, cert.PublicKey, ca.PrivateKey)
	require.NoError(t, err)
	harness.WriteFile(t, s.Path("server/tls/"+name+".crt"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
}

// presents returns a Check of the certificate on one of the server's ports.
func presents(s *harness.Server, port uint16, caFile string, ok func(*x509.Certificate) bool) harness.Check {
	return func(ctx context.Context) error {
		config, err := s.Trust(caFile)
		if err != nil {
			return err
		}
		config.NextProtos = []string{"h2"}
		conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", s.Addr(port))
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		cert := conn.(*tls.Conn).ConnectionState().PeerCertificates[0]
		return harness.Expect(ok(cert), "port %d has a certificate until %s", port, cert.NotAfter)
	}
}

func TestCertificatesRenewInARunningServer(t *testing.T) {
	t.Parallel()
	a := harness.Start(t, harness.EtcdAndAPI).Servers[0]
	a.Stop(t)
	backdate(t, a, "client-admin", "client-ca", -2*time.Hour, time.Hour)
	require.NoError(t, a.Exits(1, []string{"certificate", "check"}, "Expired")(t.Context()))
	for name, ca := range map[string]string{"serving-kube-apiserver": "server-ca", "serving-server-api": "server-ca", "etcd/server-client": "etcd/server-ca"} {
		backdate(t, a, name, ca, 8*time.Second, time.Hour)
	}
	a.Start(t)
	child := a.WaitChild(t, harness.APIServer)
	ports := map[uint16]string{harness.APIPort: harness.FileServerCA, harness.ServerPort: harness.FileServerCA, harness.EtcdPort: harness.FileEtcdCA}
	keys := map[string]bool{}
	a.WaitLog(t, "Renewed the certificates")
	for port, ca := range ports {
		harness.Eventually(t, "the new certificate is in use", presents(a, port, ca, func(c *x509.Certificate) bool {
			keys[string(c.RawSubjectPublicKeyInfo)] = true
			return time.Until(c.NotAfter) > 300*24*time.Hour
		}))
	}

	kubeconfig := harness.ReadFile(t, a.Path(harness.FileKubeconfig))
	troubleshoot(t, "A certificate has expired", a, "")
	require.NotEqual(t, kubeconfig, harness.ReadFile(t, a.Path(harness.FileKubeconfig)))
	for port, ca := range ports {
		harness.Eventually(t, "the new key is in use", presents(a, port, ca, func(c *x509.Certificate) bool { return !keys[string(c.RawSubjectPublicKeyInfo)] }))
	}
	a.WaitServing(t)
	require.Equal(t, child, a.WaitChild(t, harness.APIServer), "nothing restarts")
}

func TestRotatedTokenAdmitsNobodyAndLocksNobodyOut(t *testing.T) {
	t.Parallel()
	cluster := startEtcdOnly(t)
	a, b, c := cluster.Three()
	oldServer, _ := a.ReadToken(t, harness.FileToken)
	oldAgent, _ := a.ReadToken(t, harness.FileAgentToken)
	ca := harness.ReadFile(t, a.Path(harness.FileServerCA))
	follows := func(s *harness.Server) {
		harness.Eventually(t, s.Name+" has the new tokens", func(context.Context) error {
			same := true
			for _, file := range []string{harness.FileToken, harness.FileAgentToken} {
				same = same && harness.ReadFile(t, s.Path(file)) == harness.ReadFile(t, b.Path(file))
			}
			return harness.Expect(same, "others")
		})
	}

	c.Stop(t)
	output := troubleshoot(t, "A token has leaked", b, "")
	newServer, password := b.ReadToken(t, harness.FileToken)
	newAgent, _ := b.ReadToken(t, harness.FileAgentToken)
	require.NotEqual(t, oldServer, newServer)
	require.NotEqual(t, oldAgent, newAgent)
	require.NotContains(t, output, password)

	d := cluster.Add(t, harness.EtcdOnly)
	harness.RequireRefused(t, d, "token is wrong")
	c.Start(t) // with the old token in its flags
	follows(c)
	follows(a)
	d.Join = c.URL(harness.ServerPort)
	harness.RequireRefused(t, d, "token is wrong")
	d.Token = newServer
	d.Start(t)

	// A server that was off may also be given the new token before it has heard of it.
	d.Stop(t)
	b.Quorate(t, "token", "rotate", "--new-token", "chosen-by-hand")
	d.Token = "never-this-clusters"
	harness.RequireRefused(t, d, "not this cluster's token")
	d.Token = "chosen-by-hand"
	d.Start(t)
	follows(d)
	harness.WaitVoters(t, a, b, c, d)
	require.Equal(t, ca, harness.ReadFile(t, d.Path(harness.FileServerCA)))
}

func TestKubeletCannotTouchTheAnnotationsOrTheFinalizer(t *testing.T) {
	t.Parallel()
	a := harness.Start(t, harness.EtcdAndAPI).Servers[0]
	config := a.RESTConfig(t)
	config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + a.Name, Groups: []string{"system:nodes"}}
	kubelet, err := kubernetes.NewForConfig(config)
	require.NoError(t, err)
	patch := func(ctx context.Context, metadata string, subresource ...string) error {
		_, err := kubelet.CoreV1().Nodes().Patch(ctx, a.Name, types.MergePatchType, []byte(`{"metadata":`+metadata+`}`),
			metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}, subresource...)
		return err
	}
	for _, subresource := range [][]string{nil, {"status"}} {
		for _, metadata := range []string{
			`{"annotations":{"` + harness.AnnotationRemove + `":"true"}}`,
			`{"annotations":{"` + harness.AnnotationMemberName + `":"other"}}`,
			`{"annotations":{"` + harness.AnnotationMemberAddress + `":null}}`,
			`{"annotations":{"` + harness.AnnotationRemovedNameOriginal + `":"x"}}`,
			`{"annotations":null}`,
			`{"finalizers":null}`,
		} {
			harness.Eventually(t, metadata+" is refused", func(ctx context.Context) error {
				err := patch(ctx, metadata, subresource...)
				return harness.Expect(apierrors.IsForbidden(err) && strings.Contains(err.Error(), "a kubelet may not"), "%v", err)
			})
		}
		require.NoError(t, patch(t.Context(), `{"annotations":{"example.com/own":"fine"}}`, subresource...))
	}
}
