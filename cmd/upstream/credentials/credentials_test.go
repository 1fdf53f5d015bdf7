package credentials

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/datadir"
)

func at(dir datadir.Dir) Locator { return func() (datadir.Dir, error) { return dir, nil } }

// serverDir returns a data dir in which a server has run, and clears the
// environment of the developer's own credentials.
func serverDir(t *testing.T) datadir.Dir {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "ETCDCTL_") {
			t.Setenv(name, "")
			require.NoError(t, os.Unsetenv(name))
		}
	}
	t.Setenv("KUBECONFIG", "")
	dir := datadir.Dir(t.TempDir())
	require.NoError(t, os.MkdirAll(filepath.Dir(dir.AdminKubeconfig()), 0o700))
	require.NoError(t, os.WriteFile(dir.AdminKubeconfig(), nil, 0o600))
	require.NoError(t, dir.SetEndpoints(datadir.Endpoints{Etcd: "https://127.1.2.3:2379"}))
	return dir
}

func TestKubectl(t *testing.T) {
	dir := serverDir(t)
	for name, tc := range map[string]struct {
		dir             datadir.Dir
		args, env, want string
	}{
		"nothing given":          {dir, "get nodes", "", dir.AdminKubeconfig()},
		"variable":               {dir, "get nodes", "mine", "mine"},
		"flag":                   {dir, "get nodes --kubeconfig mine", "", ""},
		"token":                  {dir, "--token=t get nodes", "", ""},
		"another program's flag": {dir, "exec p -- app --token=t", "", dir.AdminKubeconfig()},
		"no server here":         {datadir.Dir(t.TempDir()), "get nodes", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("KUBECONFIG", tc.env)
			require.NoError(t, Kubectl(strings.Fields(tc.args), at(tc.dir)))
			require.Equal(t, tc.want, os.Getenv("KUBECONFIG"))
		})
	}
}

func TestEtcdctlFillsInOnlyWhatIsMissing(t *testing.T) {
	dir := serverDir(t)
	endpoint := "--endpoints=https://127.1.2.3:2379 "
	ca := "--cacert=" + dir.Path("server/tls/etcd/server-ca.crt") + " "
	client := "--cert=" + dir.Path("server/tls/etcd/client.crt") + " --key=" + dir.Path("server/tls/etcd/client.key") + " "
	for name, tc := range map[string]struct{ args, env, added string }{
		"nothing given":          {"member list", "", endpoint + ca + client},
		"endpoint flag":          {"member list --endpoints e", "", ca + client},
		"endpoint variable":      {"member list", "ETCDCTL_ENDPOINTS", ca + client},
		"discovery":              {"-d example.test member list", "", ca + client},
		"CA variable":            {"member list", "ETCDCTL_CACERT", endpoint + client},
		"half of a key pair":     {"--cert=c member list", "", endpoint + ca},
		"another program's flag": {"lock l -- app --key=k", "", endpoint + ca + client},
		"offline":                {"version", "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			if tc.env != "" {
				t.Setenv(tc.env, "given")
			}
			got, err := Etcdctl(strings.Fields(tc.args), at(dir))
			require.NoError(t, err)
			require.Equal(t, tc.added+tc.args, strings.Join(got, " "))
		})
	}
}

func TestEtcdctlWithoutAServer(t *testing.T) {
	serverDir(t)
	empty := at(datadir.Dir(t.TempDir()))

	args := []string{"member", "list"}
	got, err := Etcdctl(args, empty)
	require.ErrorContains(t, err, "QUORATE_DATA_DIR")
	require.Equal(t, args, got)

	broken := errors.New("broken config.yaml")
	got, err = Etcdctl(args, func() (datadir.Dir, error) { return "", broken })
	require.ErrorIs(t, err, broken)
	require.Equal(t, args, got)

	args = append(args, "--endpoints=e")
	got, err = Etcdctl(args, empty)
	require.NoError(t, err)
	require.Equal(t, args, got)
}
