package harness

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// A Child is a process that a server started.
type Child struct {
	PID int
	// Name is the last element of its argv[0].
	Name string
	// born tells it from a later process with the same PID.
	born string
}

// procStat is the part of /proc/PID/stat that the harness needs.
type procStat struct{ state, parent, born string }

func readStat(dir string) (procStat, bool) {
	data, err := os.ReadFile(filepath.Join(dir, "stat"))
	// The command's name comes first, and may hold spaces and brackets.
	fields := strings.Fields(string(data[strings.LastIndex(string(data), ")")+1:]))
	if err != nil || len(fields) < 20 {
		return procStat{}, false
	}
	return procStat{state: fields[0], parent: fields[1], born: fields[19]}, true
}

func procDir(pid int) string { return "/proc/" + strconv.Itoa(pid) }

func frozen(pid int) bool {
	threads, _ := filepath.Glob(procDir(pid) + "/task/*")
	return !slices.ContainsFunc(threads, func(dir string) bool {
		stat, ok := readStat(dir)
		return ok && stat.state != "T"
	})
}

// Children lists the live processes that the server has started.
func (s *Server) Children() []Child {
	if !s.Running() {
		return nil
	}
	return ChildrenOf(s.PID())
}

// ChildrenOf lists the live processes that a process has started.
func ChildrenOf(parent int) (children []Child) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		if stat, ok := readStat(dir); ok && stat.parent == strconv.Itoa(parent) && stat.state != "Z" {
			pid, _ := strconv.Atoi(filepath.Base(dir))
			cmdline, _ := os.ReadFile(dir + "/cmdline")
			argv0, _, _ := strings.Cut(string(cmdline), "\x00")
			children = append(children, Child{PID: pid, Name: filepath.Base(argv0), born: stat.born})
		}
	}
	return children
}

// WaitChild waits until the server has a child of this name, and returns it.
func (s *Server) WaitChild(t testing.TB, name string) (child Child) {
	t.Helper()
	Eventually(t, "server "+s.Name+" runs "+name, func(context.Context) error {
		children := s.Children()
		i := slices.IndexFunc(children, func(c Child) bool { return c.Name == name })
		if i < 0 {
			return fmt.Errorf("the children %v", children)
		}
		child = children[i]
		return nil
	})
	return child
}

// Gone is a Check that the child has ended.
func (c Child) Gone(context.Context) error {
	stat, ok := readStat(procDir(c.PID))
	// Its first thread shows as a zombie while others may still hold its ports.
	threads, _ := filepath.Glob(procDir(c.PID) + "/task/*")
	return Expect(!ok || stat.born != c.born || stat.state == "Z" && len(threads) <= 1, "%s still runs as process %d", c.Name, c.PID)
}

// Kill sends the child SIGKILL.
func (c Child) Kill() error { return c.Signal(syscall.SIGKILL) }

// Signal sends the child a signal, unless it has ended: its PID may then be another process's.
func (c Child) Signal(sig syscall.Signal) error {
	if c.Gone(context.Background()) == nil {
		return fmt.Errorf("%s has already ended", c.Name)
	}
	return syscall.Kill(c.PID, sig)
}

// Invocation returns the child's arguments and environment, as `ps e` would show them.
func (c Child) Invocation(t testing.TB) string {
	t.Helper()
	return strings.ReplaceAll(ReadFile(t, procDir(c.PID)+"/cmdline")+ReadFile(t, procDir(c.PID)+"/environ"), "\x00", " ")
}

// Listeners returns the TCP addresses on which the server and its children listen.
func (s *Server) Listeners(t testing.TB) (addrs []netip.AddrPort) {
	t.Helper()
	pids := []int{s.PID()}
	for _, child := range s.Children() {
		pids = append(pids, child.PID)
	}
	open := map[string]bool{}
	for _, pid := range pids {
		fds, _ := filepath.Glob(procDir(pid) + "/fd/*")
		for _, fd := range fds {
			if target, err := os.Readlink(fd); err == nil {
				open[target] = true
			}
		}
	}
	const local, state, inode, listening = 1, 3, 9, "0A"
	tables, _ := filepath.Glob(procDir(s.PID()) + "/net/tcp*")
	for _, table := range tables {
		for _, line := range Lines(ReadFile(t, table)) {
			if f := strings.Fields(line); f[state] == listening && open["socket:["+f[inode]+"]"] {
				addrs = append(addrs, parseSocket(t, f[local]))
			}
		}
	}
	return addrs
}

// parseSocket reads an address as /proc/net/tcp prints it: 32-bit words in the host's byte order.
func parseSocket(t testing.TB, field string) netip.AddrPort {
	t.Helper()
	raw, err := hex.DecodeString(strings.Replace(field, ":", "", 1))
	require.NoError(t, err)
	ip, port := raw[:len(raw)-2], raw[len(raw)-2:]
	for word := range slices.Chunk(ip, 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	addr, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(addr.Unmap(), binary.BigEndian.Uint16(port))
}
