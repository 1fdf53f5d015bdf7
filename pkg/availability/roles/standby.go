package roles

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
	typedcoordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"quorate.dev/quorate/pkg/base/process"
)

// electionAgent ends the User-Agent that client-go gives to an election's client, and to no other.
const electionAgent = "/leader-election"

// A Standby is the child's side of the election. The child still runs upstream's, and so reports its health and
// its metrics as upstream does, but its calls about the Lease never leave the process.
type Standby struct {
	name   string
	id     identity
	server net.Conn
	// begin tells the server that the child is ready, and waits for its turn.
	begin func() error
}

// NewStandby learns the child's identity from the server that started it. name is the program's.
func NewStandby(name string) (*Standby, error) {
	server, err := process.ToAttendant()
	if err != nil {
		return nil, fmt.Errorf("--%s is only for a program that a server starts: %w", Flag, err)
	}
	return newStandby(name, server)
}

func newStandby(name string, server net.Conn) (*Standby, error) {
	from := bufio.NewReader(server)
	line, err := from.ReadString('\n')
	if err != nil {
		return nil, fmt.Errorf("learn this process's identity from its server: %w", err)
	}
	s := &Standby{name: name, id: identity(strings.TrimSpace(line)), server: server}
	s.begin = sync.OnceValue(func() error {
		err := s.speak()
		if err == nil {
			_, err = from.ReadByte()
		}
		return err
	})
	return s, nil
}

func (s *Standby) speak() error {
	_, err := s.server.Write([]byte{0})
	return err
}

// Kubeconfig returns the path of a copy of a kubeconfig, in this process's memory, whose requests name the child.
// The name is in the server's URL, because a controller with a service account of its own keeps little else.
func (s *Standby) Kubeconfig(path string) (string, error) {
	config, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}).Load()
	if err != nil {
		return "", err
	}
	for _, cluster := range config.Clusters {
		cluster.Server += pathPrefix + s.name + "/" + string(s.id)
	}
	data, err := clientcmd.Write(*config)
	if err != nil {
		return "", err
	}
	fd, err := unix.MemfdCreate("kubeconfig", unix.MFD_CLOEXEC)
	if err == nil {
		_, err = unix.Write(fd, data)
	}
	if err != nil {
		return "", fmt.Errorf("copy %s into memory: %w", path, err)
	}
	return "/proc/self/fd/" + strconv.Itoa(fd), nil
}

// Leases returns a client for the election alone.
func (s *Standby) Leases() (typedcoordination.LeasesGetter, error) {
	return typedcoordination.NewForConfig(&rest.Config{UserAgent: "quorate" + electionAgent, WrapTransport: s.Wrap})
}

// Wrap returns a transport that answers the election's calls, and passes all others on.
func (s *Standby) Wrap(next http.RoundTripper) http.RoundTripper { return election{s, next} }

type election struct {
	*Standby
	next http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the connections, as it does through its own wrappers.
func (e election) WrappedRoundTripper() http.RoundTripper { return e.next }

// RoundTrip holds the election's first call until the child may begin. It then says that there is no Lease,
// and accepts each write. Those show the server that the child is not frozen.
func (e election) RoundTrip(r *http.Request) (*http.Response, error) {
	if !strings.HasSuffix(r.UserAgent(), electionAgent) {
		return e.next.RoundTrip(r)
	}
	if err := e.begin(); err != nil {
		return nil, err
	}
	if r.Method == http.MethodGet {
		return &http.Response{StatusCode: http.StatusNotFound, Header: http.Header{}, Body: io.NopCloser(strings.NewReader("")), Request: r}, nil
	}
	if err := e.speak(); err != nil {
		return nil, err
	}
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": r.Header["Content-Type"]}, Body: r.Body, Request: r}, nil
}
