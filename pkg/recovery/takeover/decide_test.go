package takeover

import (
	"maps"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"quorate.dev/quorate/pkg/apis/names"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/recovery/k3s"
)

// An outcome holds a phrase of the only change and of the only blocker that are found. An empty one means none.
type outcome struct{ change, blocker string }

func (want outcome) require(t *testing.T, f findings, name string) {
	t.Helper()
	only := func(lines []string, phrase string) {
		if phrase == "" {
			require.Empty(t, lines, name)
			return
		}
		require.Len(t, lines, 1, name)
		require.Contains(t, lines[0], phrase, name)
	}
	only(f.changes, want.change)
	only(f.blockers, want.blocker)
}

func k3sNode(name string, r role, version string) *corev1.Node {
	n := &corev1.Node{Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "192.0.2.1"}}}}
	n.Name, n.Status.NodeInfo.KubeletVersion = name, version
	if r == serverRole {
		n.Labels = map[string]string{names.LabelControlPlane: "true"}
	}
	return n
}

func serverConfig(t *testing.T, flags string) *config.Server {
	if !strings.Contains(flags, "--node-ip") {
		flags += " --node-ip 192.0.2.1"
	}
	cfg, err := config.LoadServer(strings.Fields("--data-dir /new --node-name a "+flags), hostWith(nowhere, noEnv))
	require.NoError(t, err, flags)
	return cfg
}

func TestWhichVersionsCanBeTakenOver(t *testing.T) {
	server := func(version string) *corev1.Node { return k3sNode("", serverRole, version) }
	agent := func(version string) *corev1.Node { return k3sNode("", agentRole, version) }
	for name, tc := range map[string]struct {
		nodes []*corev1.Node
		want  outcome
	}{
		"the same":                {[]*corev1.Node{server("v1.37.1+k3s1")}, outcome{}},
		"the oldest in reach":     {[]*corev1.Node{server("v1.33.5+k3s1")}, outcome{change: "from 1.33 to 1.37"}},
		"one older":               {[]*corev1.Node{server("v1.32.9+k3s1")}, outcome{blocker: "Upgrade K3s to v1.33 first"}},
		"newer":                   {[]*corev1.Node{server("v1.38.0+k3s1")}, outcome{blocker: "Use a later quorate"}},
		"halfway in an upgrade":   {[]*corev1.Node{server("v1.36.0"), server("v1.35.0")}, outcome{change: "from 1.35"}},
		"an old agent":            {[]*corev1.Node{server("v1.37.0"), agent("v1.30.0")}, outcome{}},
		"a newer agent":           {[]*corev1.Node{server("v1.37.0"), agent("v1.38.0")}, outcome{blocker: "1.38, which is newer"}},
		"servers without a Node":  {[]*corev1.Node{agent("v1.34.0"), agent("v1.36.0")}, outcome{change: "from 1.36"}},
		"no Node shows a version": {[]*corev1.Node{server("")}, outcome{change: "It must be from 1.33 to 1.37"}},
	} {
		var f findings
		oldest, newest := (&survey{nodes: tc.nodes}).minors()
		judgeVersions(oldest, newest, 37, &f)
		tc.want.require(t, f, name)
	}
}

func TestTheFirstServerIsComparedWithItsNode(t *testing.T) {
	s := survey{nodes: []*corev1.Node{k3sNode("a", serverRole, ""), k3sNode("worker", agentRole, "")}}
	for flags, want := range map[string]outcome{
		"":                    {},
		"--node-name b":       {change: "K3s has no Node b"},
		"--node-name worker":  {blocker: "one of K3s's agents"},
		"--node-ip 192.0.2.9": {change: "gets the address 192.0.2.9 in place of 192.0.2.1"},
	} {
		var f findings
		s.judgeNode(serverConfig(t, flags), &f)
		want.require(t, f, flags)
	}
	cfg, f := serverConfig(t, ""), findings{}
	cfg.Disable.APIServer = true
	s.judgeNode(cfg, &f)
	outcome{blocker: "needs both etcd and the API server"}.require(t, f, "no API server")
}

