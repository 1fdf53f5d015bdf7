//go:build vm

package vm

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

const (
	// cuts is how often the power goes during each kind of work.
	cuts      = 5
	writeRate = 5

	databases = dataDir + "/server/db"
	backups   = databases + "/snapshots"
)

// Without this, the other tests could pass on a disk that never loses anything.
func TestACutLosesWhatWasNotFlushed(t *testing.T) {
	m := boot(t, lab.NewNetwork(t, false), harness.Full)
	// ext4 leaves the first two sectors unused. Frozen, it sends no flush of its own.
	const write = "dd of=/dev/nvme0n1 bs=512 oflag=direct status=none conv=sync"
	read := m.run(t, `fsfreeze --freeze /; printf flushed | `+write+`,fsync; printf written | `+write+` seek=1
		dd if=/dev/nvme0n1 bs=512 count=2 iflag=direct status=none`)
	require.Equal(t, "flushedwritten", strings.ReplaceAll(read, "\x00", ""))
	m.cutPower()

	disk, err := os.Open(m.disk())
	require.NoError(t, err)
	defer func() { _ = disk.Close() }()
	kept, err := io.ReadAll(io.LimitReader(disk, 1024))
	require.NoError(t, err)
	require.Equal(t, "flushed", strings.ReplaceAll(string(kept), "\x00", ""))
}

// The only server has the only copy, so whatever its disk loses shows.
func TestCutsOnTheOnlyServer(t *testing.T) {
	m := boot(t, lab.NewNetwork(t, false), harness.EtcdAndAPI)
	m.installByDeb(t, apiOnly)
	m.run(t, "sync") // for config.yaml and the unit's link, which are the operator's
	fill(t, m.Server)
	var writes harness.Writes
	comeBack := func(t *testing.T) {
		m.powerOn(t)
		m.awaitService(t)
		m.RequireStored(t, writes...)
	}

	harness.Step(t, "during writes", func(t *testing.T) {
		for range cuts {
			writer := m.StartWriter(t, writeRate)
			writer.WaitMore(t, 10+mathrand.N(30))
			m.cutPower()
			writes = append(writes, writer.Stop()...)
			comeBack(t)
		}
	})
	harness.Step(t, "during a snapshot", func(t *testing.T) {
		save := work{script: "quorate etcd-snapshot save", changes: backups}
		for save.cuts < cuts {
			writer := m.StartWriter(t, writeRate)
			writer.WaitMore(t, 10)
			cut := m.interrupt(t, &save)
			writes = append(writes, writer.Stop()...)
			if cut {
				comeBack(t)
			}
		}
		// A snapshot is a database followed by its SHA-256. A cut must leave no other file under a snapshot's name.
		m.run(t, `for file in `+backups+`/on-demand-*; do
			test "$(head -c -32 "$file" | sha256sum | cut -c -64)" = "$(tail -c 32 "$file" | od -An -v -tx1 | tr -d ' \n')"
		done`)
	})
	// The first restore runs to its end. It shows that the backups have every write, after all the cuts so far.
	harness.Step(t, "during a restore", func(t *testing.T) {
		restore := work{script: "quorate server --cluster-reset --cluster-reset-restore-path " + backups, changes: databases}
		for restore.cuts < cuts {
			writer := m.StartWriter(t, writeRate)
			writer.WaitMore(t, 10)
			writes = append(writes, writer.Stop()...)
			m.run(t, "systemctl stop quorate")
			if m.interrupt(t, &restore) {
				comeBack(t)
			} else {
				m.run(t, "systemctl start quorate")
				m.RequireStored(t, writes...)
			}
		}
	})
	t.Logf("%d writes were acknowledged", len(writes.Acknowledged()))
}

func TestCutsDuringAJoin(t *testing.T) {
	n := lab.NewNetwork(t, false)
	a, b := n.Add(t, harness.EtcdAndAPI), n.Add(t, harness.EtcdOnly)
	a.Start(t)
	b.Start(t)
	fill(t, a)
	m := boot(t, n, harness.EtcdOnly)
	m.installByDeb(t, etcdOnly)
	m.run(t, "sync")

	writer := a.StartWriter(t, writeRate)
	join := work{script: "systemctl start quorate", changes: databases}
	for round := 0; join.cuts < cuts; round++ {
		old := m.Member(t)
		m.remove(t, a, old)
		m.run(t, "systemctl stop quorate")
		if round%2 == 0 { // as a new host joins, and otherwise as a removed one rejoins
			m.run(t, "rm -r "+dataDir+"; sync")
		}
		if m.interrupt(t, &join) {
			m.powerOn(t)
			m.awaitService(t)
		}
		m.awaitRejoined(t, a, old)
		harness.WaitVoters(t, a, b, m.Server)
	}
	writes := writer.Stop()

	// A serializable read is answered from the machine's own copy.
	final := a.PutKey(t, "final", "written")
	await(t, "the machine has every write", func(ctx context.Context) error {
		status, err := m.EtcdStatus(ctx)
		return cmp.Or(err, harness.Expect(err == nil && status.Header.Revision >= final, "%v", status))
	})
	stored, err := m.Etcd(t).Get(t.Context(), "/registry/configmaps/default/", clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithSerializable())
	require.NoError(t, err)
	require.Equal(t, m.Member(t).ID, stored.Header.MemberId)
	names := map[string]bool{}
	for _, kv := range stored.Kvs {
		names[path.Base(string(kv.Key))] = true
	}
	require.NotEmpty(t, writes.Acknowledged())
	for _, write := range writes.Acknowledged() {
		require.True(t, names[write.Name], "%s was acknowledged, and is lost", write.Name)
	}
	t.Logf("%d writes were acknowledged, and %d failed", len(writes.Acknowledged()), len(writes.Failed()))
}

// fill stores 10 MB, so that copying the database takes long enough to be interrupted.
func fill(t *testing.T, s *harness.Server) {
	t.Helper()
	for i := range 20 {
		noise := make([]byte, 500_000)
		_, _ = rand.Read(noise)
		_, err := s.Kube(t).CoreV1().ConfigMaps(metav1.NamespaceSystem).Create(t.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("filler-", i)}, BinaryData: map[string][]byte{"noise": noise},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
}

// work is something to cut the power during.
type work struct {
	script string
	// changes is a folder. The work counts as begun once it has changed, as a program takes seconds to load.
	changes string
	// takes is the time from then to the end, in the last run that was not cut.
	takes time.Duration
	cuts  int
}

// interrupt runs the work, and reports whether it cut the power before the end. The first run is only timed.
// The cuts then fall at random, one into each fifth of that time.
func (m *machine) interrupt(t *testing.T, w *work) bool {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), stuckAfter)
	defer cancel()
	output, stdout := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- m.stream(ctx, fmt.Sprintf(`: >/run/before; %s >&2 &
			until [ %s -nt /run/before ] || ! kill -0 $!; do sleep 0.05; done; echo begun; wait $!`, w.script, w.changes), nil, stdout)
		_ = stdout.Close()
	}()
	if !bufio.NewScanner(output).Scan() {
		t.Fatal(<-ended)
	}
	begun, delay := time.Now(), stuckAfter
	if w.takes > 0 {
		delay = (time.Duration(w.cuts)*w.takes + mathrand.N(w.takes)) / cuts
	}
	select {
	case err := <-ended:
		require.NoError(t, err)
		w.takes = time.Since(begun)
		return false
	case <-time.After(delay):
		m.cutPower()
		w.cuts++
		t.Logf("cut %d came %s into %s", w.cuts, delay.Round(time.Millisecond), w.takes.Round(time.Millisecond))
		return true
	}
}
