package config

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// input is one way to start a server. The working directory holds its files.
type input struct {
	args  string
	yaml  string
	files map[string]string
	env   map[string]string
	host  func(*Host)
}

func (in input) setUp(t *testing.T) Host {
	t.Helper()
	t.Chdir(t.TempDir())
	require.NoError(t, os.Mkdir("config.yaml.d", 0o700))
	if in.yaml != "" {
		require.NoError(t, os.WriteFile("config.yaml", []byte(in.yaml), 0o600))
	}
	for name, text := range in.files {
		require.NoError(t, os.WriteFile(name, []byte(text), 0o600))
	}
	host := Host{
		Root: true, Home: "/home/ann", ConfigFile: "config.yaml",
		Getenv:    func(name string) string { return in.env[name] },
		Hostname:  func() (string, error) { return "Alpha", nil },
		DefaultIP: func() (netip.Addr, error) { return netip.MustParseAddr("192.0.2.1"), nil },
		GroupID: func(name string) (int, error) {
			if name != "ops" {
				return 0, errors.New("unknown group")
			}
			return 77, nil
		},
	}
	if in.host != nil {
		in.host(&host)
	}
	return host
}

func (in input) load(t *testing.T) (*Server, error) {
	t.Helper()
	return LoadServer(strings.Fields(in.args), in.setUp(t))
}

func (in input) mustLoad(t *testing.T) *Server {
	t.Helper()
	s, err := in.load(t)
	require.NoError(t, err)
	return s
}

type pairs = map[string]string

func notRoot(h *Host) { h.Root = false }

func TestDefaults(t *testing.T) {
	require.Equal(t, &Server{
		Node: Node{DataDir: "/var/lib/quorate", Name: "alpha", IPs: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, BalancerPort: 6444, Runtime: Runtime{Registries: DefaultRegistries}},
		Network: Network{
			ClusterCIDRs:  []netip.Prefix{netip.MustParsePrefix("10.42.0.0/16")},
			ServiceCIDRs:  []netip.Prefix{netip.MustParsePrefix("10.43.0.0/16")},
			ClusterDNS:    []netip.Addr{netip.MustParseAddr("10.43.0.10")},
			ClusterDomain: "cluster.local", NodePortRange: "30000-32767", Flannel: FlannelVXLAN,
		},
		BindAddress: netip.IPv4Unspecified(), APIPort: 6443, ServerPort: 9345,
		Advertise: netip.MustParseAddrPort("192.0.2.1:6443"),
		Heartbeat: Heartbeat{Interval: 10 * time.Second, Unknown: time.Minute, NotReady: 5 * time.Minute}, HashCheckInterval: 2 * time.Minute,
		Kubeconfig: Kubeconfig{Path: "/etc/quorate/quorate.yaml", Mode: 0o600, GID: -1},
		Backup: Backup{
			Name: "etcd-snapshot", Schedule: "0 */12 * * *", Retention: 5, Dir: "/var/lib/quorate/server/db/snapshots",
			DeltaPeriod: 10 * time.Second, ReconcileInterval: 10 * time.Minute, DrillInterval: 24 * time.Hour,
			S3: S3{Endpoint: "s3.amazonaws.com", Lookup: "auto", Region: "us-east-1", Timeout: 5 * time.Minute, Retention: 5},
		},
	}, input{}.mustLoad(t))
}

