package install

import (
	"slices"
	"strings"
	"testing"

	"quorate.dev/quorate/tests/harness"
)

const (
	// noPods and etcdOnly leave out what costs CPU and has nothing to do with installing.
	noPods   = " --disable-agent --disable-controller-manager --disable-scheduler"
	etcdOnly = noPods + " --disable-apiserver"

	// unpack puts the archive's files in /opt/release.
	unpack = "mkdir /opt/release; tar -xzf /dist/*.tar.gz -C /opt/release --strip-components 1"
)

// property returns what systemd says about the service.
func (h *host) property(t *testing.T, name string) string {
	t.Helper()
	return h.run(t, `systemctl show --value --property "$1" quorate`, name)
}

// mainPID returns the ID of the service's process, which must be running.
func (h *host) mainPID(t *testing.T) string {
	t.Helper()
	script := "systemctl show --value --property MainPID quorate"
	if h.init == openRC {
		script = "cat /run/openrc/options/quorate/child_pid"
	}
	return h.run(t, `pid=$(`+script+`); readlink "/proc/$pid/exe" | grep -q /quorate; echo "$pid"`)
}

// envFile is where install.sh keeps the service's variables.
func (h *host) envFile() string {
	if h.init == openRC {
		return "/etc/quorate/quorate.env"
	}
	return "/etc/systemd/system/quorate.service.env"
}

// process returns the service's "cmdline" or "environ".
func (h *host) process(t *testing.T, file string) []string {
	t.Helper()
	return strings.Split(strings.TrimSuffix(h.run(t, "cat /proc/"+h.mainPID(t)+"/"+file), "\x00"), "\x00")
}

// wantUnitSettings checks what the deb's units and install.sh's must agree on.
func (h *host) wantUnitSettings(t *testing.T, unit string) {
	t.Helper()
	shown := harness.Lines(h.run(t, `systemctl show "$1"`, unit))
	for _, want := range []string{"Type=notify", "KillMode=process", "Delegate=yes", "Restart=always", "TimeoutStartUSec=infinity"} {
		if !slices.Contains(shown, want) {
			t.Errorf("%s on %s lacks %s", unit, h.name, want)
		}
	}
}

// wantUninstalled checks that nothing of quorate's is left at the default paths.
func (h *host) wantUninstalled(t *testing.T) {
	t.Helper()
	left := h.run(t, `find /etc /usr/local/bin /var/lib /var/tmp /run -name '*quorate*' -o -lname '*quorate*'; pgrep -a quorate || true`)
	wantEqual(t, "left on "+h.name, left, "")
}
