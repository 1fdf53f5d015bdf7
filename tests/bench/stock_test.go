//go:build bench

package bench

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/tests/harness"
)

// stockPrograms is where `make bench` puts upstream's own mains.
const stockPrograms = "../../bin/stock"

// A stock cluster is plain etcd and Kubernetes processes, operated by a script.
// It borrows the addresses and certificates of a quorate cluster that has been stopped.
type stock struct {
	t     *testing.T
	bin   string
	hosts []*harness.Server
	// flags are those that quorate gave its children, which are the ones that a cluster needs. They are by program and host.
	flags map[string][]string
	// running holds the processes by program and host.
	running map[string]*exec.Cmd
}

// tuning matches the flags that a cluster does not need, and those that only quorate's programs have.
var tuning = regexp.MustCompile(`^--(etcd-|shutdown-|profiling|encryption-provider|metrics-api-socket|elected-by-server)`)

// replace stops a quorate cluster, and starts a stock one in its place.
func replace(t *testing.T, cluster *harness.Cluster) *stock {
	s := newStock(t, cluster.Servers)
	for _, host := range cluster.Servers {
		for _, child := range host.Children() {
			s.flags[child.Name+host.Name] = slices.DeleteFunc(procList(t, child, "cmdline")[1:], tuning.MatchString)
		}
		host.Kill(t)
	}
	s.start()
	return s
}

func newStock(t *testing.T, servers []*harness.Server) *stock {
	bin, err := filepath.Abs(stockPrograms)
	require.NoError(t, err)
	s := &stock{t, bin, servers, map[string][]string{}, map[string]*exec.Cmd{}}
	t.Cleanup(s.stop)
	return s
}

// procList reads a child's cmdline or environ.
func procList(t *testing.T, child harness.Child, file string) []string {
	return strings.Split(strings.TrimSuffix(harness.ReadFile(t, fmt.Sprintf("/proc/%d/%s", child.PID, file)), "\x00"), "\x00")
}

func (s *stock) run(program string, host *harness.Server, args ...string) {
	s.runFile(filepath.Join(s.bin, program), host, []string{"PATH=" + os.Getenv("PATH")}, args)
}

