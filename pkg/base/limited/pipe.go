package limited

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// writerTimeout is how long a pipe may be without a writer.
	writerTimeout = 3 * time.Second
	// pipeTimeout is how long a writer may take. It may be asking for a passphrase.
	pipeTimeout = time.Minute
)

// pipes holds a *pipe by path. A pipe gives its contents once, and a start reads some files twice.
var pipes sync.Map

type pipe struct {
	info fs.FileInfo
	data []byte
	err  error
}

// ReadFileOrPipe is ReadFile for a path that a setting names. That may also be a pipe, as
// from a shell's <(...), or a terminal.
func ReadFileOrPipe(path string, limit Size) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil || isPlain(info) || info.Mode()&(fs.ModeNamedPipe|fs.ModeCharDevice) == 0 {
		return ReadFile(path, limit)
	}
	if known, ok := pipes.Load(path); ok && os.SameFile(known.(*pipe).info, info) {
		return known.(*pipe).data, known.(*pipe).err
	}
	data, err := readPipe(path, limit, writerTimeout, pipeTimeout)
	pipes.Store(path, &pipe{info, data, err})
	return data, err
}

func readPipe(path string, limit Size, writerTimeout, timeout time.Duration) ([]byte, error) {
	file, err := openNow(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	awaitData(file, writerTimeout)
	_ = file.SetReadDeadline(time.Now().Add(timeout)) // fails only for devices that never make a reader wait
	data, err := readAll(file, limit)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, readError(path, fmt.Errorf("it is a pipe or device that has not ended after %s", timeout))
	case err == nil && len(data) == 0:
		return nil, readError(path, errors.New("it is a pipe that nothing writes to, or that has been read before"))
	}
	return data, err
}

// awaitData gives a writer time to open the pipe, which until then reads as empty.
func awaitData(file *os.File, timeout time.Duration) {
	raw, err := file.SyscallConn()
	if err != nil || file.SetReadDeadline(time.Now().Add(timeout)) != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) bool { // after a timeout, reading tells whether there is a writer
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready > 0
	})
}
