package e2e

import (
	"archive/zip"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/k3sdata"
)

// A k3sSite is a cluster in K3s's formats, and the server that is to take its place at its address.
type k3sSite struct {
	*k3sdata.Cluster
	cluster *harness.Cluster
	a       *harness.Server
	// uids, token and revision are what K3s's clients have seen.
	uids, token string
	revision    int64
}

var listUIDs = []string{"get", "-o", "jsonpath={.items[*].metadata.uid}", "node/a", "node/b", "secret/key-0", "service/shop", "pv/pvc-1", "pod/shop", "helmchart/app", "configmap/mine", "configmap/app"}

func startK3s(t *testing.T, cluster *harness.Cluster, store, version, emulated string) *k3sSite {
	s := &k3sSite{cluster: cluster}
	s.a = s.cluster.Add(t, harness.EtcdAndAPI)
	s.a.Token, s.a.ClusterInit = "", false
	s.Cluster = &k3sdata.Cluster{Binary: s.a.Binary, Store: store, Version: version, Emulated: emulated, IP: s.a.IP}
	s.Start(t)
	chart := s.Path("server/static/charts/app.tgz")
	harness.WriteFile(t, chart, settingsChart(t, "1.0.0"))
	s.a.Helm(t, "--kubeconfig "+s.Kubeconfig()+" install app "+chart)
	s.uids, s.token = s.Kubectl(t, "", listUIDs...), s.Kubectl(t, "", "create", "token", "robot", "--audience", "k3s")
	s.revision = s.listRevision(t)
	return s
}

func (s *k3sSite) listRevision(t *testing.T) int64 {
	list, err := s.Kube(t).CoreV1().ConfigMaps("").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	revision, err := strconv.ParseInt(list.ResourceVersion, 10, 64)
	require.NoError(t, err)
	return revision
}

func takeoverArgs(s *harness.Server, from string, more ...string) []string {
	return append([]string{"takeover", "k3s", "--no-install", "--from", from, "--data-dir", s.DataDir, "--node-name", s.Name, "--node-ip", s.IP.String()}, more...)
}

func (s *k3sSite) requireRefused(t *testing.T, args []string, phrases ...string) {
	t.Helper()
	require.NoError(t, s.a.Exits(1, args, phrases...)(t.Context()))
	require.Empty(t, harness.Fingerprint(t, s.a.DataDir))
}

// requireCarried asks with K3s's own kubeconfig.
func (s *k3sSite) requireCarried(t *testing.T) {
	require.Equal(t, s.uids, s.Kubectl(t, "", listUIDs...))
	require.Greater(t, s.listRevision(t), s.revision)
	require.Equal(t, "top-secret-0 top-secret-1 ", s.Kubectl(t, "", "get", "secret", "key-0", "key-1", "-o", `go-template={{range .items}}{{base64decode .data.text}} {{end}}`))
	require.True(t, strings.HasPrefix(s.a.GetKey(t, "/registry/secrets/default/key-0"), "k8s:enc:secretbox:v1:quorate:"))
	review, err := s.Kube(t).AuthenticationV1().TokenReviews().Create(t.Context(),
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: strings.TrimSpace(s.token)}}, metav1.CreateOptions{})
	require.NoError(t, err)
	require.Equal(t, "system:serviceaccount:default:robot", review.Status.User.Username, review.Status.Error)
	require.Equal(t, "10.53.1.2", s.Kubectl(t, "", "--tls-server-name", "k3s.example.com", "get", "service/shop", "-o", "jsonpath={.spec.clusterIP}{.metadata.finalizers}"))
	require.Equal(t, "10.42.9.0/24", s.Kubectl(t, "", "get", "node/b", "-o", "jsonpath={.spec.podCIDR}{.metadata.finalizers}"))
	token, _ := s.a.ReadToken(t, harness.FileToken)
	require.Equal(t, s.Token, token)
	harness.Eventually(t, "all add-ons run", s.a.Exits(0, status, "Add-ons: helm-controller, local-storage, metrics-server, network-policy, servicelb\n"))
	s.a.WaitNode(t, "a", harness.Describes(s.a, s.a.Member(t)))
}