func TestValues(t *testing.T) {
	token := func(s *Server) any { return s.Token }
	sans := func(s *Server) any { return s.TLSSANs }
	join := func(s *Server) any { return []any{s.JoinURL, s.JoinNote != ""} }
	listen := func(s *Server) any { return []any{s.BindAddress, s.Advertise} }
	network := func(s *Server) any { return s.Network }
	kubeconfig := func(s *Server) any { return s.Kubeconfig }
	both := pairs{"QUORATE_TOKEN": "quorate", "K3S_TOKEN": "k3s"}
	for name, tc := range map[string]struct {
		in    input
		field func(*Server) any
		want  string
	}{
		"flag beats file":      {input{args: "-t flag", yaml: "token: file", env: both}, token, "flag"},
		"file beats variables": {input{yaml: "token: file", env: both}, token, "file"},
		"QUORATE beats K3S":    {input{env: both}, token, "quorate"},
		"empty variable":       {input{env: pairs{"QUORATE_TOKEN": "", "K3S_TOKEN": "k3s"}}, token, "k3s"},
		"blank key is unset":   {input{yaml: "token:", env: both}, token, "quorate"},
		"empty flag clears":    {input{args: "--server=", yaml: "server: https://a"}, join, "[ false]"},
		"named file":           {input{args: "-c b", files: pairs{"b": "token: b"}, env: pairs{"K3S_CONFIG_FILE": "c"}}, token, "b"},
		"file from variable":   {input{files: pairs{"c": "token: c"}, env: pairs{"K3S_CONFIG_FILE": "c"}}, token, "c"},
		"digits as typed":      {input{yaml: "token: 0012e3"}, token, "0012e3"},
		"token file":           {input{args: "--token-file t", files: pairs{"t": "\ufeff abc\r\n"}, env: both}, token, "abc"},
		"weaker token file":    {input{args: "--token abc", yaml: "token-file: absent"}, token, "abc"},

		"flag replaces list": {input{args: "--tls-san c --tls-san=d,e", yaml: "tls-san: [a, b]"}, sans, "[c d e]"},
		"drop-ins append": {input{yaml: "tls-san: a", files: pairs{
			"config.yaml.d/2.yml": "tls-san+: [c]", "config.yaml.d/1.yaml": "tls-san+: b", "config.yaml.d/3.bak": "tls-san: x",
		}}, sans, "[a b c]"},
		"drop-in replaces": {input{yaml: "tls-san: a\ntls-san+: b", files: pairs{"config.yaml.d/1.yaml": "tls-san: c"}}, sans, "[c]"},
		"drop-in alone":    {input{files: pairs{"config.yaml.d/1.yaml": "tls-san+: '*.A.test'"}}, sans, "[*.a.test]"},
		"args keep commas": {input{args: "--etcd-arg --a=b,c=d --etcd-arg e"}, func(s *Server) any { return s.Args.Etcd }, "[{a b,c=d} {e true}]"},
		"labels and taints": {input{args: "--node-label a.io/b=c,d= --node-taint k=1:NoExecute --node-taint k=2:NoExecute"},
			func(s *Server) any { return []any{s.Labels, s.Taints} }, "[map[a.io/b:c d:] [{k 2 NoExecute}]]"},

		"join":            {input{args: "--cluster-init -s https://a:9345/"}, join, "[https://a:9345 false]"},
		"join as for K3s": {input{env: pairs{"K3S_URL": "https://a:6443"}}, join, "[https://a:9345 true]"},
		"join, no port":   {input{args: "-s https://[fd00::1]"}, join, "[https://[fd00::1]:9345 true]"},

		"IPv6 listeners": {input{args: "-i fd00::1,192.0.2.1"}, listen, "[:: [fd00::1]:6443]"},
		"shared host":    {input{args: "--disable-agent -i 127.0.0.2"}, listen, "[127.0.0.2 127.0.0.2:6443]"},
		"external IP":    {input{args: "--node-external-ip fd00::9,192.0.2.9 --https-listen-port 443"}, listen, "[0.0.0.0 192.0.2.9:443]"},
		"advertised":     {input{args: "--advertise-address 192.0.2.8 --advertise-port 8"}, listen, "[0.0.0.0 192.0.2.8:8]"},
		"IPv6 ranges":    {input{args: "-i fd00::1"}, network, "{[fd00:42::/56] [fd00:43::/112] [fd00:43::a] cluster.local 30000-32767 vxlan}"},
		"dual stack": {input{yaml: "service-cidr: 10.9.0.1/16, fd00:9::/112"}, network,
			"{[10.42.0.0/16] [10.9.0.0/16 fd00:9::/112] [10.9.0.10 fd00:9::a] cluster.local 30000-32767 vxlan}"},

		"no copy on a shared host":   {input{args: "--disable-agent -i 127.0.0.2"}, kubeconfig, "{ -rw------- -1}"},
		"no copy for other data dir": {input{args: "-d /srv/q"}, kubeconfig, "{ -rw------- -1}"},
		"no copy without root":       {input{host: notRoot}, kubeconfig, "{ -rw------- -1}"},
		"copy": {input{args: "-o ~/k --write-kubeconfig-group ops", env: pairs{"K3S_KUBECONFIG_MODE": "640"}}, kubeconfig,
			"{/home/ann/k -rw-r----- 77}"},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, tc.want, fmt.Sprint(tc.field(tc.in.mustLoad(t))))
		})
	}
}

func TestK3sFlagsThatChangeNothing(t *testing.T) {
	require.Equal(t, input{}.mustLoad(t), input{
		args: "--disable traefik,runtimes --disable-helm-controller=false --egress-selector-mode disabled --cluster-reset=false",
		yaml: "disable-traefik: yes\ndisable-cloud-controller: 'true'\ncluster-reset: true",
		env:  pairs{"K3S_SELINUX": "0"},
	}.mustLoad(t))
}

func TestHelp(t *testing.T) {
	_, err := input{args: "--debug -h", yaml: "[broken"}.load(t)
	require.ErrorIs(t, err, ErrHelp)
}

func TestDataDir(t *testing.T) {
	env := pairs{"QUORATE_DATA_DIR": "/quorate", "K3S_DATA_DIR": "/k3s"}
	for name, tc := range map[string]struct {
		in         input
		flag, want string
	}{
		"flag":      {input{yaml: "[broken", env: env}, "/flag", "/flag"},
		"file":      {input{yaml: "data-dir: /file\nunknown: 1", env: env}, "", "/file"},
		"QUORATE_*": {input{env: env}, "", "/quorate"},
		"K3S_*":     {input{env: pairs{"K3S_DATA_DIR": "/k3s"}}, "", "/k3s"},
		"root":      {input{}, "", "/var/lib/quorate"},
		"user":      {input{host: notRoot}, "", "/home/ann/.quorate"},
	} {
		t.Run(name, func(t *testing.T) {
			dir, err := tc.in.setUp(t).dataDir(tc.flag)
			require.NoError(t, err)
			require.Equal(t, tc.want, dir)
		})
	}
	t.Run("unreadable file", func(t *testing.T) {
		if os.Geteuid() == 0 {
			t.Skip("root can read every file")
		}
		host := input{yaml: "data-dir: /file", env: env}.setUp(t)
		require.NoError(t, os.Chmod(host.ConfigFile, 0))
		dir, err := host.dataDir("")
		require.NoError(t, err)
		require.Equal(t, "/quorate", dir)
	})
}

func TestLoadWritesNothing(t *testing.T) {
	s := input{args: "-d data -o kubeconfig --log log --with-node-id"}.mustLoad(t)
	require.True(t, filepath.IsAbs(s.DataDir))
	names, err := filepath.Glob("*")
	require.NoError(t, err)
	require.Equal(t, []string{"config.yaml.d"}, names)
}

func TestAChoiceTellsUnsetFromOff(t *testing.T) {
	for args, want := range map[string]Choice{"": Unset, "--secrets-encryption": On, "--secrets-encryption=false": Off} {
		require.Equal(t, want, input{args: args}.mustLoad(t).SecretsEncryption, args)
	}
}
