package harness

import (
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
)

// A run is a server's process from one start to its exit, with the harness as its init system.
type run struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
	// signalled is set once the test has asked the process to end.
	signalled bool

	mu      sync.Mutex
	notices map[string]string
}

// launch starts cmd, with its log and notify socket at paths that begin with stem.
func launch(cmd *exec.Cmd, stem string) (*run, error) {
	r := &run{cmd: cmd, logPath: stem + ".log", exited: make(chan struct{}), notices: map[string]string{}}
	log, err := os.Create(r.logPath)
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	socket, err := net.ListenPacket("unixgram", stem+".sock")
	if err != nil {
		return nil, err
	}
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = append(cmd.Env, "NOTIFY_SOCKET="+stem+".sock")
	if err := cmd.Start(); err != nil {
		_ = socket.Close()
		return nil, err
	}
	go r.listen(socket)
	go func() {
		_ = cmd.Wait() // the outcome is in cmd.ProcessState
		_ = socket.Close()
		close(r.exited)
	}()
	return r, nil
}

func (r *run) listen(socket net.PacketConn) {
	buf := make([]byte, 16<<10)
	for {
		n, _, err := socket.ReadFrom(buf)
		if err != nil {
			return
		}
		r.mu.Lock()
		for _, line := range Lines(string(buf[:n])) {
			key, value, _ := strings.Cut(line, "=")
			r.notices[key] = value
		}
		r.mu.Unlock()
	}
}

func (r *run) notified(key string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.notices[key]
}

func (r *run) running() bool {
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}

func (r *run) log() string {
	data, err := os.ReadFile(r.logPath)
	if err != nil {
		panic(err) // an empty log would pass for a quiet one
	}
	return string(data)
}
