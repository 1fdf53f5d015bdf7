package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestAServerHardenedAsK3sUsersDo(t *testing.T) {
	t.Parallel()
	a := harness.New(t).Add(t, harness.EtcdAndAPI)
	for name, text := range map[string]string{
		"audit.yaml": "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, resources: [{resources: [secrets]}]}]",
		"psa.yaml": `apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: PodSecurity
    configuration:
      {apiVersion: pod-security.admission.config.k8s.io/v1, kind: PodSecurityConfiguration, defaults: {warn: restricted}, exemptions: {namespaces: [kube-system]}}`,
		"authn.yaml": "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\nanonymous: {enabled: true, conditions: [{path: /livez}]}",
		"authz.yaml": "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthorizationConfiguration\nauthorizers: [{type: Node, name: node}, {type: RBAC, name: rbac}]",
	} {
		harness.WriteFile(t, a.Path("server/"+name), text)
	}
	require.NoError(t, os.Mkdir(a.Path("server/logs"), 0o700))
	harness.WriteFile(t, a.Config, strings.ReplaceAll(`protect-kernel-defaults: true
secrets-encryption: true
disable-network-policy: false
etcd-arg: ["heartbeat-interval 200"]
kube-apiserver-arg:
  - admission-control-config-file=SERVER/psa.yaml
  - audit-policy-file=SERVER/audit.yaml
  - audit-log-path=SERVER/logs/audit.log
  - authentication-config=SERVER/authn.yaml
  - authorization-config=SERVER/authz.yaml
`, "SERVER", a.Path("server")))
	a.Start(t)

	a.Quorate(t, "kubectl", "create", "secret", "generic", "audited")
	require.Contains(t, harness.ReadFile(t, a.Path("server/logs/audit.log")), `"name":"audited"`)
	require.NoError(t, a.Exits(0, []string{"kubectl", "create", "deployment", "d", "--image", "i"}, "would violate PodSecurity")(t.Context()))
	require.NotContains(t, a.Log(), harness.LogAPIExited)

	a.Quorate(t, "token", "rotate")
	harness.Eventually(t, "node-token follows the token", func(context.Context) error {
		token := harness.ReadFile(t, a.Path("server/node-token"))
		return harness.Expect(token == harness.ReadFile(t, a.Path(harness.FileToken)) && !strings.Contains(token, a.Token), "it does not")
	})
}

func TestAllProblemsShowAtTheFirstTry(t *testing.T) {
	t.Parallel()
	cluster := harness.New(t)
	a := cluster.Add(t, harness.EtcdAndAPI)
	harness.WriteFile(t, a.Config, "node-ip: "+a.IP.String()+`
disable-agent: true
tls-sans: a
selinux: true
etcd-arg: no-such-flag=1
kube-apiserver-arg: [nor-this=1, audit-policy-file=`+filepath.Join(cluster.Dir, "absent")+"]\n")
	checked, err := a.Try(t.Context(), "check-config", "--config", a.Config)
	require.NoError(t, err)
	for _, result := range []harness.Result{checked, a.RunToExit(t)} {
		require.Equal(t, 1, result.Code)
		require.Regexp(t, "^quorate: .*:3: unknown key tls-sans.*\nquorate: .*:4: selinux.*\nquorate: .*no-such-flag.*\nquorate: .*audit-policy-file.*\nquorate: .*nor-this.*\n$", result.Stderr)
	}
	require.NoDirExists(t, a.DataDir)

	harness.Step(t, "kubectl says why it has no cluster, if it needs one", func(t *testing.T) {
		result, err := a.Try(t.Context(), "kubectl", "get", "nodes")
		require.NoError(t, err)
		require.Equal(t, 1, result.Code)
		require.Regexp(t, "^quorate: kubectl has no credentials, .*"+a.DataDir+".*KUBECONFIG.*\n$", result.Stderr)
		require.Contains(t, a.Quorate(t, "kubectl", "create", "configmap", "c", "--dry-run=client", "-o", "yaml"), "kind: ConfigMap")
	})
}