func TestTakeOverK3sOnEtcd(t *testing.T) {
	t.Parallel()
	s := startK3s(t, harness.New(t), "etcd-3.5", "v1.33.5+k3s1", "1.34")
	a, snapshot, folder := s.a, s.Snapshot(t), t.TempDir()

	harness.Step(t, "while K3s runs, a check lists all that blocks", func(t *testing.T) {
		config := filepath.Join(folder, "config.yaml")
		harness.WriteFile(t, config, "\ufeffflannel-backend: wireguard-native\r\nselinux: true\r\negress-selector-mode: pod\r\ndatastore-endpoint: postgres://me:hunter2@db/k3s\r\n")
		r, err := a.Try(t.Context(), takeoverArgs(a, s.Dir, "--check", "--k3s-config", config)...)
		require.NoError(t, err)
		require.Equal(t, 1, r.Code)
		for _, phrase := range []string{"from embedded etcd", "egress-selector-mode is left out", "wireguard", "--without selinux", "no external datastore", "Give K3s's --service-cidr", "still answers at " + a.Addr(6443)} {
			require.Contains(t, r.Stdout, phrase)
		}
		require.NotContains(t, r.Stdout+r.Stderr, "hunter2")
		s.requireRefused(t, takeoverArgs(a, s.Dir), "two control planes")
	})
	s.Kubectl(t, "", "create", "configmap", "last-write")
	s.Kill()

	harness.Step(t, "bad input changes nothing", func(t *testing.T) {
		whole, cut := filepath.Join(folder, "whole"), filepath.Join(folder, "cut")
		harness.WriteFile(t, whole, snapshot)
		harness.WriteFile(t, cut, snapshot[:len(snapshot)-4096])
		s.requireRefused(t, takeoverArgs(a, whole), "give --token")
		s.requireRefused(t, takeoverArgs(a, whole, "--token", "wrong"), "the token does not open")
		s.requireRefused(t, takeoverArgs(a, cut, "--token", s.Token), "copy the whole snapshot again")
		s.requireRefused(t, takeoverArgs(a, folder), "neither etcd's data nor state.db")
		harness.WriteFile(t, s.Path("server/db/etcd/tombstone"), "")
		s.requireRefused(t, takeoverArgs(a, s.Dir), "was removed from etcd")
		require.NoError(t, os.Remove(s.Path("server/db/etcd/tombstone")))
	})

	harness.Step(t, "its data dir carries over, through each version", func(t *testing.T) {
		before := harness.Fingerprint(t, s.Dir)
		require.Contains(t, a.Quorate(t, takeoverArgs(a, s.Dir)...), "from 1.33 to")
		require.Contains(t, a.Quorate(t, takeoverArgs(a, s.Dir)...), "already")
		require.Equal(t, before, harness.Fingerprint(t, s.Dir))
		a.Launch(t)
		a.WaitLog(t, "as Kubernetes 1.35")
		a.Kill(t)
		a.Start(t)
		require.Empty(t, harness.Grep(a.Log(), "as Kubernetes 1.34"))
		require.Len(t, harness.Grep(a.Log(), "as Kubernetes 1.36"), 1)
		s.requireCarried(t)
		a.Quorate(t, "kubectl", "get", "configmap/last-write")
	})

	harness.Step(t, "what K3s has left is gone or looked after", func(t *testing.T) {
		for _, object := range []string{"etcdsnapshotfile/local-old", "-n kube-system daemonset/svclb-shop-12345678", "clusterrole/system:k3s-controller", "job/helm-install-app", "configmap/packaged"} {
			require.NoError(t, a.Lacks(object)(t.Context()), object)
		}
		harness.Eventually(t, "the user's manifest is applied", a.Shows("configmap/mine", "{.data.from}", "the-file"))
		harness.Eventually(t, "DNS keeps its address", a.Shows("-n kube-system service/kube-dns", "{.spec.clusterIP} {.metadata.annotations}", "10.53.0.10", "quorate-addon/coredns"))
		require.NoError(t, a.Shows("-n kube-system deployment/coredns", "{..image}", "quorate/coredns")(t.Context()))
		require.Equal(t, "from K3s", harness.ReadFile(t, a.Quorate(t, "kubectl", "get", "pv/pvc-1", "-o", "jsonpath={.spec.local.path}")+"/note"))
		harness.Eventually(t, "the release is adopted", a.Shows("helmchart/app", "[{.spec.failurePolicy}] {.metadata.finalizers} {.status.conditions}", `[] ["quorate.dev/helm-release"]`, "Deployed"))
		require.Len(t, harness.Lines(a.Helm(t, "history app")), 2, "a heading, and the one revision")
		a.Apply(t, "{apiVersion: helm.cattle.io/v1, kind: HelmChartConfig, metadata: {name: app}, spec: {values: {colour: red}}}")
		harness.Eventually(t, "and upgraded", a.Shows("configmap/app", "{.data.values}", "red"))
	})

	harness.Step(t, "an agent's name stays bound to its password", func(t *testing.T) {
		agent := harness.NewJoiner("b", "192.0.2.7")
		require.ErrorContains(t, agent.Enrol(t.Context(), a, k3sdata.Password), "belongs to another agent")
		agent.Password = k3sdata.NodePassword
		require.NoError(t, agent.Enrol(t.Context(), a, k3sdata.Password))
		require.NoError(t, agent.Renew(t.Context(), a))
	})

	harness.Step(t, "another server follows, and its member can be removed and rejoin", func(t *testing.T) {
		s.cluster.Add(t, harness.EtcdOnly) // whose name is the agent's
		c, home := s.cluster.Add(t, harness.EtcdOnly), t.TempDir()
		for _, file := range []string{"server/token", "server/tls/server-ca.crt"} {
			harness.WriteFile(t, filepath.Join(home, file), harness.ReadFile(t, s.Path(file)))
		}
		follow := takeoverArgs(c, home, "--server", a.URL(6443))
		require.NoError(t, c.Exits(1, append(slices.Clone(follow), "--token", "wrong"), "the token is wrong")(t.Context()))
		c.Quorate(t, follow...)
		c.Token, c.Join = "", ""
		c.Start(t)
		harness.WaitVoters(t, a, c)
		old := c.Member(t)
		a.SetRemove(t, c.Name, "true")
		a.WaitNode(t, c.Name, harness.ShowsRemoved(old))
		harness.Rejoin(t, a, c, old)
	})

	harness.Step(t, "its backups restore, and its history opens", func(t *testing.T) {
		a.Quorate(t, "etcd-snapshot", "save")
		require.Contains(t, a.Quorate(t, "etcd-snapshot", "verify"), "Reached revision")
		require.Contains(t, a.Quorate(t, "history", "show", "service/shop"), "10.53.1.2")
	})

	harness.Step(t, "a zipped snapshot needs only the token", func(t *testing.T) {
		var archive strings.Builder
		w := zip.NewWriter(&archive)
		entry, err := w.Create("on-demand-a-1700000000")
		require.NoError(t, err)
		_, err = entry.Write([]byte(snapshot))
		require.NoError(t, err)
		require.NoError(t, w.Close())
		path, x := filepath.Join(folder, "on-demand-a-1700000000.zip"), harness.New(t).Add(t, harness.EtcdAndAPI)
		harness.WriteFile(t, path, archive.String())
		out := x.Quorate(t, takeoverArgs(x, path, "--token", k3sdata.Password)...)
		require.Contains(t, out, "this is a rehearsal")
		require.Contains(t, out, "The HelmCharts app show as failed")
		x.Token = ""
		x.Start(t)
		require.Equal(t, s.uids, x.Quorate(t, append([]string{"kubectl"}, listUIDs...)...))
	})
}

