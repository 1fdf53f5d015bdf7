// Pause holds a Pod's namespaces open. In a Pod that shares its process
// namespace it is also init, and so reaps orphans.
package main

import (
	"os"
	"os/signal"
	"syscall"
)

func main() {
	// Apart, so that a burst of SIGCHLD cannot crowd out a SIGTERM.
	stop, exited := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	signal.Notify(exited, syscall.SIGCHLD)
	for {
		reap()
		select {
		case <-stop:
			return
		case <-exited:
		}
	}
}

func reap() {
	for {
		if pid, _ := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); pid <= 0 {
			return
		}
	}
}
