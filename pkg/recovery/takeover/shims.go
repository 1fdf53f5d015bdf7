package takeover

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/util/wait"

	"quorate.dev/quorate/pkg/base/failpoint"
)

// A pid is a process, told from a later one with its ID by its start.
type pid struct {
	id    int
	start uint64
}

func (p pid) runs() bool {
	proc, err := procfs.NewProc(p.id)
	if err != nil {
		return false
	}
	stat, err := proc.Stat()
	return err == nil && stat.Starttime == p.start && stat.State != "Z"
}

// k3sProcesses returns the first process of each of K3s's containers, and every process of those containers and
// their shims. Parents come before their children.
func k3sProcesses() (containers, all []pid, err error) {
	procs, err := procfs.AllProcs()
	children := map[int][]pid{}
	for _, proc := range procs {
		stat, gone := proc.Stat()
		if gone != nil {
			continue
		}
		p := pid{proc.PID, stat.Starttime}
		children[stat.PPID] = append(children[stat.PPID], p)
		if argv, _ := proc.CmdLine(); len(argv) > 0 && strings.HasPrefix(filepath.Base(argv[0]), "containerd-shim") && slices.Contains(argv, "/run/k3s/containerd/containerd.sock") {
			all = append(all, p)
		}
	}
	for _, shim := range all {
		containers = append(containers, children[shim.id]...)
	}
	for i := 0; i < len(all); i++ {
		all = append(all, children[all[i].id]...)
	}
	return containers, all, err
}

func signalAll(processes []pid, signal syscall.Signal) {
	for _, p := range processes {
		if p.runs() {
			_ = syscall.Kill(p.id, signal) // fails only if it has just ended
		}
	}
}

func awaitEnd(ctx context.Context, processes []pid) error {
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, podGrace, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(processes, pid.runs), nil
	})
}

// suspendK3sProcesses stops them with SIGSTOP until no new one turns up, so that the list it returns stays complete.
// Otherwise a process in the host's PID namespace could start a child after the listing, and that child would live on.
func suspendK3sProcesses(ctx context.Context) (suspended []pid, err error) {
	err = wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, podGrace, true, func(context.Context) (bool, error) {
		_, all, err := k3sProcesses()
		found := slices.DeleteFunc(all, func(p pid) bool { return slices.Contains(suspended, p) })
		signalAll(found, syscall.SIGSTOP)
		suspended = append(suspended, found...)
		return len(found) == 0, err
	})
	return suspended, err
}

// resumeK3sProcesses lets those go on that an interrupted stopShims has left suspended.
func resumeK3sProcesses() error {
	_, all, err := k3sProcesses()
	signalAll(all, syscall.SIGCONT)
	return err
}

func stopShims(ctx context.Context) error {
	containers, before, err := k3sProcesses()
	if err != nil {
		return err
	}
	signalAll(before, syscall.SIGCONT) // in case this is a rerun
	signalAll(containers, syscall.SIGTERM)
	_ = awaitEnd(ctx, containers) // those that take longer are killed
	after, err := suspendK3sProcesses(ctx)
	// A rerun finds processes through their shims, so orphans go first, and children before their parents.
	orphans := slices.DeleteFunc(before, func(p pid) bool { return slices.Contains(after, p) })
	signalAll(orphans, syscall.SIGKILL)
	failpoint.Reach("takeover-suspended")
	slices.Reverse(after)
	signalAll(after, syscall.SIGKILL)
	if err = errors.Join(err, awaitEnd(ctx, slices.Concat(orphans, after))); err != nil {
		return fmt.Errorf("some of K3s's containers do not end (%w); reboot this host", err)
	}
	return nil
}