func TestTheNetworkIsComparedWithTheData(t *testing.T) {
	nodeWith := func(pods, backend string) []*corev1.Node {
		n := k3sNode("b", agentRole, "")
		n.Spec.PodCIDRs, n.Annotations = []string{pods}, map[string]string{"flannel.alpha.coreos.com/backend-type": backend}
		return []*corev1.Node{n}
	}
	for name, tc := range map[string]struct {
		survey
		flags, blocker string
	}{
		"the defaults":           {survey{apiIP: "10.43.0.1", dnsIPs: []string{"10.43.0.10"}, nodes: nodeWith("10.42.1.0/24", "vxlan")}, "", ""},
		"no data":                {survey{}, "", ""},
		"other Services":         {survey{apiIP: "10.53.0.1", dnsIPs: []string{"10.53.0.10"}}, "", "Give K3s's --service-cidr"},
		"those, given":           {survey{apiIP: "10.53.0.1", dnsIPs: []string{"10.53.0.10"}}, "--service-cidr 10.53.0.0/16", ""},
		"another DNS address":    {survey{apiIP: "10.43.0.1", dnsIPs: []string{"10.43.0.53"}}, "", "Give K3s's --cluster-dns"},
		"other Pods":             {survey{nodes: nodeWith("10.52.1.0/24", "vxlan")}, "", "Pod ranges of b are outside"},
		"IPv6 Pods":              {survey{nodes: nodeWith("fd00:42::/64", "vxlan")}, "", "Give K3s's --cluster-cidr"},
		"WireGuard":              {survey{nodes: nodeWith("10.42.1.0/24", "wireguard")}, "", "WireGuard on b"},
		"WireGuard, and consent": {survey{nodes: nodeWith("10.42.1.0/24", "wireguard")}, "--flannel-backend vxlan", ""},
	} {
		var f findings
		tc.judgeNetwork(serverConfig(t, tc.flags).Network, strings.Contains(tc.flags, "flannel-backend"), &f)
		outcome{blocker: tc.blocker}.require(t, f, name)
	}
}

func TestAHostFollowsTheFirstServersSettings(t *testing.T) {
	welcome := k3s.Welcome{
		Origin:   k3s.Origin{Revision: 100, VolumesTo: "/volumes", DisableKubeProxy: true},
		Settings: config.Shared{ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.52.0.0/16")}},
	}
	const storage = "default-local-storage-path"
	for name, tc := range map[string]struct {
		role        role
		own         settings
		applied     int64
		acceptOlder bool
		// want holds some of the settings, where "" means unset.
		want    map[string]string
		refusal string
	}{
		"an agent":             {role: agentRole, want: map[string]string{"disable-kube-proxy": "true", "flannel-ipv6-masq": "", "cluster-cidr": ""}},
		"a server":             {role: serverRole, applied: 100, want: map[string]string{"cluster-cidr": "10.52.0.0/16"}},
		"its own kube-proxy":   {role: agentRole, own: settings{"disable-kube-proxy": {"false"}}, want: map[string]string{"disable-kube-proxy": "false"}},
		"its own encryption":   {role: serverRole, own: settings{"secrets-encryption": {"false"}}, want: map[string]string{"secrets-encryption": ""}},
		"the same volumes":     {role: agentRole, own: settings{storage: {"/volumes"}}, want: map[string]string{storage: "/volumes"}},
		"other volumes":        {role: agentRole, own: settings{storage: {"/other"}}, refusal: "leave out --" + storage},
		"newer data":           {role: serverRole, applied: 101, refusal: "reaches revision 101, and the first server's only 100"},
		"newer data, given up": {role: serverRole, applied: 101, acceptOlder: true},
	} {
		p := &plan{run: &run{Options: Options{AcceptOlder: tc.acceptOlder}}, role: tc.role, own: tc.own, settings: settings{}}
		maps.Copy(p.settings, tc.own)
		err := p.takeWelcome(welcome, tc.applied)
		if tc.refusal != "" {
			require.ErrorContains(t, err, tc.refusal, name)
			continue
		}
		require.NoError(t, err, name)
		require.Equal(t, welcome.Origin, p.origin, name)
		for setting, want := range tc.want {
			require.Equal(t, want, p.settings.get(setting), "%s: %s", name, setting)
		}
	}
}

func TestWhenTheServiceHasStarted(t *testing.T) {
	const crashing = "kube-apiserver does not stay up"
	for _, tc := range []struct {
		state, crashLoop string
		ready            bool
		failure          string
	}{
		{state: "dead"},
		{state: "start"},
		{state: "running", ready: true},
		{state: "running", crashLoop: crashing, ready: true},
		{state: "start", crashLoop: crashing, failure: crashing},
		{state: "failed", failure: "it has exited"},
		{state: "auto-restart-queued", failure: "it has exited"},
	} {
		ready, err := judgeStart(tc.state, tc.crashLoop)
		require.Equal(t, tc.ready, ready, tc)
		if tc.failure == "" {
			require.NoError(t, err, tc)
		} else {
			require.EqualError(t, err, tc.failure, tc)
		}
	}
}
