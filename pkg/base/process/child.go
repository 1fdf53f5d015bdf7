// Package process keeps a server's children running.
//
// A child never outlives its server, even one that is killed. It has a process
// group of its own, so Ctrl-C reaches only the server, which stops its children
// in order. It inherits none of the server's secrets.
package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
)

// LogSlowToStop is in the log line for a child that had to be killed. Tests check that a log lacks it.
const LogSlowToStop = "did not stop within"

const (
	// self stays this binary even after an upgrade has replaced its file.
	self = "/proc/self/exe"
	// defaultGrace applies where Child.Grace is zero.
	defaultGrace = 10 * time.Second
	// drainTimeout bounds the wait for output after an exit, since a grandchild
	// may hold the pipe open for good.
	drainTimeout = time.Second
)

// A Child is a program that a server keeps running.
type Child struct {
	// Name is the child's argv[0], and its name in the log.
	Name string
	// Path is the executable, or empty for this same binary.
	Path string
	// Args are the arguments after argv[0].
	Args []string
	// Env holds NAME=VALUE entries to add to those inherited.
	Env []string
	// Output takes standard output and standard error. Nil discards them.
	Output io.Writer
	// Grace is the time between SIGTERM and SIGKILL. Zero means ten seconds.
	Grace time.Duration
	// Notify, if set, is told of each start and exit. It must not block.
	Notify func(Event)
	// Attend, if set, accompanies each run.
	Attend Attendant
}

// An Event is a change in a child's life.
type Event struct {
	// Name is the child's.
	Name string
	Kind EventKind
	// Outcome says how it exited, or why it could not start.
	Outcome string
}

// EventKind is what happened to a child.
type EventKind int

// The kinds of event.
const (
	// Started means that the child runs.
	Started EventKind = iota + 1
	// Exited means that it ended by itself or could not start, and will be started again.
	Exited
	// Stopped means that it is no longer wanted, and is gone.
	Stopped
)

func (c Child) notify(kind EventKind, outcome string) {
	if c.Notify != nil {
		c.Notify(Event{Name: c.Name, Kind: kind, Outcome: outcome})
	}
}

// Run runs the child, and restarts it with back-off whenever it exits or fails
// to start. Once ctx is done it stops the child, and returns when that is gone.
func (c Child) Run(ctx context.Context) {
	// The kernel sends Pdeathsig when the thread that forked ends, not the
	// process. Holding the thread keeps any other goroutine from ending it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	defer c.notify(Stopped, "")
	var delays backoff
	for ctx.Err() == nil {
		started := time.Now()
		outcome, replaced := c.runOnce(ctx)
		if ctx.Err() != nil {
			logrus.Infof("Stopped %s", c.Name)
			return
		}
		delay := firstDelay
		if !replaced {
			c.notify(Exited, outcome)
			delay = delays.next(time.Since(started))
			logrus.Warnf("%s %s; starting it again in %s", c.Name, outcome, delay)
		}
		select {
		case <-ctx.Done():
		case <-time.After(delay):
		}
	}
}

// runOnce runs the child until it is gone, and says how it ended. replaced is set if its Attendant ended it.
func (c Child) runOnce(ctx context.Context) (outcome string, replaced bool) {
	cmd := c.command()
	var conn net.Conn
	if c.Attend != nil {
		ours, theirs, err := socketPair()
		if err != nil {
			return fmt.Sprintf("could not start (%v)", err), false
		}
		defer func() { _, _ = ours.Close(), theirs.Close() }()
		conn, cmd.ExtraFiles = ours, []*os.File{theirs}
	}
	if err := cmd.Start(); err != nil {
		return fmt.Sprintf("could not start (%v)", err), false
	}
	logrus.Debugf("Started %s as process %d", c.Name, cmd.Process.Pid)
	rankChildForOOM(cmd.Process.Pid)
	c.notify(Started, "")

	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // ProcessState says all that matters
	}()
	if c.Attend != nil {
		replaced = c.Attend.attend(ctx, conn, cmd.Process, exited)
		return fmt.Sprintf("exited (%s)", cmd.ProcessState), replaced
	}
	select {
	case <-exited:
	case <-ctx.Done():
		if errors.Is(context.Cause(ctx), errKilled) {
			_ = cmd.Process.Kill()
		}
		c.stop(cmd.Process, exited)
	}
	return fmt.Sprintf("exited (%s)", cmd.ProcessState), false
}

func (c Child) command() *exec.Cmd {
	cmd := exec.Command(cmp.Or(c.Path, self), c.Args...)
	cmd.Args[0] = c.Name
	cmd.Env = append(inherited(os.Environ()), c.Env...)
	cmd.Stdout, cmd.Stderr = c.Output, c.Output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.WaitDelay = drainTimeout
	return cmd
}

// stop signals the child alone, not its group: Pods must outlive their runtime.
func (c Child) stop(child *os.Process, exited <-chan struct{}) {
	grace := cmp.Or(c.Grace, defaultGrace)
	_ = child.Signal(syscall.SIGTERM) // fails only if it has just exited
	select {
	case <-exited:
	case <-time.After(grace):
		if child.Kill() == nil {
			logrus.Warnf("%s %s %s and was killed", c.Name, LogSlowToStop, grace)
		}
		<-exited
	}
}
