//go:build failpoints

// Package failpoint in this build kills processes and takes safeguards out when a test says so.
package failpoint

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// dir holds a file for each point that is armed.
var dir = os.Getenv("QUORATE_FAILPOINTS")

// Reach kills the process if a test has armed this point. That disarms it, for all who share the folder.
func Reach(name string) {
	if dir != "" && os.Remove(filepath.Join(dir, name)) == nil {
		fmt.Fprintln(os.Stderr, "killed at failpoint", name)
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

// Off reports whether a test has switched this safeguard off.
func Off(name string) bool {
	_, err := os.Stat(filepath.Join(dir, "without-"+name))
	return dir != "" && err == nil
}
