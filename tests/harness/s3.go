package harness

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/stretchr/testify/require"
)

// The bucket of an S3, and the keys that open it.
const (
	Bucket      = "backups"
	S3AccessKey = "tester"
	S3SecretKey = "the-secret-key-of-the-tests"
)

// S3 is a SeaweedFS server, behind a relay that a test can cut.
type S3 struct {
	client   *minio.Client
	backend  string
	endpoint string

	mu    sync.Mutex
	down  bool
	conns []net.Conn
}

// StartS3 starts a server with an empty bucket, on a loopback address of its own.
func StartS3(t testing.TB) *S3 {
	t.Helper()
	weed := Tool(t, "weed")
	ip := claimSubnet(t).Next()
	// Not t.TempDir, which holds the test's name: SeaweedFS splits a path at each comma.
	dir, err := os.MkdirTemp("", "quorate-s3-")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	config := filepath.Join(dir, "s3.json")
	WriteFile(t, config, fmt.Sprintf(`{"identities": [{"name": "tester", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin"]}]}`, S3AccessKey, S3SecretKey))
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	ports, portFlags := weedPorts(t, ip)
	cmd := exec.Command(weed, "-logtostderr", "server", "-dir", dir, "-ip", ip.String(), "-s3", "-s3.config", config,
		"-s3.port.iceberg", "0", "-s3.localSocket", filepath.Join(dir, "s3.sock"), "-filer.localSocket", filepath.Join(dir, "filer.sock"),
		"-master.telemetry=false", "-master.electionTimeout", "1s", "-master.volumeSizeLimitMB", "256", "-volume.max", "30", "-volume.minFreeSpace", "1MiB")
	cmd.Args = append(cmd.Args, portFlags...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, []string{"HOME=" + dir, "TMPDIR=" + dir}, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _, _, _ = cmd.Process.Kill(), cmd.Wait(), log.Close() })

	s := &S3{backend: netip.AddrPortFrom(ip, ports["s3"]).String(), endpoint: netip.AddrPortFrom(ip, 9000).String()}
	s.client, err = minio.New(s.backend, &minio.Options{Creds: credentials.NewStaticV4(S3AccessKey, S3SecretKey, ""), Region: "us-east-1", MaxRetries: 1})
	require.NoError(t, err)
	Eventually(t, "S3 takes a file", func(ctx context.Context) error {
		_ = s.client.MakeBucket(ctx, Bucket, minio.MakeBucketOptions{}) // an earlier try may have
		_, err := s.client.PutObject(ctx, Bucket, "not-a-backup", strings.NewReader("text"), 4, minio.PutObjectOptions{})
		return err
	})
	relay, err := net.Listen("tcp", s.endpoint)
	require.NoError(t, err)
	t.Cleanup(func() { s.SetDown(true); _ = relay.Close() })
	go s.relay(relay)
	return s
}

// weedPorts derives SeaweedFS's ports from its address. Its parts call each other through sockets
// in /tmp that are named after their ports, so two servers on the same ports would mix up their data.
func weedPorts(t testing.TB, ip netip.Addr) (ports map[string]uint16, flags []string) {
	const first, grpcOffset = 10000, 10000
	ports = map[string]uint16{}
	subnet := binary.BigEndian.Uint16(ip.AsSlice()[1:]) & 0x7fff
	for i, part := range []string{"master", "volume", "filer", "s3"} {
		port := first + subnet + uint16(i)
		ports[part], flags = port, append(flags, fmt.Sprintf("-%s.port=%d", part, port))
		t.Cleanup(func() { _ = os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", part, port+grpcOffset)) })
	}
	return ports, flags
}

func (s *S3) relay(l net.Listener) {
	for {
		client, err := l.Accept()
		if err != nil {
			return
		}
		s.mu.Lock()
		if server, err := net.Dial("tcp", s.backend); err != nil {
			_ = client.Close()
		} else if s.down {
			_, _ = client.Close(), server.Close()
		} else {
			s.conns = append(s.conns, client, server)
			go func() { _, _ = io.Copy(server, client); _ = server.Close() }()
			go func() { _, _ = io.Copy(client, server); _ = client.Close() }()
		}
		s.mu.Unlock()
	}
}

// SetDown cuts the servers off from S3, or lets them reach it again.
func (s *S3) SetDown(down bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.conns {
		_ = conn.Close()
	}
	s.down, s.conns = down, nil
}

// Flags returns those with which a server backs up to a folder of the bucket.
func (s *S3) Flags(folder string) []string {
	return []string{
		"--etcd-s3", "--etcd-s3-insecure", "--etcd-s3-endpoint", s.endpoint, "--etcd-s3-bucket", Bucket, "--etcd-s3-folder", folder,
		"--etcd-s3-access-key", S3AccessKey, "--etcd-s3-secret-key", S3SecretKey,
	}
}

// Client returns a client of SeaweedFS itself, which is never down.
func (s *S3) Client() *minio.Client { return s.client }

// A Rule returns the status and the code with which S3 refuses a request, or zero.
type Rule func(*http.Request) (status int, code string)

// Front starts a proxy that holds requests to rules which SeaweedFS does not enforce, and passes on
// the rest. It returns its address, which serves as --etcd-s3-endpoint or in --etcd-s3-proxy.
func (s *S3) Front(t testing.TB, rule Rule) string {
	forward := &httputil.ReverseProxy{Transport: &http.Transport{}, Director: func(r *http.Request) {
		r.URL.Scheme, r.URL.Host = "http", s.backend // Host is signed, so it stays
	}}
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if status, code := rule(r); status != 0 {
			_, _ = io.Copy(io.Discard, r.Body)
			w.WriteHeader(status)
			_, _ = fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%[1]s</Message></Error>", code)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	t.Cleanup(front.Close)
	return front.Listener.Addr().String()
}

// List returns the keys under a folder.
func (s *S3) List(ctx context.Context, folder string) (keys []string, err error) {
	for object := range s.client.ListObjectsIter(ctx, Bucket, minio.ListObjectsOptions{Prefix: folder + "/", Recursive: true}) {
		if object.Err != nil {
			return nil, object.Err
		}
		keys = append(keys, object.Key)
	}
	return keys, ctx.Err()
}
