package harness

import (
	"context"
	"crypto/rand"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A Cluster is a set of servers with a subnet and a folder of their own.
type Cluster struct {
	// Dir holds a folder for each server, and whatever else a test wants to write.
	Dir string
	// Token is the bare password that Add gives to servers.
	Token string
	// Flags are given to every server that is added.
	Flags []string
	// Servers lists every server that was added, running or not.
	Servers []*Server

	binary string
	env    []string
	lastIP netip.Addr
}

// New returns a cluster without servers, which is torn down when t ends.
func New(t testing.TB) *Cluster {
	t.Helper()
	return NewIn(t, claimSubnet(t))
}

// NewIn is New for servers whose addresses follow after.
func NewIn(t testing.TB, after netip.Addr) *Cluster {
	t.Helper()
	c := &Cluster{Token: "secret-" + strings.ToLower(rand.Text()), binary: findBinary(t), lastIP: after}
	// Not t.TempDir: logs must outlive a failure, and socket paths must be short.
	dir, err := os.MkdirTemp("", "quorate-test-")
	require.NoError(t, err)
	c.Dir = dir
	t.Cleanup(func() { c.tearDown(t) })
	return c
}

// Start returns a running cluster of servers a, b, c... with these roles.
func Start(t testing.TB, roles ...Role) *Cluster {
	t.Helper()
	c := New(t)
	c.Grow(t, roles...)
	return c
}

// Grow starts one more server for each role. If any server runs the Kubernetes
// API, it then waits until the new servers' Nodes are complete.
func (c *Cluster) Grow(t testing.TB, roles ...Role) {
	t.Helper()
	first := len(c.Servers)
	for _, role := range roles {
		c.Add(t, role).Start(t)
	}
	i := slices.IndexFunc(c.Servers, func(s *Server) bool { return s.Running() && s.Role != EtcdOnly })
	if i < 0 {
		return
	}
	api := c.Servers[i]
	kube := api.Kube(t)
	Eventually(t, "the default namespace exists", func(ctx context.Context) error {
		_, err := kube.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
		return err
	})
	for _, s := range c.Servers[first:] {
		if s.Role == NoEtcd {
			api.WaitNode(t, s.Name, IsReady)
		} else {
			api.WaitNode(t, s.Name, IsReady, Describes(s, s.Member(t)))
		}
	}
}

// Add sets up the next server without starting it. The first founds the cluster
// and the others join through it.
func (c *Cluster) Add(t testing.TB, role Role) *Server {
	t.Helper()
	name := string(rune('a' + len(c.Servers)))
	home := filepath.Join(c.Dir, name)
	s := &Server{
		Name: name, IP: c.NextIP(), Role: role, Token: c.Token, Flags: slices.Clone(c.Flags),
		DataDir: filepath.Join(home, "data"), Config: filepath.Join(home, "config.yaml"),
		Binary: c.binary, Env: slices.Clone(c.env), cluster: c, home: home,
	}
	if len(c.Servers) == 0 {
		s.ClusterInit = true
	} else {
		s.Join = c.Servers[0].URL(ServerPort)
	}
	WriteFile(t, s.Config, "")
	c.Servers = append(c.Servers, s)
	return s
}

// NextIP returns an address of the cluster's subnet that no server has had.
func (c *Cluster) NextIP() netip.Addr {
	c.lastIP = c.lastIP.Next()
	return c.lastIP
}

// Three returns the servers a, b and c.
func (c *Cluster) Three() (*Server, *Server, *Server) {
	return c.Servers[0], c.Servers[1], c.Servers[2]
}

// Except returns all servers but one.
func (c *Cluster) Except(s *Server) []*Server {
	return slices.DeleteFunc(slices.Clone(c.Servers), func(o *Server) bool { return o == s })
}

func (c *Cluster) tearDown(t testing.TB) {
	for _, s := range c.Servers {
		if s.Running() {
			s.Kill(t)
		} else if run := s.current(); run != nil && !run.signalled {
			t.Errorf("server %s ended by itself: %s", s.Name, run.cmd.ProcessState)
		}
		for _, run := range s.runs {
			if log := run.log(); strings.Contains(log, c.Token) || strings.Contains(log, S3SecretKey) {
				t.Errorf("%s holds a secret", run.logPath)
			}
		}
	}
	if !t.Failed() && os.Getenv("KEEP") == "" {
		require.NoError(t, os.RemoveAll(c.Dir))
		return
	}
	const tail = 30
	for _, s := range c.Servers {
		if run := s.current(); run != nil {
			lines := Lines(run.log())
			t.Logf("end of %s:\n%s", run.logPath, strings.Join(lines[max(0, len(lines)-tail):], "\n"))
		}
		// Data dirs are large, and the logs tell the story.
		if os.Getenv("KEEP") == "" {
			_ = os.RemoveAll(filepath.Join(s.home, "data"))
		}
	}
	t.Logf("all logs are kept in %s; KEEP=1 keeps the data dirs too, and all of it for a test that passes", c.Dir)
}
