package deadconns

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

var errCannotAbort = errors.New("this kernel cannot end another program's connection; use one with CONFIG_INET_DIAG_DESTROY")

// abortSockets does what `ss --kill` does, in the host's network namespace and in each that a container runtime has mounted.
func (c connections) abortSockets() (ended int, err error) {
	seen := map[string]bool{}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		skip = m.FSType != "nsfs" || !strings.HasPrefix(m.Root, "net:") || seen[m.Root]
		seen[m.Root] = true
		return skip, false
	})
	paths := []string{""}
	for _, m := range mounts {
		paths = append(paths, m.Mountpoint)
	}
	for _, path := range paths {
		count, failure := c.abortIn(path)
		switch ended += count; {
		case errors.Is(failure, unix.EOPNOTSUPP):
			return ended, errCannotAbort
		case failure != nil && !errors.Is(failure, fs.ErrNotExist): // its Pod has just gone
			err = errors.Join(err, fmt.Errorf("end the connections in the network namespace %q: %w", path, failure))
		}
	}
	return ended, err
}

// abortIn works in the namespace at path, or with "" in this process's.
func (c connections) abortIn(path string) (ended int, err error) {
	namespace := netns.None()
	if path != "" {
		if namespace, err = netns.GetFromPath(path); err != nil {
			return 0, err
		}
		defer func() { _ = namespace.Close() }()
	}
	socket, err := nl.GetNetlinkSocketAt(namespace, netns.None(), unix.NETLINK_INET_DIAG)
	if err != nil {
		return 0, err
	}
	defer socket.Close()
	if err := socket.SetReceiveTimeout(&unix.Timeval{Sec: 2}); err != nil {
		return 0, err
	}
	diag := diagSocket{unix.NETLINK_INET_DIAG: {Socket: socket}}
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} { // an IPv6 socket can have an IPv4 connection
		replies, err := diag.ask(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP, family, socketID{})
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
			return ended, err
		}
		for _, reply := range replies {
			id := socketID(reply[idOffset:])
			if local, remote := id.ends(family); remote != c.service || !c.clients[local] {
				continue
			}
			// The ID holds the socket's cookie. Without that, the kernel might take a listener for a connection that has just closed.
			if _, err := diag.ask(nl.SOCK_DESTROY, unix.NLM_F_ACK, family, id); err == nil {
				ended++
			} else if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ESTALE) {
				return ended, err
			}
		}
	}
	return ended, nil
}

// A diagSocket speaks sock_diag(7). The netlink package's own SocketDestroy knows neither IPv6 nor cookies.
type diagSocket map[int]*nl.SocketHandle

// ask sends an inet_diag_req_v2 about established TCP connections.
func (d diagSocket) ask(kind, flags int, family byte, id socketID) ([][]byte, error) {
	request := nl.NewNetlinkRequest(kind, flags)
	request.Sockets = d
	header := binary.NativeEndian.AppendUint32([]byte{family, unix.IPPROTO_TCP, 0, 0}, 1<<netlink.TCP_ESTABLISHED)
	request.AddRawData(append(header, id[:]...))
	return request.Execute(unix.NETLINK_INET_DIAG, 0)
}

// A socketID is an inet_diag_sockid: two ports, two addresses of 16 bytes, an interface and a cookie.
type socketID [48]byte

// idOffset is its place in an inet_diag_msg.
const idOffset = 4

func (id socketID) ends(family byte) (local, remote netip.AddrPort) {
	size := 16
	if family == unix.AF_INET {
		size = 4
	}
	return addrPort(id[4:4+size], binary.BigEndian.Uint16(id[0:])), addrPort(id[20:20+size], binary.BigEndian.Uint16(id[2:]))
}
