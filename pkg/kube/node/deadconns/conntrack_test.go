package deadconns

import (
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netns"
)

const insideVariable = "QUORATE_TEST_IN_NAMESPACES"

// network makes this namespace a node, with a Pod on one side and two servers on the other. It first lets go of all other
// namespaces. An address is P, a subnet, S and a host.
const network = `
findmnt -rn -t nsfs -o TARGET | xargs -rn1 umount -l || true
mount -t tmpfs none /run
ip link set lo up
for side in pod:1 servers:2; do
	name=${side%:*} n=${side#*:}
	ip netns add $name
	ip link add $name type veth peer name eth0 netns $name
	ip addr add $P$n${S}1/$BITS dev $name $NODAD
	ip -n $name addr add $P$n${S}2/$BITS dev eth0 $NODAD
	ip link set $name up
	ip -n $name link set eth0 up
	ip -n $name route add default via $P$n${S}1
done
ip -n servers addr add ${P}2${S}3/$BITS dev eth0 $NODAD
ip route add ${P}9${S}0/$BITS via ${P}2${S}3
echo 1 >/proc/sys/net/$FORWARDING
nft "add table inet proxy; add chain inet proxy services
add chain inet proxy pods { type nat hook prerouting priority -100; }; add rule inet proxy pods jump services
add chain inet proxy host { type nat hook output priority -100; }; add rule inet proxy host jump services
add chain inet proxy out { type nat hook postrouting priority 100; }; add rule inet proxy out ct status dnat masquerade fully-random"
`

// inNamespaces runs the test again in a network and a mount namespace of its own, and reports whether this is that run.
func inNamespaces(t *testing.T) bool {
	if os.Getenv(insideVariable) != "" {
		return true
	}
	if os.Geteuid() != 0 {
		t.Skip("it needs root")
	}
	again := exec.CommandContext(t.Context(), os.Args[0], "-test.timeout=1m", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	again.Env = append(os.Environ(), insideVariable+"=1")
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS}
	out, err := again.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return false
}

// within calls open on a thread in a named namespace, or with "" in the node's.
func within[T io.Closer](t *testing.T, name string, open func() (T, error)) T {
	t.Helper()
	if name != "" {
		runtime.LockOSThread()
		node, err := netns.Get()
		require.NoError(t, err)
		other, err := netns.GetFromName(name)
		require.NoError(t, err)
		require.NoError(t, netns.Set(other))
		defer func() {
			require.NoError(t, netns.Set(node))
			runtime.UnlockOSThread()
		}()
	}
	opened, err := open()
	require.NoError(t, err)
	t.Cleanup(func() { _ = opened.Close() })
	return opened
}

// A host is the node of one test, with its Services steered to the server that will die.
type host struct {
	t                                 *testing.T
	nft                               string
	env                               []string
	service, otherService, dead, live netip.AddrPort
}

func inEachFamily(t *testing.T, test func(*testing.T, host)) {
	for name, f := range map[string]struct{ prefix, separator, nft, env string }{
		"IPv4": {"198.18.", ".", "ip", "BITS=24 FORWARDING=ipv4/ip_forward"},
		"IPv6": {"fd00:", "::", "ip6", "BITS=64 FORWARDING=ipv6/conf/all/forwarding NODAD=nodad"},
	} {
		t.Run(name, func(t *testing.T) {
			if !inNamespaces(t) {
				return
			}
			at := func(subnet, host string, port uint16) netip.AddrPort {
				return netip.AddrPortFrom(netip.MustParseAddr(f.prefix+subnet+f.separator+host), port)
			}
			env := append(strings.Fields(f.env), "P="+f.prefix, "S="+f.separator)
			h := host{t, f.nft, env, at("9", "1", 443), at("9", "2", 443), at("2", "2", 6443), at("2", "3", 6443)}
			h.shell(network)
			go echo(within(t, "servers", func() (net.Listener, error) { return net.Listen("tcp", ":6443") }))
			h.steer(h.dead)
			test(t, h)
		})
	}
}

