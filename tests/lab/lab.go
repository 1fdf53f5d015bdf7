// Package lab gives tests hosts of their own: namespaces on a bridge, with no route out.
//
// The whole test binary runs inside further namespaces, so that every process,
// mount and link ends with it, however it ends.
package lab

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// insideVariable names the lab's cgroup, and is set only inside it.
const insideVariable = "QUORATE_TEST_LAB"

// Main is TestMain for a package whose tests use Host.
func Main(m *testing.M) int {
	if os.Getenv(insideVariable) != "" {
		return m.Run()
	}
	if os.Geteuid() != 0 {
		if os.Getenv("CI") == "true" {
			fmt.Println("FAIL: these tests need root, and under CI=true a skip is a failure")
			return 1
		}
		fmt.Println("SKIP: these tests need root, for namespaces and cgroups")
		return 0
	}
	name := fmt.Sprint("quorate-test-", os.Getpid())
	// The shell is process 1, and reaps what the hosts orphan.
	const script = `ip link set lo up && "$@"; exit $?`
	cmd := exec.Command("unshare", append([]string{"--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c", script, "sh"}, os.Args...)...)
	cmd.Env = append(os.Environ(), insideVariable+"="+name)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	code := 0
	if err := cmd.Run(); err != nil {
		fmt.Println("the lab ended with:", err)
		code = 1
	}
	for _, h := range hierarchies() {
		if err := removeCgroup(filepath.Join(h.own, name)); err != nil {
			fmt.Println("FAIL:", err)
			code = 1
		}
	}
	return code
}

// A hierarchy is a mounted tree of cgroups.
type hierarchy struct {
	mountPoint, fsType, options string
	// own is the folder of this process's cgroup.
	own string
}

func hierarchies() (all []hierarchy) {
	mounts, _ := os.ReadFile("/proc/self/mounts")
	groups, _ := os.ReadFile("/proc/self/cgroup")
	for mount := range strings.Lines(string(mounts)) {
		f := strings.Fields(mount)
		if !strings.HasPrefix(f[2], "cgroup") || !strings.HasPrefix(f[1], "/sys/fs/cgroup") {
			continue
		}
		for group := range strings.Lines(string(groups)) {
			parts := strings.SplitN(strings.TrimSpace(group), ":", 3)
			controller, _, _ := strings.Cut(parts[1], ",")
			if (f[2] == "cgroup2") != (controller == "") || (controller != "" && !slices.Contains(strings.Split(f[3], ","), controller)) {
				continue
			}
			h := hierarchy{mountPoint: f[1], fsType: f[2], options: parts[1], own: filepath.Join(f[1], parts[2])}
			if f[1] == "/sys/fs/cgroup" { // cgroup v2 hands no controllers down from a cgroup with processes
				h.own = f[1]
			}
			all = append(all, h)
		}
	}
	return all
}

// removeCgroup removes a tree of cgroups, once the kernel has reaped its processes.
func removeCgroup(root string) (err error) {
	for deadline := time.Now().Add(30 * time.Second); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		var dirs []string
		_ = filepath.WalkDir(root, func(path string, e fs.DirEntry, err error) error {
			if err == nil && e.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		})
		if len(dirs) == 0 {
			return nil
		}
		for _, dir := range slices.Backward(dirs) {
			err = syscall.Rmdir(dir)
		}
	}
	return fmt.Errorf("cgroup %s stays: %w", root, err)
}
