package lab

import (
	"bufio"
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// CutOff takes a host off the network, without its link going down.
func (n *Network) CutOff(t *testing.T, s *harness.Server) (mend func()) {
	t.Helper()
	Run(t, `ip link set "$1" nomaster`, n.links[s])
	return func() { Run(t, `ip link set "$1" master "$2"`, n.links[s], n.bridge) }
}

// Freeze takes a host off the network and stops all its processes, as when a virtual machine is paused. Its clocks run on.
func (n *Network) Freeze(t *testing.T, s *harness.Server) (thaw func()) {
	t.Helper()
	mend, stopped := n.CutOff(t, s), map[int]bool{}
	// Until no process is new, as one may start another just before it stops.
	for before := -1; before < len(stopped); {
		before = len(stopped)
		pids, err := n.hosts[s].signal(syscall.SIGSTOP)
		require.NoError(t, err)
		for _, pid := range pids {
			stopped[pid] = true
		}
	}
	return func() {
		mend()
		_, err := n.hosts[s].signal(syscall.SIGCONT)
		require.NoError(t, err)
	}
}

// PowerOff ends all processes of a host, its Pods' included, and no packet tells another host of that.
// Its files stay, even those that were not flushed.
func (n *Network) PowerOff(t *testing.T, s *harness.Server) {
	t.Helper()
	n.CutOff(t, s)
	n.end(t, s)
}

// PowerOn gives a host that is off new namespaces, without starting its server. As after a boot, it has
// no sockets, routes or packet filter from before, and an empty /run. Changes to /etc are gone too.
func (n *Network) PowerOn(t *testing.T, s *harness.Server) {
	t.Helper()
	h := n.hosts[s]
	argv := slices.Concat(h.enterCgroups, h.boot)
	holder := exec.Command(argv[0], argv[1:]...)
	holder.Stderr = os.Stderr
	stdout, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	h.holder.Store(holder)
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	require.Equal(t, "up\n", line, "the host could not be set up")

	// The kernel takes its time over the former namespace, so its link may still be there.
	Run(t, `ip link delete "$1" 2>/dev/null || true
		ip link add "$1" type veth peer name eth0 address "$5" netns "$2"; ip link set "$1" master "$3" up
		nsenter -t "$2" -n sh -ec 'echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip addr add "$0" dev eth0; ip link set eth0 up' "$4"`,
		n.links[s], h.pid(), n.bridge, netip.PrefixFrom(s.IP, n.bits).String(), h.mac.String())
	s.Enter = slices.Concat(h.enterCgroups, []string{"nsenter", "-t", h.pid(), "--net", "--mount", "--uts", "--ipc", "--cgroup", "--"})
}

// end kills all that runs on a host.
func (n *Network) end(t *testing.T, s *harness.Server) {
	t.Helper()
	h := n.hosts[s]
	if s.Running() {
		_, _ = h.signal(syscall.SIGSTOP) // or a program could act on the death of another
		// Kill checks that these end without their server, which a stopped command such as nft cannot.
		for _, child := range s.Children() {
			_ = child.Signal(syscall.SIGCONT) // fails only if it has just ended
		}
		s.Kill(t)
	}
	harness.Eventually(t, "the host is empty", func(context.Context) error {
		left, err := h.signal(syscall.SIGKILL)
		return errors.Join(err, harness.Expect(len(left) == 0, "%d processes", len(left)))
	})
	if holder := h.holder.Load(); holder != nil {
		_ = holder.Wait()
	}
}

// signal sends a signal to the processes in a host's cgroups, and returns them.
func (h *host) signal(sig syscall.Signal) (pids []int, err error) {
	pids, err = processesIn(h.group)
	for _, pid := range pids {
		_ = syscall.Kill(pid, sig)
	}
	return pids, err
}

// processesIn returns the processes in a cgroup, and in those below it.
func processesIn(group string) (pids []int, err error) {
	err = filepath.WalkDir(group, func(path string, e fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) { // a Pod has just ended
			return nil
		}
		if err == nil && e.Name() == "cgroup.procs" {
			procs, _ := os.ReadFile(path)
			for field := range strings.FieldsSeq(string(procs)) {
				if pid, _ := strconv.Atoi(field); pid > 1 {
					pids = append(pids, pid)
				}
			}
		}
		return err
	})
	return pids, err
}
