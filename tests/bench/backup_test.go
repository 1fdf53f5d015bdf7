//go:build bench

package bench

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/pkg/backup"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/tests/harness"
)

const (
	revisions = 1_000_000
	// liveSample is how many of them go into a live etcd. All would take a quarter of an hour.
	liveSample = 3000
)

// history is a backup.Source of made-up revisions, after the snapshot of a real server.
type history struct {
	server *clientv3.Client
	length int64
	// event is told how many revisions are left after its own.
	event func(revision, left int64) *mvccpb.Event
	last  atomic.Int64
}

// change updates one of 20,000 keys.
func change(revision int64) *mvccpb.KeyValue {
	value := make([]byte, 1024)
	_, _ = rand.NewChaCha8([32]byte{byte(revision), byte(revision >> 8), byte(revision >> 16)}).Read(value[:256]) // compresses about as objects do
	return &mvccpb.KeyValue{Key: fmt.Append(nil, "/registry/things/", revision*7919%20_000), Value: value, CreateRevision: 2, ModRevision: revision, Version: 2}
}

func (h *history) Revision() int64 { return h.last.Load() }

func (h *history) Snapshot(ctx context.Context) (io.ReadCloser, error) {
	return etcd.OpenSnapshot(ctx, h.server)
}

func (h *history) Watch(from int64) (<-chan []*mvccpb.Event, func()) {
	changes := make(chan []*mvccpb.Event)
	h.last.Store(from + h.length - 1)
	go func() {
		for revision := from; revision <= h.Revision(); revision++ {
			changes <- []*mvccpb.Event{h.event(revision, h.Revision()-revision)}
		}
	}()
	return changes, func() {}
}

// store writes the history into a new folder.
func (h *history) store(t *testing.T) (dir string) {
	dir = t.TempDir()
	writers, err := backup.Writers(config.Backup{Name: "bench", Schedule: "@every 24h", Dir: dir, DeltaPeriod: time.Second}, backup.Timeline{Fingerprint: "0", Cluster: 1}, "a", dir)
	require.NoError(t, err)
	keeper := backup.NewScheduler(writers[0], h, &backup.Clock{})
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	var keeping sync.WaitGroup
	keeping.Go(func() { keeper.Run(ctx) })
	_, err = keeper.Status.Await(ctx, func(s backup.Status) bool { return s.Saved.Revision > h.length && s.Saved.Revision == h.Revision() })
	cancel()
	keeping.Wait()
	require.NoError(t, err)
	return dir
}

func TestReplay(t *testing.T) {
	cluster := harness.Start(t, harness.EtcdOnly)
	a := cluster.Servers[0]
	updates := &history{server: a.Etcd(t), length: revisions, event: func(revision, _ int64) *mvccpb.Event { return &mvccpb.Event{Kv: change(revision)} }}
	dir := updates.store(t)

	offline, live, peak := samples{unit: "revisions/s"}, samples{unit: "revisions/s"}, samples{unit: "MiB"}
	for range 3 {
		took, most, _ := measure(t, a, "etcd-snapshot", "verify", dir)
		offline.add(revisions / took.Seconds())
		peak.add(most)
	}
	replace(t, cluster)
	client := a.Etcd(t)
	for range 3 {
		began := time.Now()
		for revision := range int64(liveSample) {
			kv := change(revision)
			_, err := client.Txn(t.Context()).Then(clientv3.OpPut(string(kv.Key), string(kv.Value))).Commit()
			require.NoError(t, err)
		}
		live.add(liveSample / time.Since(began).Seconds())
	}
	compare(t, "Replay of 1,000,000 revisions of 1 KiB, against transactions into a live etcd", &offline, &live, 10)
	report(t, row{"Its peak memory, without the database's pages", peak.String(), "", "under 512 MiB", peak.worst() < 512})
}

// measure runs a quorate command, and returns its time, its peak memory in MiB, and what it printed.
func measure(t *testing.T, s *harness.Server, args ...string) (took time.Duration, peak float64, output string) {
	var out bytes.Buffer
	command := exec.CommandContext(t.Context(), s.Binary, append(args, "--data-dir", s.DataDir)...)
	command.Stdout, command.Stderr = &out, &out
	began, done := time.Now(), make(chan error, 1)
	require.NoError(t, command.Start())
	go func() {
		err := command.Wait()
		took = time.Since(began)
		done <- err
	}()
	for len(done) == 0 {
		peak = max(peak, memory("Anonymous", command.Process.Pid))
		time.Sleep(50 * time.Millisecond)
	}
	require.NoError(t, <-done, "%s", &out)
	return took, peak, out.String()
}

// outage returns the time from the last write through one server, before interrupt, to the first through another.
func outage(t *testing.T, from, to *harness.Server, interrupt func()) time.Duration {
	writer, kube := from.StartWriter(t, 20), from.RESTConfig(t)
	writer.WaitMore(t, 5)
	interrupt()
	acknowledged := writer.Stop().Acknowledged()
	to.Launch(t)
	kube.Host = to.URL(harness.APIPort)
	client := kubernetes.NewForConfigOrDie(kube)
	took := timeUntil(t, acknowledged[len(acknowledged)-1].End, "a write succeeds", func(context.Context) error {
		time.Sleep(40 * time.Millisecond)
		return harness.Put(client).Err
	})
	to.WaitReady(t)
	to.RequireStored(t, acknowledged...)
	return took
}

func TestMigration(t *testing.T) {
	cluster := harness.Start(t, harness.EtcdAndAPI)
	first := cluster.Servers[0]
	maps := first.Kube(t).CoreV1().ConfigMaps(metav1.NamespaceDefault)
	parallel(t, 16, 10_000, func(i int) error {
		_, err := maps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", i)}, BinaryData: map[string][]byte{"data": change(int64(i)).Value}}, metav1.CreateOptions{})
		return err
	})
	var move, restart samples
	for range 3 {
		restart.addTime(outage(t, first, first, func() { first.Stop(t) }))
		source := []*harness.Server{first}
		for range 2 {
			s := cluster.Add(t, harness.EtcdOnly)
			s.Join = first.URL(harness.ServerPort)
			s.Start(t)
			source = append(source, s)
		}
		next := cluster.Add(t, harness.EtcdAndAPI)
		bundle := filepath.Join(cluster.Dir, "to-"+next.Name)
		move.addTime(outage(t, first, next, func() {
			first.Quorate(t, harness.ExportArgs(bundle, next)...)
			next.Quorate(t, next.ImportArgs(bundle)...)
		}))
		for _, s := range source {
			s.Kill(t)
		}
		first = next
	}
	compare(t, "Moving three servers with 10,000 objects, last write to first, against a restart", &move, &restart, 2)
	report(t, row{"The same", move.String(), "", "under 20 s", move.worst() < 20_000})
}
