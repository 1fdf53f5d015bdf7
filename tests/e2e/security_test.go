package e2e

import (
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"quorate.dev/quorate/tests/harness"
)

func TestServerAPIGuardsItself(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdOnly)
	a := cluster.Servers[0]
	post := func(t *testing.T, path, password, body string) int {
		status, _, err := a.Post(t.Context(), path, password, body)
		require.NoError(t, err)
		return status
	}
	const admit, joinRequest = "/v1/admit", `{"node": "newcomer", "id": "1", "hosts": ["newcomer"]}`

	t.Run("the CA and a ping are open to all", func(t *testing.T) {
		for path, want := range map[string]string{"/cacerts": harness.ReadFile(t, a.Path(harness.FileServerCA)), "/ping": "pong"} {
			status, body, err := a.Get(t.Context(), path)
			require.NoError(t, err)
			require.Equal(t, http.StatusOK, status)
			require.Equal(t, want, body)
		}
	})

	t.Run("only the server token admits, and it opens nothing else", func(t *testing.T) {
		_, agentPassword := a.ReadToken(t, harness.FileAgentToken)
		require.Equal(t, http.StatusOK, post(t, admit, cluster.Token, joinRequest))
		require.Equal(t, http.StatusUnauthorized, post(t, admit, "", joinRequest))
		require.Equal(t, http.StatusUnauthorized, post(t, admit, agentPassword, joinRequest))
		require.Equal(t, http.StatusUnauthorized, post(t, "/v1/membership", cluster.Token, "{}"))
	})

	t.Run("bodies are capped at 1 MiB", func(t *testing.T) {
		full := joinRequest + strings.Repeat(" ", 1<<20-len(joinRequest))
		require.Equal(t, http.StatusOK, post(t, admit, cluster.Token, full))
		require.Equal(t, http.StatusRequestEntityTooLarge, post(t, admit, cluster.Token, full+" "))
	})

	t.Run("a slow client is cut off", func(t *testing.T) {
		conn := dialTLS(t, a, harness.FileServerCA, harness.ServerPort)
		_, err := io.WriteString(conn, "GET /ping HTTP/1.1\r\n")
		require.NoError(t, err)
		_, err = io.ReadAll(conn)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded)
	})

	t.Run("repeated wrong tokens are slowed down", func(t *testing.T) {
		var statuses []int
		for range 12 {
			statuses = append(statuses, post(t, admit, "not-the-password", joinRequest))
		}
		require.Equal(t, http.StatusUnauthorized, statuses[0])
		require.Contains(t, statuses, http.StatusTooManyRequests)
		require.NotContains(t, statuses, http.StatusOK)
		harness.Eventually(t, "the right token works again", func(ctx context.Context) error {
			status, body, err := a.Post(ctx, admit, cluster.Token, joinRequest)
			return harness.Expect(status == http.StatusOK, "%d %s %v", status, body, err)
		})
		require.NotContains(t, a.Log(), "not-the-password")
	})
}

func TestClusterIsLockedDownByDefault(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdAndAPI)
	a := cluster.Servers[0]
	as := func(t *testing.T, user string, groups ...string) kubernetes.Interface {
		config := a.RESTConfig(t)
		config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: groups}
		kube, err := kubernetes.NewForConfig(config)
		require.NoError(t, err)
		return kube
	}

	t.Run("RBAC decides what a user may do", func(t *testing.T) {
		stranger := as(t, "stranger").CoreV1()
		_, err := stranger.Secrets(metav1.NamespaceSystem).List(t.Context(), metav1.ListOptions{})
		require.True(t, apierrors.IsForbidden(err), "got %v", err)
		// A built-in role binding grants this, so only RBAC can allow it.
		_, err = as(t, "system:kube-scheduler").CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
	})

	t.Run("a kubelet is kept to its own Node", func(t *testing.T) {
		const worker = "worker"
		kubelet := as(t, "system:node:"+worker, "system:nodes")
		_, err := kubelet.CoreV1().Nodes().Create(t.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: worker}}, metav1.CreateOptions{})
		require.NoError(t, err, "the Node authorizer lets a kubelet register")

		remove := harness.Metadata{Annotations: map[string]*string{harness.AnnotationRemove: new("true")}}
		err = remove.Apply(t.Context(), kubelet, a.Name, metav1.PatchOptions{})
		require.True(t, apierrors.IsForbidden(err), "annotating a server's Node: got %v", err)
		promote := harness.Metadata{Labels: map[string]*string{harness.LabelEtcd: new("true")}}
		err = promote.Apply(t.Context(), kubelet, worker, metav1.PatchOptions{})
		require.True(t, apierrors.IsForbidden(err), "taking the etcd role: got %v", err)
	})

	t.Run("etcd wants a client certificate", func(t *testing.T) {
		// TLS 1.3 reports the refusal on the first read.
		_, err := dialTLS(t, a, harness.FileEtcdCA, harness.EtcdPort).Read(make([]byte, 1))
		require.ErrorContains(t, err, "certificate required")
	})

	t.Run("the CA keys in etcd are sealed", func(t *testing.T) {
		reply, err := harness.AskEtcd(t.Context(), a, func(ctx context.Context, c *clientv3.Client) (*clientv3.GetResponse, error) {
			return c.Get(ctx, harness.BootstrapKey)
		})
		require.NoError(t, err)
		require.Len(t, reply.Kvs, 1)
		key := []byte(harness.ReadFile(t, a.Path("server/tls/server-ca.key")))
		block, _ := pem.Decode(key)
		require.NotNil(t, block)
		sealed := string(reply.Kvs[0].Value)
		require.Greater(t, len(sealed), len(key))
		for _, secret := range []string{"-----BEGIN", base64.StdEncoding.EncodeToString(key[:90]), string(block.Bytes), cluster.Token} {
			require.NotContains(t, sealed, secret)
		}
	})
}

// dialTLS connects to a port of s without a client certificate.
func dialTLS(t *testing.T, s *harness.Server, caFile string, port uint16) *tls.Conn {
	t.Helper()
	config, err := s.Trust(caFile)
	require.NoError(t, err)
	conn, err := tls.Dial("tcp", s.Addr(port), config)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	require.NoError(t, conn.SetDeadline(time.Now().Add(harness.Deadline)))
	return conn
}
