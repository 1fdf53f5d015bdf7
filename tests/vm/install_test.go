//go:build vm

package vm

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

const (
	dataDir = "/var/lib/quorate"

	// apiOnly and etcdOnly are settings that leave out what a story has no use for.
	apiOnly  = "disable-agent: true\ndisable-controller-manager: true\ndisable-scheduler: true\n"
	etcdOnly = apiOnly + "disable-apiserver: true\n"
)

// offer serves the package with this extension, and returns its URL.
func (m *machine) offer(t *testing.T, extension string) string {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(dist, "*"+extension))
	require.NoError(t, err)
	require.Len(t, files, 1)
	return "http://" + m.network.Serve(t, http.FileServer(http.Dir(dist))) + "/" + filepath.Base(files[0])
}

// configure writes config.yaml. As for the harness's servers, the first founds the cluster and the others join it.
func (m *machine) configure(t *testing.T, settings string) {
	t.Helper()
	origin := "cluster-init: true"
	if m.Join != "" {
		origin = "server: " + m.Join
	}
	m.feed(t, "mkdir -p /etc/quorate; umask 077; cat >/etc/quorate/config.yaml", fmt.Sprintf("%s\ntoken: %s\n%s", origin, m.Token, settings))
}

// installByScript installs the archive, and returns once the server is ready.
func (m *machine) installByScript(t *testing.T, settings string) {
	t.Helper()
	m.configure(t, settings)
	m.run(t, fmt.Sprintf(`mkdir release; curl -fsS %s | tar -xz -C release --strip-components 1
		INSTALL_QUORATE_START_TIMEOUT=%.0f release/install.sh; rm -r release`, m.offer(t, ".tar.gz"), stuckAfter.Seconds()))
	m.trust(t)
}

// installByDeb is installByScript with the deb.
func (m *machine) installByDeb(t *testing.T, settings string) {
	t.Helper()
	m.run(t, "curl -fsS -o quorate.deb "+m.offer(t, ".deb")+"; dpkg --install quorate.deb; rm quorate.deb")
	m.configure(t, settings)
	m.run(t, "systemctl enable --now quorate")
	m.trust(t)
}

// trust copies the server's credentials to where the harness looks for them.
func (m *machine) trust(t *testing.T) {
	t.Helper()
	archive, err := base64.StdEncoding.DecodeString(m.run(t, "tar -c -C "+dataDir+" server/tls server/cred | base64"))
	require.NoError(t, err)
	harness.WriteFile(t, m.Path("credentials.tar"), string(archive))
	lab.Run(t, `tar -xf "$1/credentials.tar" -C "$1"`, m.DataDir)
	if m.Role != harness.EtcdOnly {
		kubeconfig := m.Path(harness.FileKubeconfig)
		harness.WriteFile(t, kubeconfig, strings.NewReplacer(dataDir, m.DataDir, "127.0.0.1", m.IP.String()).Replace(harness.ReadFile(t, kubeconfig)))
	}
}

// awaitService waits until the server, which nobody has started by hand, has told systemd that it is ready.
func (m *machine) awaitService(t *testing.T) {
	t.Helper()
	m.await(t, "systemctl is-active quorate")
	require.Equal(t, "0", m.run(t, "systemctl show --value --property NRestarts quorate"), "the server crashed on its way up")
	// A server that has just started keeps an emulated machine so busy that commands time out.
	m.await(t, "quorate status")
}
