//go:build vm

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// scripts/test.sh makes the disk and the packages, as the lab has no route out.
var arch, diskFolder, dist = os.Getenv("QUORATE_VM_ARCH"), os.Getenv("QUORATE_VM_DISK"), os.Getenv("QUORATE_VM_DIST")

func TestMain(m *testing.M) { os.Exit(lab.Main(m)) }

var boards = map[string]struct{ qemu, console string }{
	"amd64": {"qemu-system-x86_64 -machine q35 -cpu Nehalem", "ttyS0"},
	// This CPU has atomic instructions, and no pointer authentication, which is slow to emulate.
	"arm64": {"qemu-system-aarch64 -machine virt -cpu neoverse-n1", "ttyAMA0"},
}

// A machine is an emulated host on a lab's network.
type machine struct {
	// Server is never launched. It names the machine's server to the harness, which reaches it once trust has run.
	*harness.Server
	network *lab.Network
	// folder holds the disk and the console's log.
	folder, tap string
	// powered are the processes that the power keeps going.
	powered []*exec.Cmd
}

// boot adds a machine with a fresh disk to a network, and waits until it can be logged in to.
func boot(t *testing.T, n *lab.Network, role harness.Role) *machine {
	t.Helper()
	require.NotEmpty(t, diskFolder, "run `make vm`")
	m := &machine{Server: n.Cluster.Add(t, role), network: n, tap: n.Tap(t)}
	m.folder = filepath.Dir(m.DataDir)
	lab.Run(t, `cp --sparse=always "$1/disk" "$2"`, diskFolder, m.disk())
	t.Cleanup(func() {
		if t.Failed() {
			m.keepJournal(t)
		}
		m.cutPower()
		require.NoError(t, os.Remove(m.disk()))
	})
	m.powerOn(t)
	return m
}

func (m *machine) disk() string { return filepath.Join(m.folder, "disk") }

func (m *machine) powerOn(t *testing.T) {
	t.Helper()
	// qemu's own cache modes hand each write to this host, which keeps it. nbdkit holds it back until a flush.
	socket, ready := filepath.Join(m.folder, "nbd.sock"), filepath.Join(m.folder, "nbd.pid")
	lab.Run(t, `rm -f "$@"`, socket, ready)
	m.power(t, "nbdkit", "--foreground", "--unix", socket, "--pidfile", ready, "--filter=cache", "file", m.disk(), "cache=writeback", "cache-min-block-size=4096")
	harness.Eventually(t, "the disk is served", exists(ready))

	board, ip := boards[arch], m.IP.As4()
	m.power(t, slices.Concat(strings.Fields(board.qemu), []string{
		"-accel", "tcg", "-smp", "2", "-m", "4G", "-nodefaults", "-display", "none", "-device", "virtio-rng-pci",
		"-chardev", "file,id=console,append=on,path=" + filepath.Join(m.folder, "console.log"), "-serial", "chardev:console",
		"-drive", "if=none,id=disk,format=raw,file=nbd+unix:///?socket=" + socket, "-device", "nvme,drive=disk,serial=1",
		"-netdev", "tap,id=lab,script=no,downscript=no,ifname=" + m.tap,
		"-device", fmt.Sprintf("virtio-net-pci,netdev=lab,romfile=,mac=02:00:00:00:%02x:%02x", ip[2], ip[3]),
		"-kernel", filepath.Join(diskFolder, "vmlinuz"), "-append",
		fmt.Sprintf("root=/dev/nvme0n1 rootwait rw quiet mitigations=off console=%s net.ifnames=0 systemd.hostname=%s ip=%s::%s:255.255.255.0::eth0:off",
			board.console, m.Name, m.IP, m.network.IP),
	})...)
	m.await(t, "true")
}

func (m *machine) power(t *testing.T, argv ...string) {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	require.NoError(t, cmd.Start())
	m.powered = append(m.powered, cmd)
}

// cutPower ends the machine at once. Its disk loses all that was not flushed.
func (m *machine) cutPower() {
	for _, cmd := range slices.Backward(m.powered) {
		_, _ = cmd.Process.Kill(), cmd.Wait()
	}
	m.powered = nil
}

func (m *machine) reboot(t *testing.T) {
	t.Helper()
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := m.run(t, bootID+"; systemd-run --quiet --on-active=1 systemctl reboot")
	m.await(t, `test "$(`+bootID+`)" != `+before)
}
