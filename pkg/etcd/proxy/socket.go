package proxy

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"

	"quorate.dev/quorate/pkg/base/datadir"
)

// plainPath matches paths that fit a socket address and mean the same inside a URL or a list.
var plainPath = regexp.MustCompile(`^[\w./-]{1,100}$`)

// Socket is a Unix socket that only its owner can reach.
type Socket struct {
	net.Listener
	// URL is its address for this process and its children.
	URL string
	dir *os.File
}

// ListenSocket listens at path, however long or oddly spelled it is.
func ListenSocket(path string) (*Socket, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// The folder's mode is all that guards the socket.
	if err := os.Chmod(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := datadir.Remove(path); err != nil {
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	if !plainPath.MatchString(path) {
		path = fmt.Sprintf("/proc/%d/fd/%d/%s", os.Getpid(), dir.Fd(), filepath.Base(path))
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		_ = dir.Close()
		return nil, err
	}
	return &Socket{Listener: listener, URL: "unix://" + path, dir: dir}, nil
}

// Close stops listening and removes the socket.
func (s *Socket) Close() error {
	defer func() { _ = s.dir.Close() }()
	return s.Listener.Close()
}
