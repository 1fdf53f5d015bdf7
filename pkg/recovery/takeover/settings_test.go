package takeover

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/datadir"
)

func TestTranslation(t *testing.T) {
	for name, c := range map[string]struct {
		translation
		k3s, want, blocker string
	}{
		"a first server": {
			translation{role: serverRole}, "--server https://other:6443 --token t --cluster-init --disable traefik,servicelb,my-manifest --disable-network-policy --tls-san x",
			"--disable=servicelb --disable-network-policy=true --tls-san=x", "",
		},
		"backups keep apart": {
			translation{role: serverRole}, "--etcd-s3 --etcd-s3-bucket b --etcd-snapshot-dir /backups",
			"--etcd-s3=true --etcd-s3-bucket=b --etcd-s3-folder=quorate --etcd-snapshot-dir=/backups/quorate", "",
		},
		"a rehearsal writes nowhere else": {translation{role: serverRole, noInstall: true}, "--etcd-s3 --etcd-s3-bucket b -o /etc/admin.yaml --log /var/log/k3s", "", ""},
		"an agent with the servers' file": {translation{role: agentRole}, "--cluster-cidr 10.0.0.0/16 --flannel-backend wireguard-native --disable-network-policy --node-label a=b", "--node-label=a=b", ""},
		"what is refused blocks":          {translation{role: agentRole}, "--docker", "", "--without docker"},
		"unless it is replaced":           {translation{role: serverRole, own: settings{"flannel-backend": {"vxlan"}}}, "--flannel-backend wireguard-native", "--flannel-backend=vxlan", ""},
		"but what K3s has off stays off":  {translation{role: serverRole, own: settings{"disable": {"coredns"}}}, "--disable servicelb", "--disable=servicelb --disable=coredns", ""},
		"or left out":                     {translation{role: serverRole, without: []string{"selinux"}}, "--selinux --embedded-registry", "", ""},
	} {
		given, unknown, err := config.ReadGiven(strings.Fields(c.k3s), hostWith(nowhere, noEnv))
		require.NoError(t, err)
		require.Empty(t, unknown)
		var f findings
		require.Equal(t, c.want, strings.Join(c.apply(given, &f).args(), " "), name)
		require.Equal(t, c.blocker == "", len(f.blockers) == 0, name)
		require.Contains(t, strings.Join(f.blockers, ""), c.blocker, name)
	}
}

func TestSettingsSurviveTheirFile(t *testing.T) {
	s := settings{"kubelet-arg": {"eviction-hard=a<1%,b<2%", "x=# {y}: 'z'"}, "token": {"007"}, "write-kubeconfig-mode": {"0644"}, "debug": {"true"}}
	path := t.TempDir() + "/config.yaml"
	require.NoError(t, datadir.WriteFile(path, s.yaml(), 0o600))
	given, unknown, err := config.ReadGiven(nil, hostWith(path, noEnv))
	require.NoError(t, err)
	require.Empty(t, unknown)
	require.Equal(t, s, settingsOf(given))

	given, _, err = config.ReadGiven([]string{"--kubelet-arg", "root-dir=/data/kubelet"}, hostWith(path, noEnv))
	require.NoError(t, err)
	require.Len(t, settingsOf(given)["kubelet-arg"], 3, "K3s adds the unit's list to the file's")
	require.Equal(t, "/data/kubelet", settingsOf(given).pods().KubeletDir)
}

func TestWhatK3sDoesWithoutASetting(t *testing.T) {
	p, s := &plan{run: &run{dir: "/new"}, role: serverRole, files: t.TempDir()}, settings{}
	for _, file := range []string{"server/manifests/coredns.yaml.skip", kubeletDropIns + "/00-k3s-defaults.conf", kubeletDropIns + "/10-pods.conf"} {
		require.NoError(t, datadir.WriteFile(p.k3sFile(file), nil, 0o600))
	}
	p.takeImplied(s)
	require.Equal(t, []string{"--disable=coredns", "--kubelet-arg=config-dir=/new/from-k3s/" + kubeletDropIns}, s.args())
	require.Len(t, p.copies, 1)
}

func TestFilesLeaveK3sFolders(t *testing.T) {
	s := settings{"kube-apiserver-arg": {"audit-policy-file=/k3s/a.yaml", "audit-log-path=/k3s/logs/a", "other=/k3s-not/b"}}
	require.Equal(t, []move{{"/k3s/a.yaml", "/new/a.yaml"}}, s.relocate(move{"/k3s", "/new"}))
	require.Equal(t, []string{"audit-policy-file=/new/a.yaml", "audit-log-path=/new/logs/a", "other=/k3s-not/b"}, s["kube-apiserver-arg"])
}

func TestUnitsAreReadAsSystemdDoes(t *testing.T) {
	env := parseEnvironment("\ufeff# A=comment\nA='it'\\''s $HOME'\r\nB = \"say \\\"hi\\\" \\n\"\nC=two  words \nD='one\ntwo'\nE=\n")
	require.Equal(t, map[string]string{"A": "it's $HOME", "B": `say "hi" \n`, "C": "two  words", "D": "one\ntwo", "E": ""}, env)
	require.Equal(t, []string{"two", "words", "--x=two  words", "a$b"}, expand([]string{"$C", "$E", "--x=${C}", "a$$b"}, env))
}