// runFile starts a program, with its log beside those of the host's quorate.
func (s *stock) runFile(path string, host *harness.Server, env, args []string) {
	program := filepath.Base(path)
	log, err := os.OpenFile(filepath.Join(filepath.Dir(host.Config), "stock-"+program+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(s.t, err)
	defer func() { _ = log.Close() }()
	argv := slices.Concat(host.Enter, []string{path}, args)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = env, log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(s.t, cmd.Start())
	s.running[program+host.Name] = cmd
}

func (s *stock) kill(key string) {
	_, _ = s.running[key].Process.Kill(), s.running[key].Wait()
	delete(s.running, key)
}

func (s *stock) stop() {
	for key := range s.running {
		s.kill(key)
	}
}

func (s *stock) pids() (pids []int) {
	for _, cmd := range s.running {
		pids = append(pids, cmd.Process.Pid)
	}
	return pids
}

func (s *stock) pidsOn(host *harness.Server) (pids []int) {
	for _, program := range []string{"etcd", harness.APIServer, harness.ControllerManager, harness.Scheduler} {
		pids = append(pids, s.running[program+host.Name].Process.Pid)
	}
	return pids
}

func (s *stock) etcd(host *harness.Server, state string) {
	var peers []string
	for _, h := range s.hosts {
		peers = append(peers, h.Name+"-00000000="+h.URL(harness.PeerPort))
	}
	tls := host.Path("server/tls/etcd") + "/"
	s.run("etcd", host, "--name", host.Name+"-00000000", "--data-dir", host.Path("stock"), "--initial-cluster", strings.Join(peers, ","), "--initial-cluster-state", state,
		"--listen-client-urls", host.URL(harness.EtcdPort), "--advertise-client-urls", host.URL(harness.EtcdPort),
		"--listen-peer-urls", host.URL(harness.PeerPort), "--initial-advertise-peer-urls", host.URL(harness.PeerPort),
		"--client-cert-auth", "--trusted-ca-file", tls+"server-ca.crt", "--cert-file", tls+"server-client.crt", "--key-file", tls+"server-client.key",
		"--peer-client-cert-auth", "--peer-trusted-ca-file", tls+"peer-ca.crt", "--peer-cert-file", tls+"peer-server-client.crt", "--peer-key-file", tls+"peer-server-client.key")
}

// start starts every program, each as soon as what it needs is there, and returns how long the API took.
func (s *stock) start() time.Duration {
	began, first := time.Now(), s.hosts[0]
	for _, host := range s.hosts {
		s.etcd(host, "new")
	}
	timeUntil(s.t, began, "etcd answers", func(ctx context.Context) error { return listens(ctx, first) })
	if s.flags[harness.APIServer+first.Name] == nil {
		harness.WaitVoters(s.t, s.hosts...)
		return 0
	}
	return s.startControlPlane(first, began)
}

// startControlPlane starts a host's API server and then its controllers. It returns what startAPI does.
func (s *stock) startControlPlane(host *harness.Server, began time.Time) time.Duration {
	took := s.startAPI(host, began)
	for _, program := range []string{harness.ControllerManager, harness.Scheduler} {
		if flags := s.flags[program+host.Name]; flags != nil {
			s.run(program, host, flags...)
		}
	}
	host.WaitServing(s.t)
	return took
}

// startAPI starts an API server on a host's own member, and returns how long after began it was ready.
func (s *stock) startAPI(host *harness.Server, began time.Time) time.Duration {
	s.run(harness.APIServer, host, append(s.flags[harness.APIServer+host.Name], "--etcd-servers", host.URL(harness.EtcdPort),
		"--etcd-cafile", host.Path(harness.FileEtcdCA), "--etcd-certfile", host.Path(harness.FileEtcdCert), "--etcd-keyfile", host.Path(harness.FileEtcdKey))...)
	return timeUntil(s.t, began, "the API is ready", apiReady(s.t, host))
}

func listens(ctx context.Context, host *harness.Server) error {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", host.Addr(harness.EtcdPort))
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func apiReady(t *testing.T, host *harness.Server) harness.Check {
	client := host.Kube(t).RESTClient()
	return func(ctx context.Context) error {
		err := client.Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error()
		if err != nil {
			time.Sleep(40 * time.Millisecond) // or the asking would slow the start
		}
		return err
	}
}

// remove is a bare MemberRemove, through the first host.
func (s *stock) remove(client *clientv3.Client, member harness.Member) {
	_, err := client.MemberRemove(s.t.Context(), member.ID)
	require.NoError(s.t, err)
}

// rejoin brings a removed member's host back as a learner, and returns how long it took to vote.
func (s *stock) rejoin(client *clientv3.Client, host *harness.Server) time.Duration {
	s.kill("etcd" + host.Name)
	require.NoError(s.t, os.Rename(host.Path("stock"), host.Path(fmt.Sprint("stock-", time.Now().UnixNano())))) // as quorate keeps it
	syscall.Sync()
	began := time.Now()
	var id uint64
	timeUntil(s.t, began, "the learner is added", func(ctx context.Context) error {
		added, err := client.MemberAddAsLearner(ctx, []string{host.URL(harness.PeerPort)})
		if err == nil {
			id = added.Member.ID
		}
		return err
	})
	s.etcd(host, "existing")
	timeUntil(s.t, began, "it is promoted", func(ctx context.Context) error {
		_, err := client.MemberPromote(ctx, id)
		return err
	})
	return timeUntil(s.t, began, "it serves", serves(host))
}

// serves is a Check that a host's own member answers a read through the quorum, as only a voter does.
func serves(host *harness.Server) harness.Check {
	return func(ctx context.Context) error {
		if err := listens(ctx, host); err != nil {
			return err
		}
		limit := 200 * time.Millisecond
		if host.Enter != nil { // its links may be long
			limit = time.Second
		}
		ctx, cancel := context.WithTimeout(ctx, limit)
		defer cancel()
		members, err := host.Members(ctx)
		if err == nil {
			_, err = members.Of(host)
		}
		return err
	}
}
