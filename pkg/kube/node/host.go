package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"quorate.dev/quorate/pkg/base/datadir"
)

const (
	cgroupRoot     = "/sys/fs/cgroup"
	capSysResource = unix.CAP_SYS_RESOURCE
)

func hasCapability(capability uint) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

func writable(path string) bool {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	return err == nil && file.Close() == nil
}

func readLine(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}

func onPath(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
}

func cgroupV2() bool {
	var fs unix.Statfs_t
	return unix.Statfs(cgroupRoot, &fs) == nil && fs.Type == unix.CGROUP2_SUPER_MAGIC
}

// systemdOwnsCgroups reports whether Pods' cgroups must be asked of systemd:
// under cgroup v2 the tree has a single writer.
func systemdOwnsCgroups() bool { return cgroupV2() && datadir.Exists("/run/systemd/system") }

// canUseAppArmor is false where containerd would fail to load its profile.
func canUseAppArmor() bool { return onPath("apparmor_parser") && hasCapability(unix.CAP_MAC_ADMIN) }

// overlayWorks tries to mount an overlay inside dir.
func overlayWorks(dir string) bool {
	scratch := filepath.Join(dir, "overlay-check")
	in := func(name string) string { return filepath.Join(scratch, name) }
	_ = unix.Unmount(in("merged"), unix.MNT_DETACH) // left by a crash
	defer func() { _ = os.RemoveAll(scratch) }()
	for _, name := range []string{"lower", "upper", "work", "merged"} {
		if os.MkdirAll(in(name), 0o700) != nil {
			return false
		}
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", in("lower"), in("upper"), in("work"))
	return unix.Mount("overlay", in("merged"), "overlay", 0, options) == nil && unix.Unmount(in("merged"), unix.MNT_DETACH) == nil
}

// prepareHost makes the settings that Pods need and that nothing else makes.
func prepareHost(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for _, module := range []string{"overlay", "br_netfilter", "nf_conntrack"} {
		// It may be built in, or loaded by the host of this container.
		_ = exec.CommandContext(ctx, "modprobe", module).Run()
	}
	// Without these, a Pod gets no answer from a Service whose endpoint is on its own bridge.
	for _, path := range []string{"/proc/sys/net/bridge/bridge-nf-call-iptables", "/proc/sys/net/bridge/bridge-nf-call-ip6tables"} {
		if readLine(path) != "1" {
			if err := os.WriteFile(path, []byte("1"), 0); err != nil {
				logrus.Warnf("Services may not work between Pods on this host: %v; load br_netfilter and set that to 1", err)
			}
		}
	}
	if cgroupV2() && !systemdOwnsCgroups() {
		return leaveRootCgroup()
	}
	return nil
}

// leaveRootCgroup moves a container's processes out of its top cgroup, which
// under cgroup v2 cannot both hold processes and hand controllers to Pods.
func leaveRootCgroup() error {
	if datadir.Exists(filepath.Join(cgroupRoot, "cgroup.type")) { // the real root has none, and no such rule
		leaf := filepath.Join(cgroupRoot, "init")
		if err := os.MkdirAll(leaf, 0o755); err != nil {
			return fmt.Errorf("%w; run this container with a writable %s", err, cgroupRoot)
		}
		for _, pid := range strings.Fields(readLine(filepath.Join(cgroupRoot, "cgroup.procs"))) {
			if err := os.WriteFile(filepath.Join(leaf, "cgroup.procs"), []byte(pid), 0); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("move process %s out of the top cgroup: %w", pid, err)
			}
		}
	}
	for _, controller := range strings.Fields(readLine(filepath.Join(cgroupRoot, "cgroup.controllers"))) {
		if err := os.WriteFile(filepath.Join(cgroupRoot, "cgroup.subtree_control"), []byte("+"+controller), 0); err != nil {
			logrus.Warnf("Cannot hand the %s controller to Pods: %v", controller, err)
		}
	}
	return nil
}
