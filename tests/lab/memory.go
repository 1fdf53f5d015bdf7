package lab

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/tests/harness"
)

// Memory is the cgroup that limits all processes of a host, its Pods' included.
type Memory struct {
	dir string
	v2  bool
	// alarms counts the times that the cgroup ran out. Under v1 its files count only the kills in each cgroup below, and those go with their Pods.
	alarms, ranOut int
}

// LimitMemory gives a host so many bytes and no swap, for the rest of the test.
func (n *Network) LimitMemory(t *testing.T, s *harness.Server, bytes int64) *Memory {
	t.Helper()
	m := &Memory{}
	m.dir, m.v2 = n.cgroupOf(t, s, "memory")
	limit, swap, none := "memory.max", "memory.swap.max", "0"
	if !m.v2 {
		limit, swap, none = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes", fmt.Sprint(bytes)
		m.listen(t)
	}
	require.NoError(t, m.write(limit, fmt.Sprint(bytes)))
	if _, err := os.Stat(filepath.Join(m.dir, swap)); errors.Is(err, fs.ErrNotExist) {
		var host unix.Sysinfo_t
		require.NoError(t, unix.Sysinfo(&host))
		require.Zero(t, host.Totalswap, "this kernel cannot limit swap; turn it off")
	} else {
		require.NoError(t, m.write(swap, none))
	}
	return m
}

func (m *Memory) write(file, value string) error {
	return os.WriteFile(filepath.Join(m.dir, file), []byte(value), 0o600)
}

func (m *Memory) listen(t *testing.T) {
	control, err := os.Open(filepath.Join(m.dir, "memory.oom_control"))
	require.NoError(t, err)
	defer func() { _ = control.Close() }()
	m.alarms, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(m.alarms) })
	require.NoError(t, m.write("cgroup.event_control", fmt.Sprint(m.alarms, control.Fd())))
}

// number returns what follows a key at the start of a line in a file.
func (m *Memory) number(file, key string) (int, error) {
	data, err := os.ReadFile(filepath.Join(m.dir, file))
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut("\n"+string(data), "\n"+key)
	value, _, _ := strings.Cut(rest, "\n")
	return strconv.Atoi(value)
}

// Anonymous returns the bytes that the host holds now and that no file backs.
func (m *Memory) Anonymous() (int, error) {
	if m.v2 {
		return m.number("memory.stat", "anon ")
	}
	return m.number("memory.stat", "total_rss ")
}

// Peak returns the most bytes that the host has used, with cached files and the kernel's own.
func (m *Memory) Peak() (int, error) {
	if m.v2 {
		return m.number("memory.peak", "")
	}
	return m.number("memory.max_usage_in_bytes", "")
}

// OOMs returns how often the kernel has had to kill for the host's sake.
func (m *Memory) OOMs() (int, error) {
	if m.v2 {
		return m.number("memory.events", "oom_kill ")
	}
	var count [8]byte
	if _, err := unix.Read(m.alarms, count[:]); err != nil && !errors.Is(err, unix.EAGAIN) {
		return 0, err
	}
	m.ranOut += int(binary.NativeEndian.Uint64(count[:]))
	return m.ranOut, nil
}

// Programs returns how many processes of each name are under the limit.
func (m *Memory) Programs() (map[string]int, error) {
	pids, err := processesIn(m.dir)
	counts := map[string]int{}
	for _, pid := range pids {
		if name, err := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)); err == nil {
			counts[strings.TrimSpace(string(name))]++
		}
	}
	return counts, err
}
