package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"quorate.dev/quorate/tests/harness"
)

func TestSettingsTakeEffect(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	a := cluster.Add(t, harness.Full)
	kubeconfig := filepath.Join(cluster.Dir, "copy", "kubeconfig.yaml")
	a.Flags = []string{
		"--tls-san", "api.example.test", "--tls-san", "127.9.9.9",
		"--write-kubeconfig", kubeconfig, "--write-kubeconfig-mode", "0640",
		"--kube-apiserver-arg", "strict-transport-security-directives=max-age=12345",
		"--etcd-arg", "quota-backend-bytes=123456789",
	}
	harness.WriteFile(t, a.Config, "\ufeffdisable-scheduler: \"true\"\r\nnode-label: rack=one\r\n")
	harness.WriteFile(t, a.Config+".d/more.yaml", "disable-controller-manager: true\nnode-label+:\n  - zone=two\n")
	a.Start(t)

	t.Run("config.yaml as Notepad saves it, and a drop-in", func(t *testing.T) {
		a.WaitNode(t, a.Name, harness.HasLabel("rack", "one"), harness.HasLabel("zone", "two"))
		children := a.Children()
		require.Len(t, children, 1)
		require.Equal(t, harness.APIServer, children[0].Name)
	})

	t.Run("--tls-san", func(t *testing.T) {
		cert := dialTLS(t, a, harness.FileServerCA, harness.APIPort).ConnectionState().PeerCertificates[0]
		require.NoError(t, cert.VerifyHostname("api.example.test"))
		require.NoError(t, cert.VerifyHostname("127.9.9.9"))
		require.Error(t, cert.VerifyHostname("other.example.test"))
	})

	t.Run("--write-kubeconfig", func(t *testing.T) {
		info, err := os.Stat(kubeconfig)
		require.NoError(t, err)
		require.Equal(t, fs.FileMode(0o640), info.Mode())
		config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
		require.NoError(t, err)
		require.Equal(t, a.URL(harness.APIPort), config.Host)
		kube, err := kubernetes.NewForConfig(config)
		require.NoError(t, err)
		require.NoError(t, harness.Put(kube).Err)
	})

	t.Run("--kube-apiserver-arg", func(t *testing.T) {
		client, err := rest.HTTPClientFor(a.RESTConfig(t))
		require.NoError(t, err)
		resp, err := client.Get(a.URL(harness.APIPort) + "/version")
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		require.Equal(t, "max-age=12345", resp.Header.Get("Strict-Transport-Security"))
	})

	t.Run("--etcd-arg", func(t *testing.T) {
		status, err := a.EtcdStatus(t.Context())
		require.NoError(t, err)
		require.EqualValues(t, 123456789, status.DbSizeQuota)
	})
}
