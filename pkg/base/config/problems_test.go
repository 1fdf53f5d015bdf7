package config

import (
	"fmt"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/stretchr/testify/require"
)

func TestAllProblemsAreReportedAtOnce(t *testing.T) {
	in := input{
		args: "--dubug --node-taint a=b --token-file absent",
		yaml: "tls-sans: a\nselinux: true\nhttps-listen-port: many\ntls-san: [a, 'https://b', 'c:1']\ncluster-dns: 10.9.0.10\netcd-s3: true\nnode-name: [a, b]\n",
	}
	sound, err := LoadServer(strings.Fields(in.args), in.setUp(t))
	var problems Problems
	require.ErrorAs(t, err, &problems)
	want := []string{
		"--dubug", "unknown key tls-sans", "node-name takes one value", "not a taint", "not a port", "https://b", "c:1", "selinux",
		"--token-file", "outside --service-cidr", "needs a bucket",
	}
	require.Len(t, problems, len(want), err.Error())
	for i, text := range want {
		require.ErrorContains(t, problems[i], text)
	}
	require.Equal(t, []string{"a"}, sound.TLSSANs)
	require.EqualValues(t, 6443, sound.APIPort)
}

func TestARefusedValueCausesNoFurtherProblem(t *testing.T) {
	requireRefusal(t, input{yaml: "service-cidr: 10.96.0.0\ncluster-dns: 10.96.0.10"}, "not an address range")
	requireRefusal(t, input{yaml: "node-ip: fd00::1/64\ncluster-cidr: fd00:42::/56"}, "not an IP address")
}

func TestTheWrongFileDoesNotFillTheLog(t *testing.T) {
	var text strings.Builder
	for i := range 5000 {
		fmt.Fprintf(&text, "key%d: 1\n", i)
	}
	_, err := input{yaml: text.String()}.load(t)
	require.Len(t, err, maxProblems)
}

func TestSettingsAsK3sUsersWriteThem(t *testing.T) {
	s := input{args: "--etcd-expose-metrics true --debug false --cluster-init", yaml: `
disable-network-policy: false
disable-cloud-controller: false
disable-servicelb: true
disable: [flannel, kube-proxy, network-policy]
protect-kernel-defaults: true
pause-image: rancher/mirrored-pause:3.6
etcd-arg: ["--heartbeat-interval 500", "election-timeout = 5000", "log-level=a b", "enable-pprof", "metrics="]
`}.mustLoad(t)
	require.True(t, s.EtcdExposeMetrics && s.ClusterInit && s.Runtime.DisableKubeProxy && s.Runtime.ProtectKernelDefaults)
	require.False(t, s.Log.Debug)
	require.Equal(t, FlannelNone, s.Network.Flannel)
	require.Equal(t, "docker.io/rancher/mirrored-pause:3.6", s.Runtime.PauseImage)
	require.Equal(t, []Arg{{"heartbeat-interval", "500"}, {"election-timeout", "5000"}, {"log-level", "a b"}, {"enable-pprof", "true"}, {"metrics", ""}}, s.Args.Etcd)
	require.Equal(t, []Addon{NetworkPolicy, ServiceLB}, s.Addons.Disable)
	require.Empty(t, s.Warnings)
}

func TestRecipientsThatAgeCannotMixAreRefused(t *testing.T) {
	classic, err := age.GenerateX25519Identity()
	require.NoError(t, err)
	hybrid, err := age.GenerateHybridIdentity()
	require.NoError(t, err)
	const flag = "--etcd-snapshot-encrypt-to="
	input{args: flag + hybrid.Recipient().String()}.mustLoad(t)
	requireRefusal(t, input{args: flag + classic.Recipient().String() + "," + hybrid.Recipient().String()}, "keys of one kind")
	requireRefusal(t, input{yaml: "etcd-snapshot-encrypt-to: [" + classic.Recipient().String() + ", ssh-ed25519 AAAAC3Nza me@host]"}, "SSH keys are not supported")
}

func TestIPVSTurnsTheLoadBalancerOff(t *testing.T) {
	require.Equal(t, []Addon{ServiceLB}, input{args: "--kube-proxy-arg proxy-mode=ipvs"}.mustLoad(t).Addons.Disable)
	_, err := input{args: "--kube-proxy-arg proxy-mode=ipvs --enable servicelb"}.load(t)
	require.ErrorContains(t, err, "cannot work with")
}
