package process

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"syscall"
)

// attendantFD is the descriptor of a child's first extra file.
const attendantFD = 3

// An Attendant accompanies one run of a child, over a connection to it. ctx ends when the child has exited or
// is no longer wanted. The child gets no SIGTERM: it is killed when the Attendant calls kill or returns.
// If it was still wanted, another is started, and that does not count as an exit.
type Attendant func(ctx context.Context, child net.Conn, kill func())

// ToAttendant returns a child's end of the connection.
func ToAttendant() (net.Conn, error) { return connOf(os.NewFile(attendantFD, "attendant")) }

// connOf closes the file.
func connOf(file *os.File) (net.Conn, error) {
	defer func() { _ = file.Close() }()
	return net.FileConn(file)
}

func socketPair() (ours net.Conn, theirs *os.File, err error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs = os.NewFile(uintptr(fds[1]), "attendant")
	if ours, err = connOf(os.NewFile(uintptr(fds[0]), "child")); err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return ours, theirs, nil
}

// attend returns once the child is gone. It reports whether the Attendant killed it before it exited by itself.
func (a Attendant) attend(ctx context.Context, conn net.Conn, child *os.Process, exited <-chan struct{}) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		<-exited
		cancel()
	}()
	var killed atomic.Bool
	kill := func() {
		if child.Kill() == nil { // fails once the child has been waited for
			killed.Store(true)
		}
	}
	a(ctx, conn, kill)
	kill()
	<-exited
	return killed.Load()
}
