package install

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"quorate.dev/quorate/tests/harness"
)

// An initSystem is what a host boots, by the name of its process 1.
type initSystem string

const (
	systemd initSystem = "systemd"
	openRC  initSystem = "openrc-init"
)

// commandTimeout leaves room for a command that links the binary.
const commandTimeout = 5 * time.Minute

// A host is a booted container.
type host struct {
	name, ip string
	init     initSystem
	// pid is that of its process 1, as seen from outside.
	pid int
}

// bootScript runs in a mount namespace of its own, so its mounts end with it.
// OpenRC's stock runlevels are emptied: they would set the clock and the kernel.
const bootScript = `
for cgroup in $CGROUPS; do echo $$ >"$cgroup/cgroup.procs"; done
mount -t tmpfs tmpfs /run
mkdir upper work root
mount -t overlay -o "lowerdir=$ROOTFS,upperdir=upper,workdir=work" overlay root
rm -f root/etc/runlevels/*/*
echo 'rc_sys="systemd-nspawn"' >>root/etc/rc.conf
exec systemd-nspawn --quiet --directory root --register=no --keep-unit --private-network \
	--link-journal=no --resolv-conf=off --timezone=off --console=read-only "$@"
`

// boot starts a host, which goes when t ends. Options are systemd-nspawn's.
func (n *network) boot(t *testing.T, name string, init initSystem, options ...string) *host {
	t.Helper()
	h := &host{name: name, init: init}
	options = append([]string{"--machine", name, "--bind-ro", dist + ":/dist"}, options...)
	if init == systemd {
		options = append(options, "--boot")
	} else {
		options = append(options, "/sbin/openrc-init")
	}
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-ec", bootScript, "sh"}, options...)...)
	cmd.Dir = t.TempDir()
	console, err := os.Create(filepath.Join(cmd.Dir, "console"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = console.Close() }()
	cmd.Stdout, cmd.Stderr = console, console
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "ROOTFS=" + n.rootfs, "CGROUPS=" + strings.Join(makeCgroups(t), " ")}
	// The container's process 1 dies with systemd-nspawn in turn.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if h.pid == 0 {
			t.Logf("console of %s:\n%s", name, harness.ReadFile(t, console.Name()))
			_ = cmd.Process.Kill()
		} else {
			h.logIfFailed(t)
			_ = syscall.Kill(h.pid, syscall.SIGKILL)
		}
		_ = cmd.Wait()
	})

	harness.Eventually(t, name+" runs its init system", func(context.Context) (err error) {
		h.pid, err = child(cmd.Process.Pid, string(init))
		return err
	})
	booted := "systemctl is-active multi-user.target"
	if init == openRC {
		booted = "grep -x default /run/openrc/softlevel && test ! -e /run/openrc/rc.starting"
	}
	h.await(t, "it has booted", booted)
	n.connect(t, h)
	return h
}

func (h *host) logIfFailed(t *testing.T) {
	if t.Failed() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		out, _ := h.try(ctx, "tail -n 15 /var/log/quorate.log 2>/dev/null || journalctl -n 15 -u quorate")
		t.Logf("log of %s:\n%s", h.name, out)
	}
}

// child finds a process by its parent and its name.
func child(parent int, name string) (int, error) {
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		// A process that has ended meanwhile reads as empty.
		status, _ := os.ReadFile(file)
		if strings.HasPrefix(string(status), "Name:\t"+name+"\n") && strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			return strconv.Atoi(filepath.Base(filepath.Dir(file)))
		}
	}
	return 0, fmt.Errorf("process %d has no child %s", parent, name)
}

// makeCgroups makes a cgroup in each hierarchy that systemd manages, for one host alone.
func makeCgroups(t *testing.T) (dirs []string) {
	t.Helper()
	for _, hierarchy := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified", "/sys/fs/cgroup/systemd"} {
		if _, err := os.Stat(hierarchy + "/cgroup.procs"); err != nil {
			continue
		}
		dir, err := os.MkdirTemp(hierarchy, "quorate-install-")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() {
			harness.Eventually(t, dir+" is empty", func(context.Context) error { return removeCgroup(dir) })
		})
		dirs = append(dirs, dir)
	}
	return dirs
}

func removeCgroup(root string) error {
	var dirs []string
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}

// try runs a shell script on the host, with args as its "$@", and returns all that it printed.
func (h *host) try(ctx context.Context, script string, args ...string) (string, error) {
	enter := []string{
		"--target", strconv.Itoa(h.pid), "--all", "--root", "--wd",
		"env", "-i", "HOME=/root", "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "sh", "-ec", script, "sh",
	}
	cmd := exec.CommandContext(ctx, "nsenter", append(enter, args...)...)
	cmd.WaitDelay = 10 * time.Second
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("on %s: %s: %w\n%s", h.name, script, err, out)
	}
	return strings.TrimSpace(string(out)), err
}

// run is try for a script that must succeed.
func (h *host) run(t *testing.T, script string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), commandTimeout)
	defer cancel()
	out, err := h.try(ctx, script, args...)
	if err != nil {
		t.Fatal(err)
	}
	return out
}

// refuses is try for a script that must fail, and say phrase.
func (h *host) refuses(t *testing.T, phrase, script string, args ...string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), commandTimeout)
	defer cancel()
	out, err := h.try(ctx, script, args...)
	if err == nil || ctx.Err() != nil {
		t.Fatalf("on %s, expected a refusal of: %s\n%s", h.name, script, out)
	}
	wantPhrase(t, out, phrase)
	return out
}

// await repeats a script until it succeeds.
func (h *host) await(t *testing.T, what, script string, args ...string) {
	t.Helper()
	harness.Eventually(t, "on "+h.name+" "+what, func(ctx context.Context) error {
		_, err := h.try(ctx, script, args...)
		return err
	})
}