func (h host) shell(script string) {
	cmd := exec.Command("sh", "-ec", script)
	cmd.Env = append(os.Environ(), h.env...)
	out, err := cmd.CombinedOutput()
	require.NoError(h.t, err, "%s", out)
}

func (h host) steer(server netip.AddrPort) {
	h.shell("nft 'flush chain inet proxy services; add rule inet proxy services tcp dport 443 dnat " + h.nft + " to " + server.String() + "'")
}

func (h host) silence() (undo func()) {
	h.shell("ip netns exec servers nft 'add table inet dead; add chain inet dead in { type filter hook input priority 0; }; " +
		"add rule inet dead in meta l4proto tcp " + h.nft + " daddr " + h.dead.Addr().String() + " drop'")
	return func() { h.shell("ip netns exec servers nft delete table inet dead") }
}

func (h host) dial(from string, to netip.AddrPort) net.Conn {
	conn := within(h.t, from, func() (net.Conn, error) { return net.DialTimeout("tcp", to.String(), 10*time.Second) })
	require.NoError(h.t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	require.NoError(h.t, echoes(conn))
	return conn
}

func TestOnlyConnectionsThroughTheServiceToTheDeadServerEnd(t *testing.T) {
	inEachFamily(t, func(t *testing.T, h host) {
		ending := []net.Conn{h.dial("pod", h.service), h.dial("", h.service)}
		staying := []net.Conn{h.dial("pod", h.dead), h.dial("pod", h.otherService)}
		// This one's socket cannot be found, as that of a Pod in a virtual machine.
		h.shell(`ip netns add hidden; ip link add hidden type veth peer name eth0 netns hidden
			ip addr add ${P}3${S}1/$BITS dev hidden $NODAD; ip link set hidden up
			ip -n hidden addr add ${P}3${S}2/$BITS dev eth0 $NODAD; ip -n hidden link set eth0 up; ip -n hidden route add default via ${P}3${S}1`)
		hidden := h.dial("hidden", h.service)
		h.shell("ip netns delete hidden")
		h.steer(h.live)
		staying = append(staying, h.dial("pod", h.service), h.dial("", h.service))

		revive := h.silence()
		ended, err := endConnections(h.service, h.dead)
		require.NoError(t, err)
		require.Equal(t, len(ending), ended)
		for _, conn := range ending {
			_, err := conn.Read(make([]byte, 1))
			require.ErrorIs(t, err, syscall.ECONNABORTED, "a client that sends nothing is told")
		}
		require.ErrorIs(t, echoes(hidden), syscall.ECONNRESET, "any other learns it when it sends")

		revive()
		for _, conn := range staying {
			require.NoError(t, echoes(conn))
		}
	})
}

func TestAPortThatWasTriedInVainIsFreed(t *testing.T) {
	inEachFamily(t, func(t *testing.T, h host) {
		connect := func(to netip.AddrPort, patience time.Duration) error {
			conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{Port: 4000}, Timeout: patience}).Dial("tcp", to.String())
			if err != nil {
				return err
			}
			return conn.Close()
		}
		cleared := func(of netip.AddrPort) int {
			count, err := clearAttempts([]netip.Prefix{netip.PrefixFrom(of.Addr(), of.Addr().BitLen())})
			require.NoError(t, err)
			return count
		}
		open := h.dial("pod", h.service)
		revive := h.silence()
		require.True(t, os.IsTimeout(connect(h.service, time.Second)))
		require.True(t, os.IsTimeout(connect(h.dead, time.Second)))
		h.steer(h.live)
		require.True(t, os.IsTimeout(connect(h.service, time.Second)), "the kernel goes by the first attempt")

		require.Zero(t, cleared(h.live))
		require.Equal(t, 1, cleared(h.dead))
		require.NoError(t, connect(h.service, 10*time.Second))
		revive()
		require.NoError(t, echoes(open))
	})
}

func echo(l net.Listener) {
	for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
		go func(conn net.Conn) { _, _ = io.Copy(conn, conn) }(conn)
	}
}

func echoes(conn net.Conn) error {
	_, err := conn.Write([]byte{1})
	if err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}
