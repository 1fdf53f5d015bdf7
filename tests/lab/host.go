package lab

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

var networks, hosts atomic.Int32

// Network is a bridge with a cluster on it.
type Network struct {
	*harness.Cluster
	// IP is the test's own address on the bridge.
	IP     netip.Addr
	bridge string
	mac    net.HardwareAddr
	bits   int
	links  map[*harness.Server]string
	hosts  map[*harness.Server]*host
}

// A host is what outlasts a power cut, and the process that holds its namespaces in between.
type host struct {
	mac net.HardwareAddr
	// group is a cgroup that holds all its processes.
	group string
	// enterCgroups goes before a command, and boot is the one that makes the namespaces.
	enterCgroups, boot []string
	holder             atomic.Pointer[exec.Cmd]
}

func (h *host) pid() string { return strconv.Itoa(h.holder.Load().Process.Pid) }

// NewNetwork returns a network without hosts, for IPv4 or IPv6.
func NewNetwork(t *testing.T, ipv6 bool) *Network {
	t.Helper()
	number := networks.Add(1)
	n := &Network{IP: netip.AddrFrom4([4]byte{198, 18, byte(number), 1}), bits: 24, bridge: fmt.Sprint("lab", number), mac: bridgeMAC(number), links: map[*harness.Server]string{}, hosts: map[*harness.Server]*host{}}
	if ipv6 {
		n.IP, n.bits = netip.MustParseAddr(fmt.Sprintf("fd00:1ab:%d::1", number)), 64
	}
	Run(t, `ip link add "$1" address "$3" type bridge; echo 0 >"/proc/sys/net/ipv6/conf/$1/accept_dad"; ip addr add "$2" dev "$1"; ip link set "$1" up
		# A NodePort's replies cross this bridge, and must not meet its connection tracking.
		[ ! -e /proc/sys/net/bridge ] || echo 0 >/proc/sys/net/bridge/bridge-nf-call-iptables`,
		n.bridge, netip.PrefixFrom(n.IP, n.bits).String(), n.mac.String())
	n.Cluster = harness.NewIn(t, n.IP)
	return n
}

// Run runs a shell script beside the test, and asserts that it succeeds.
func Run(t *testing.T, script string, args ...string) {
	t.Helper()
	output, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// hostSetup runs in a host's new namespaces. $1 is a folder for its disk.
const hostSetup = `
mount -t tmpfs tmpfs /run
for dir in /var/lib /var/log /opt; do mkdir -p "$1$dir"; mount --bind "$1$dir" $dir; done
mkdir -p /run/etc/upper /run/etc/work
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc/upper,workdir=/run/etc/work /etc
rm -f /etc/resolv.conf
# The kubelet sets these for the whole machine. Give it plain files instead.
for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
	copy=/run/$(echo $key | tr / .); cat /proc/sys/$key >$copy; mount --bind $copy /proc/sys/$key
done
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
ip link set lo up
`

// Add sets up the next server or agent on a host of its own, without starting it.
func (n *Network) Add(t *testing.T, role harness.Role) *harness.Server {
	t.Helper()
	s := n.Cluster.Add(t, role)
	number := hosts.Add(1)
	id := fmt.Sprint("host", number)

	// As in a container, the host sees a cgroup of its own as the root.
	var join, mount strings.Builder
	var groups []string
	for _, h := range hierarchies() {
		group := filepath.Join(h.own, os.Getenv(insideVariable), id)
		makeCgroup(t, h, group)
		groups = append(groups, group)
		// Under cgroup v2, quorate moves its host's processes down into init.
		fmt.Fprintf(&join, "{ echo $$ >'%[1]s/init/cgroup.procs'; } 2>/dev/null || echo $$ >'%[1]s/cgroup.procs'\n", group)
		options := h.options
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		fmt.Fprintf(&mount, "mkdir -p %[1]s; mount -t %[2]s -o rw,%[3]s cgroup %[1]s\n", h.mountPoint, h.fsType, options)
	}
	h := &host{
		mac: net.HardwareAddr{2, 0, 0, 1, byte(number >> 8), byte(number)}, group: groups[0],
		enterCgroups: []string{"sh", "-ec", join.String() + `exec "$@"`, "sh"},
		boot: []string{
			"unshare", "--net", "--mount", "--uts", "--ipc", "--cgroup",
			"sh", "-ec", hostSetup + mount.String() + "mount --make-rshared /; echo up; exec sleep infinity", "sh", filepath.Join(filepath.Dir(s.DataDir), "disk"),
		},
	}
	n.links[s], n.hosts[s] = id, h
	t.Cleanup(func() { n.end(t, s) })
	n.PowerOn(t, s)
	return s
}

// Tap returns the name of a new tap device on the bridge, for an emulated machine.
func (n *Network) Tap(t *testing.T) string {
	t.Helper()
	name := fmt.Sprint("tap", hosts.Add(1))
	Run(t, `ip tuntap add "$1" mode tap; ip link set "$1" master "$2" up`, name, n.bridge)
	return name
}

// Throttle limits what a host receives to a rate in tc's terms.
func (n *Network) Throttle(t *testing.T, s *harness.Server, rate string) {
	t.Helper()
	Run(t, `tc qdisc add dev "$1" root tbf rate "$2" burst 16kb latency 50ms`, n.links[s], rate)
}

// cgroupOf returns the folder of a host's cgroup for a controller, which is named as in cgroup v1.
func (n *Network) cgroupOf(t *testing.T, s *harness.Server, controller string) (dir string, v2 bool) {
	t.Helper()
	all := hierarchies()
	i := slices.IndexFunc(all, func(h hierarchy) bool { return strings.Contains(h.options, controller) })
	if v2 = i < 0; v2 {
		i = slices.IndexFunc(all, func(h hierarchy) bool { return h.fsType == "cgroup2" })
	}
	require.GreaterOrEqual(t, i, 0, "no cgroup has the controller %s", controller)
	return filepath.Join(all[i].own, os.Getenv(insideVariable), n.links[s]), v2
}

func makeCgroup(t *testing.T, h hierarchy, group string) {
	t.Helper()
	for _, dir := range []string{filepath.Dir(group), group} {
		require.NoError(t, os.MkdirAll(dir, 0o755))
		if strings.Contains(h.options, "cpuset") { // which starts out with no CPU
			Run(t, `cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"; cat "$1/../cpuset.mems" >"$1/cpuset.mems"`, dir)
		}
	}
	if h.fsType == "cgroup2" {
		Run(t, `for c in $(cat "$1/cgroup.controllers"); do echo "+$c" >"$1/cgroup.subtree_control"; done`, filepath.Dir(group))
	}
}
