package lab

import (
	"bytes"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/tests/harness"
)

// Impairment is what happens to the packets that a host sends to other hosts. Those to the test are spared.
type Impairment struct {
	Delay time.Duration
	// Loss is the share that is dropped, from 0 to 1.
	Loss float64
}

// Impair leads a host's link through a relay in this process, as not every kernel has netem.
// That lasts until mend is called, or the test ends.
func (n *Network) Impair(t *testing.T, s *harness.Server, i Impairment) (mend func()) {
	t.Helper()
	link := n.links[s]
	near, far := openTap(t, link+"n"), openTap(t, link+"f")
	var relays sync.WaitGroup
	relays.Go(func() { n.relay(near, far, i) })
	relays.Go(func() { n.relay(far, near, Impairment{}) })
	// The other bridge is quiet, so that no host learns an address from it.
	Run(t, `ip link add "$1b" type bridge; ip link set "$1b" arp off addrgenmode none; ip link set "$1b" up
		ip link set "$1n" master "$1b" up; ip link set "$1f" master "$2" up; ip link set "$1" master "$1b"`, link, n.bridge)
	mend = sync.OnceFunc(func() {
		Run(t, `ip link set "$1" master "$2"; ip link delete "$1b"`, link, n.bridge)
		require.NoError(t, near.Close())
		require.NoError(t, far.Close())
		relays.Wait()
	})
	t.Cleanup(mend)
	return mend
}

func openTap(t *testing.T, name string) *os.File {
	t.Helper()
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	require.NoError(t, err)
	request, err := unix.NewIfreq(name)
	require.NoError(t, err)
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	require.NoError(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))
	return os.NewFile(uintptr(fd), name)
}

// relay copies frames, in order, until from is closed.
func (n *Network) relay(from, to *os.File, i Impairment) {
	type delayed struct {
		frame []byte
		due   time.Time
	}
	queue := make(chan delayed, 1<<14)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer close(queue)
	sending.Go(func() {
		for d := range queue {
			time.Sleep(time.Until(d.due))
			_, _ = to.Write(d.frame) // a link may drop a frame
		}
	})
	for buffer := make([]byte, 1<<16); ; {
		size, err := from.Read(buffer)
		switch frame := buffer[:max(0, size)]; {
		case err != nil:
			return
		case i == Impairment{} || bytes.HasPrefix(frame, n.mac):
			_, _ = to.Write(frame)
		case rand.Float64() >= i.Loss:
			queue <- delayed{slices.Clone(frame), time.Now().Add(i.Delay)}
		}
	}
}

// bridgeMAC is fixed, or a bridge would change its address with its ports.
func bridgeMAC(number int32) net.HardwareAddr { return net.HardwareAddr{2, 0, 0, 0, 0, byte(number)} }
