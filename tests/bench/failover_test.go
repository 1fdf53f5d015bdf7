//go:build bench

package bench

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

// failureRecord is what a client saw of one kind of failure.
type failureRecord struct {
	gap, slowest samples
	writes       harness.Writes
}

func (o *failureRecord) measure(t *testing.T, via, leader *harness.Server, fail, repair func()) {
	for range manyTrials {
		leader.MakeLeader(t)
		record := underWrites(t, via, fail)
		o.gap.addTime(record.LongestGap())
		o.slowest.addTime(record.Slowest())
		o.writes = append(o.writes, record...)
		repair()
		timeUntil(t, time.Now(), "it serves again", serves(leader))
	}
}

func TestLeaderFailure(t *testing.T) {
	cluster := harness.Start(t, harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly)
	via, _, c := cluster.Three()
	var killed, frozen, stockKilled, stockFrozen failureRecord
	killed.measure(t, via, c, func() { c.Kill(t) }, func() { c.Start(t) })
	frozen.measure(t, via, c, func() { c.Pause(t) }, func() { c.Resume(t) })

	base := replace(t, cluster)
	signal := func(sig syscall.Signal) func() {
		return func() { require.NoError(t, base.running["etcd"+c.Name].Process.Signal(sig)) }
	}
	stockKilled.measure(t, via, c, func() { base.kill("etcd" + c.Name) }, func() { base.etcd(c, "existing") })
	stockFrozen.measure(t, via, c, signal(syscall.SIGSTOP), signal(syscall.SIGCONT))

	for _, kind := range []struct {
		name       string
		own, stock *failureRecord
		factor     float64
	}{{"killed", &killed, &stockKilled, 0.1}, {"frozen", &frozen, &stockFrozen, 0.3}} {
		own, stock := kind.own, kind.stock
		compare(t, "Leader "+kind.name+" under 100 writes/s: longest gap", &own.gap, &stock.gap, kind.factor)
		report(t, row{"The same: slowest answer", own.slowest.String(), stock.slowest.String(), "at most 1 s", own.slowest.worst() <= 1000})
		report(t, row{what: "The same: failed writes", quorate: failures(own.writes), baseline: failures(stock.writes)})
	}
}

// TestWritesOverLeaderFailures writes through a server with a member, and through one without. TRIALS sets the number of failures.
func TestWritesOverLeaderFailures(t *testing.T) {
	cluster := harness.Start(t, harness.EtcdOnly, harness.EtcdOnly, harness.EtcdAndAPI)
	a, b, survivor := cluster.Three()
	memberless := cluster.Add(t, harness.NoEtcd)
	memberless.Start(t)
	memberless.WaitServing(t)
	vias, count := []*harness.Server{survivor, memberless}, countOr(100)
	totals, leaderWasUsed := make([]harness.Findings, len(vias)), 0
	for i := range count {
		leader := []*harness.Server{a, b}[i/2%2]
		leader.MakeLeader(t)
		if used, err := memberless.ThroughProxy(t.Context()); err == nil && used == leader.Member(t).ID {
			leaderWasUsed++
		}
		fail, repair := leader.Kill, func(t testing.TB) { leader.Start(t) }
		if i%2 == 1 {
			fail, repair = leader.Pause, leader.Resume
		}
		audits := []*harness.Audit{survivor.StartAudit(t), memberless.StartAudit(t)}
		for _, step := range []func(testing.TB){fail, repair, func(testing.TB) {}} {
			for _, audit := range audits {
				audit.WaitMore(t, 10)
			}
			step(t)
		}
		timeUntil(t, time.Now(), "it serves again", serves(leader))
		for j, audit := range audits {
			found, total := audit.Stop(t), &totals[j]
			total.Writes, total.Failed, total.Wrong = total.Writes+found.Writes, append(total.Failed, found.Failed...), append(total.Wrong, found.Wrong...)
		}
	}
	for j, what := range []string{
		fmt.Sprintf("Writes through a survivor over %d leader failures, half kills and half freezes", count),
		fmt.Sprintf("The same through a server without a member, which was using the leader in %d", leaderWasUsed),
	} {
		total := totals[j]
		for _, err := range slices.Concat(total.Failed, total.Wrong) {
			t.Log(err)
		}
		figure := fmt.Sprintf("%d of %d failed; %d lost or made twice", len(total.Failed), total.Writes, len(total.Wrong))
		report(t, row{what, figure, "", "none", len(total.Failed)+len(total.Wrong) == 0})
	}
}

// countElections runs both clusters at once, so that they suffer the same. DURATION sets for how long.
func countElections(t *testing.T, condition string, own, stock *harness.Cluster, begin func()) {
	period, err := time.ParseDuration(cmp.Or(os.Getenv("DURATION"), "30m"))
	require.NoError(t, err)
	term := func(c *harness.Cluster) uint64 {
		c.Servers[0].WaitServing(t)
		status, err := c.Servers[0].EtcdStatus(t.Context())
		require.NoError(t, err)
		return status.RaftTerm
	}
	ownBefore, stockBefore := term(own), term(stock)
	begin()
	own.Servers[0].StartWriter(t, 10)
	stock.Servers[0].StartWriter(t, 10)
	time.Sleep(period)

	elections, stockElections := term(own)-ownBefore, term(stock)-stockBefore
	report(t, row{fmt.Sprintf("Elections in %s %s", period, condition), fmt.Sprint(elections), fmt.Sprint(stockElections), "no more", elections <= stockElections})
}

func TestElectionsUnderSaturation(t *testing.T) {
	roles := []harness.Role{harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly}
	own, stock := harness.Start(t, roles...), harness.Start(t, roles...)
	replace(t, stock)
	countElections(t, "with all cores saturated", own, stock, func() {
		for range 4 * runtime.NumCPU() {
			burner := exec.Command("sh", "-c", "while :; do :; done")
			burner.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
			require.NoError(t, burner.Start())
			t.Cleanup(func() { _, _ = burner.Process.Kill(), burner.Wait() })
		}
	})
}
