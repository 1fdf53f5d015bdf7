//go:build bench

package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

const (
	// backlog is ten minutes of fifty updates a second, which is all the history that etcd may have.
	backlog     = 30_000
	backlogSize = 4096
	// quietTime is how long the server settles, and then how long its quiet writes are timed.
	quietTime = 10 * time.Second
)

// TestCatchUp times API writes on one server while its store catches up after an outage.
//
// A trial cuts the store off, writes the backlog, and lets the server settle. It then has a quiet
// spell, with the store still away, and the catch-up: from the store's return until it holds the backlog.
// The figure is the 99th percentile of the writes that began in each, at 100 a second. In the second
// scenario etcd has compacted the backlog away, so the store needs a new snapshot.
func TestCatchUp(t *testing.T) {
	t.Run("history", func(t *testing.T) { compareCatchUps(t, "from 117 MiB of etcd's history", false) })
	t.Run("snapshot", func(t *testing.T) { compareCatchUps(t, "by a snapshot, after a gap", true) })
}

func compareCatchUps(t *testing.T, what string, compacted bool) {
	var busy, quiet, slowest, quietSlowest, took samples
	growth := samples{unit: "MiB"}
	for trial := range countOr(3) {
		t.Run(fmt.Sprint(trial), func(t *testing.T) {
			o := catchUp(t, compacted)
			busy.addTime(p99(o.busy))
			quiet.addTime(p99(o.quiet))
			slowest.addTime(o.busy.Slowest())
			quietSlowest.addTime(o.quiet.Slowest())
			took.addTime(o.took)
			growth.add(o.growth)
		})
	}
	require.False(t, t.Failed())
	compare(t, "API writes while S3 catches up "+what+": 99th percentile, against quiet", &busy, &quiet, 2)
	report(t, row{what: "The same: slowest write", quorate: slowest.String(), baseline: quietSlowest.String()})
	report(t, row{what: "The same: until it has caught up", quorate: took.String()})
	report(t, row{"The same: growth of the server's memory, without the database's pages", growth.String(), "", "under 128 MiB", growth.worst() < 128})
}

type catchUpOutcome struct {
	quiet, busy harness.Writes
	took        time.Duration
	growth      float64
}

func catchUp(t *testing.T, compacted bool) (o catchUpOutcome) {
	s3, cluster := harness.StartS3(t), harness.New(t)
	// The API server's compactions would fall into one spell and not the other.
	cluster.Flags = append(s3.Flags("bench"), "--etcd-snapshot-delta-period=1s", "--etcd-snapshot-schedule-cron=@every 24h",
		"--kube-apiserver-arg=etcd-compaction-interval=0")
	cluster.Grow(t, harness.EtcdAndAPI)
	a := cluster.Servers[0]
	etcd := a.Etcd(t)
	a.WaitBackedUp(t, "s3://", a.PutKey(t, "before", "the outage"))
	s3.SetDown(true)
	parallel(t, 32, backlog, func(i int) error {
		var value []byte
		for part := range backlogSize / 1024 {
			value = append(value, change(int64(4*i+part)).Value...)
		}
		_, err := etcd.Put(t.Context(), fmt.Sprint("/backlog/", i%20_000), string(value))
		return err
	})
	last := a.PutKey(t, "after", "the backlog")
	_, password := a.ReadToken(t, harness.FileMetricsToken)
	// `etcd-snapshot ls` would fail while S3 is away, and take CPU from the writes.
	holdsBacklog := func(ctx context.Context, store string) bool {
		_, metrics, err := a.GetWith(ctx, "/metrics", password)
		require.NoError(t, err)
		return slices.ContainsFunc(harness.Grep(metrics, `quorate_etcd_backup_revision{kind="delta",node="a",store="`+store), func(line string) bool {
			revision, _ := strconv.ParseFloat(strings.Fields(line)[1], 64)
			return int64(revision) >= last
		})
	}
	harness.Eventually(t, "the folder holds the backlog", func(ctx context.Context) error {
		return harness.Expect(holdsBacklog(ctx, "file:"), "it does not")
	})
	if compacted {
		_, err := etcd.Compact(t.Context(), last)
		require.NoError(t, err)
	}
	time.Sleep(quietTime)

	// spell looks at the server in the same way in both spells, and returns its peak memory.
	spell := func(over func(caughtUp bool) bool) (writes harness.Writes, peak float64) {
		writer := a.StartWriter(t, writesPerSecond)
		for i, began := 1, time.Now(); i%10 != 0 || !over(holdsBacklog(t.Context(), "s3:")); i++ {
			require.Less(t, time.Since(began), 5*time.Minute)
			peak = max(peak, anonymous(t, a.PID()))
			time.Sleep(100 * time.Millisecond)
		}
		writes = writer.Stop()
		require.Empty(t, writes.Failed())
		return writes, peak
	}
	var before, during float64
	began := time.Now()
	o.quiet, before = spell(func(bool) bool { return time.Since(began) > quietTime })
	s3.SetDown(false)
	began = time.Now()
	o.busy, during = spell(func(caughtUp bool) bool { return caughtUp })
	o.took, o.growth = time.Since(began), max(0, during-before)
	return o
}

// anonymous returns a process's anonymous memory in MiB. Unlike [memory], it does not stall the process.
func anonymous(t *testing.T, pid int) float64 {
	_, rest, _ := strings.Cut(harness.ReadFile(t, fmt.Sprintf("/proc/%d/status", pid)), "RssAnon:")
	kib, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	require.NoError(t, err)
	return kib / 1024
}

func p99(writes harness.Writes) time.Duration {
	slices.SortFunc(writes, func(a, b harness.Write) int { return cmp.Compare(a.End.Sub(a.Start), b.End.Sub(b.Start)) })
	return writes[:len(writes)*99/100].Slowest()
}