func TestTakeOverK3sOnSQLite(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	cluster.UseFailpoints(t)
	s := startK3s(t, cluster, "kine", "v1.36.1+k3s1", "1.36")
	a := s.a
	require.NoError(t, a.Exits(0, takeoverArgs(a, s.Dir, "--check", "--rehearsal"), "from SQLite", "Nothing blocks")(t.Context()))
	s.Kubectl(t, "", "create", "configmap", "deleted")
	s.Kubectl(t, "", "delete", "configmap", "deleted")
	s.Kubectl(t, "", "create", "configmap", "last-write")
	s.Kill()
	require.Contains(t, harness.ReadFile(t, s.Path("server/db/state.db-wal")), "last-write")
	before := harness.Fingerprint(t, s.Dir)

	for _, failpoint := range []string{"reset-staged", "takeover-converted", "takeover-filled"} {
		s.cluster.Arm(t, failpoint)
		r, _ := a.Try(t.Context(), takeoverArgs(a, s.Dir)...)
		require.False(t, s.cluster.Disarm(failpoint), fmt.Sprint(failpoint, " was not reached: ", r))
		harness.RequireRefused(t, a, "takeover")
	}
	a.Quorate(t, takeoverArgs(a, s.Dir)...)
	require.Equal(t, before, harness.Fingerprint(t, s.Dir))
	a.Start(t)
	s.requireCarried(t)
	a.Quorate(t, "kubectl", "get", "configmap/last-write")
	require.NoError(t, a.Lacks("configmap/deleted")(t.Context()))
}
