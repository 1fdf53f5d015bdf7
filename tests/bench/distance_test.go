//go:build bench

package bench

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func requireRoot(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("this needs root, for namespaces and cgroups")
	}
}

// startHosts starts a cluster whose servers have hosts and disks of their own.
func startHosts(t *testing.T, roles ...harness.Role) *lab.Network {
	requireRoot(t)
	n := lab.NewNetwork(t, false)
	n.AddWithDisks(t, "8g", roles...)
	for _, s := range n.Servers {
		s.Start(t)
	}
	for _, s := range n.Servers {
		n.Servers[0].WaitNode(t, s.Name, harness.Describes(s, s.Member(t)))
	}
	return n
}

// spread puts a round trip between all hosts, and returns what undoes that.
func spread(t *testing.T, n *lab.Network, roundTrip time.Duration, loss float64) (mend func()) {
	var mends []func()
	for _, s := range n.Servers {
		mends = append(mends, n.Impair(t, s, lab.Impairment{Delay: roundTrip / 2, Loss: loss}))
	}
	return func() {
		for _, mend := range mends {
			mend()
		}
	}
}

func TestDistance(t *testing.T) {
	for _, roundTrip := range []time.Duration{20 * time.Millisecond, 100 * time.Millisecond} {
		t.Run(roundTrip.String(), func(t *testing.T) { measureDistance(t, roundTrip) })
	}
}

func measureDistance(t *testing.T, roundTrip time.Duration) {
	const apiTrials = 3
	n := startHosts(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	via, b, c := n.Three()
	mend := spread(t, n, roundTrip, 0)
	var gap, stockGap, ready, stockReady samples
	var writes, stockWrites harness.Writes
	for i := range manyTrials {
		c.MakeLeader(t)
		time.Sleep(linkAge)
		record := underWrites(t, via, func() { timeRemoval(t, via, c) })
		gap.addTime(record.LongestGap())
		writes = append(writes, record...)
		if i >= manyTrials-apiTrials {
			b.MakeLeader(t)
			c.Role = harness.EtcdAndAPI
		}
		c.WaitLog(t, harness.LogRemoved)
		c.Stop(t)
		began := time.Now()
		if c.Launch(t); c.Role == harness.EtcdAndAPI {
			ready.addTime(timeUntil(t, began, "its API is ready", apiReady(t, c)))
		}
		c.WaitReady(t)
		via.WaitNode(t, c.Name, harness.ShowsRejoined(c, c.Member(t)))
	}

	mend()
	base := replace(t, n.Cluster)
	spread(t, n, roundTrip, 0)
	etcd := via.Etcd(t)
	for i := range trials {
		member := c.Member(t)
		c.MakeLeader(t)
		time.Sleep(linkAge)
		record := underWrites(t, via, func() { base.remove(etcd, member) })
		stockGap.addTime(record.LongestGap())
		stockWrites = append(stockWrites, record...)
		b.MakeLeader(t)
		if took := base.rejoin(etcd, c); i < apiTrials {
			stockReady.addTime(took + base.startAPI(c, time.Now()))
			base.kill(harness.APIServer + c.Name)
		}
	}

	at := fmt.Sprintf("At %d ms round trip", roundTrip.Milliseconds())
	report(t, row{at + ", removing the leader under 100 writes/s: failed writes", failures(writes), failures(stockWrites), "none", len(writes.Failed()) == 0})
	report(t, row{what: "The same: longest gap", quorate: gap.String(), baseline: stockGap.String()})
	compare(t, at+", a rejoin until its API is ready", &ready, &stockReady, 1.2)
	require.Empty(t, writes.Failed())
}

func TestElectionsOnLongLinks(t *testing.T) {
	roles := []harness.Role{harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly}
	own, stock := startHosts(t, roles...), startHosts(t, roles...)
	replace(t, stock.Cluster)
	countElections(t, "at 100 ms round trip with 1% loss", own.Cluster, stock.Cluster, func() {
		spread(t, own, 100*time.Millisecond, 0.01)
		spread(t, stock, 100*time.Millisecond, 0.01)
	})
}

// TestRejoinFromAfar runs one side after the other. The last release gets one trial, as that takes a minute.
func TestRejoinFromAfar(t *testing.T) {
	requireRoot(t)
	ready := map[side]*samples{sideQuorate: {}, sideRelease: {}}
	for kind, count := range map[side]int{sideQuorate: 3, sideRelease: 1} {
		t.Run(string(kind), func(t *testing.T) {
			n := lab.NewNetwork(t, false)
			for _, role := range []harness.Role{harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdAndAPI} {
				s := n.Add(t, role)
				if kind == sideRelease {
					s.Binary = releasedBinary(t)
				}
				s.Start(t)
			}
			via, b, c := n.Three()
			spread(t, n, 100*time.Millisecond, 0)
			for range count {
				via.WaitNode(t, c.Name, harness.Describes(c, c.Member(t)))
				b.MakeLeader(t)
				via.Quorate(t, "member", "remove", c.Name)
				c.WaitLog(t, harness.LogRemoved)
				c.Stop(t)
				began := time.Now()
				c.Launch(t)
				ready[kind].addTime(timeUntil(t, began, "its API is ready", apiReady(t, c)))
				c.WaitReady(t)
			}
		})
	}
	compare(t, "At 100 ms round trip, a rejoin until its API is ready, against the last release", ready[sideQuorate], ready[sideRelease], 0.2)
}
