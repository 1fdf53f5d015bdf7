//go:build bench

package bench

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// begunIn returns the writes that began in a period.
func begunIn(writes harness.Writes, from time.Time, period time.Duration) harness.Writes {
	return slices.DeleteFunc(slices.Clone(writes), func(w harness.Write) bool { return w.Start.Before(from) || w.Start.After(from.Add(period)) })
}

type slowDiskRecord struct {
	normal, later samples
	writes        harness.Writes
}

func (r *slowDiskRecord) measure(t *testing.T, n *lab.Network, meanwhile func()) {
	const window, allowed = 3 * time.Second, 10 * time.Second
	via, _, c := n.Three()
	c.MakeLeader(t)
	writer := via.StartWriter(t, writesPerSecond)
	time.Sleep(time.Second + window)
	began, mend := time.Now(), n.LimitDisk(t, c, lab.SlowDisk)
	time.Sleep(allowed + window)
	writes := writer.Stop()
	meanwhile()
	mend()
	r.normal.addTime(p99(begunIn(writes, began.Add(-window), window)))
	r.later.addTime(p99(begunIn(writes, began.Add(allowed), window)))
	r.writes = append(r.writes, writes...)
	via.RequireStored(t, writes...)
}

func TestSlowDisk(t *testing.T) {
	n := startHosts(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	via, _, c := n.Three()
	var own, stock slowDiskRecord
	var named samples
	for range manyTrials {
		own.measure(t, n, func() {
			status, err := via.Try(t.Context(), "status")
			require.NoError(t, err)
			if figure := regexp.MustCompile(`an fsync takes (\S+)\.`).FindStringSubmatch(status.Stdout); figure != nil {
				took, err := time.ParseDuration(figure[1])
				require.NoError(t, err)
				named.addTime(took)
			}
		})
		c.Restart(t) // so that it does not remember
	}
	replace(t, n.Cluster)
	for range trials {
		stock.measure(t, n, func() {})
	}
	require.NotEmpty(t, named.values, "status has never named the disk")
	report(t, row{what: "The leader's disk is slowed: the fsync that status names", quorate: named.String()})
	report(t, row{what: "The same: p99 of writes before", quorate: own.normal.String(), baseline: stock.normal.String()})
	ratio := own.later.median() / own.normal.median()
	report(t, row{"The same: p99 from 10 s on", own.later.String(), stock.later.String(), fmt.Sprintf("at most 2 times that before; is %.3g", ratio), ratio <= 2})
	report(t, row{what: "The same: failed writes", quorate: failures(own.writes), baseline: failures(stock.writes)})
}

func TestFlippedBit(t *testing.T) {
	const interval = 5 * time.Second
	cluster := harness.New(t)
	cluster.Flags = []string{"--etcd-hash-check-interval=" + interval.String()}
	cluster.Grow(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	via, b, c := cluster.Three()
	var found, healed samples
	var writes harness.Writes
	for i := range manyTrials {
		[]*harness.Server{b, c}[i%2].MakeLeader(t)
		old, text := c.Member(t), fmt.Sprint("value number ", i, ".")
		value := via.PutText(t, "key", text)
		writes = append(writes, underWrites(t, via, func() {
			c.FlipBit(t, text)
			began := time.Now()
			found.addTime(timeUntil(t, began, "it is found", func(context.Context) error {
				return harness.Expect(len(harness.Grep(c.Log(), old.Name+" is corrupt")) > 0, "not yet")
			}))
			healed.addTime(timeUntil(t, began, "it votes again", func(ctx context.Context) error {
				members, err := via.Members(ctx)
				now, absent := members.Of(c)
				return harness.Expect(absent == nil && now.ID != old.ID && !now.Learner, "%v %v", members, err)
			}))
		})...)
		require.Equal(t, value, c.GetKey(t, "key"))
	}
	report(t, row{"A flipped bit, with a check every 5 s: until it is found", found.String(), "", "within the period", found.worst() <= float64(interval.Milliseconds())})
	report(t, row{what: "The same: until its server has a new voter", quorate: healed.String()})
	report(t, row{"The same: failed writes through another server", failures(writes), "", "none", len(writes.Failed()) == 0})
}
