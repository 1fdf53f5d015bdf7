//go:build bench

package bench

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
)

// startTwo starts two servers, of which the first serves the API, and with a witness that too.
func startTwo(t *testing.T, withWitness bool, flags ...string) (cluster *harness.Cluster, witness *harness.Server) {
	cluster = harness.New(t)
	cluster.Flags = flags
	cluster.Grow(t, harness.EtcdAndAPI, harness.EtcdOnly)
	if a := cluster.Servers[0]; withWitness {
		witness = harness.New(t).Add(t, harness.Witness).AsWitness(t, a)
		witness.Name, witness.ClusterInit, witness.Join = "w", false, a.URL(harness.ServerPort)
		witness.Start(t)
		a.NameWitness(t, `{"name": "w"}`)
	}
	return cluster, witness
}

// outlive has the second server fail while it leads, or in every other trial while it follows.
func (o *failureRecord) outlive(t *testing.T, cluster *harness.Cluster, trial int, fail, repair func(testing.TB)) {
	a, b := cluster.Servers[0], cluster.Servers[1]
	cluster.Servers[1-trial%2].MakeLeader(t)
	a.WaitPaired(t)
	record := underWrites(t, a, func() { fail(t); harness.WaitVoters(t, a) })
	o.gap.addTime(record.LongestGap())
	o.writes = append(o.writes, record...)
	repair(t)
	harness.WaitVoters(t, a, b)
}

func TestEitherOfTwoServersFails(t *testing.T) {
	two, _ := startTwo(t, true)
	b := two.Servers[1]
	var killed, frozen, stopped, stockKilled, stockFrozen failureRecord
	for i := range manyTrials {
		killed.outlive(t, two, i, b.Kill, b.Start)
		frozen.outlive(t, two, i, b.Pause, b.Resume)
		stopped.outlive(t, two, i, b.Stop, b.Start)
	}
	for _, s := range two.Servers {
		s.Kill(t)
	}

	three := harness.Start(t, contenderRoles...)
	base := replace(t, three)
	via, _, c := three.Three()
	signal := func(sig syscall.Signal) func() {
		return func() { require.NoError(t, base.running["etcd"+c.Name].Process.Signal(sig)) }
	}
	stockKilled.measure(t, via, c, func() { base.kill("etcd" + c.Name) }, func() { base.etcd(c, "existing") })
	stockFrozen.measure(t, via, c, signal(syscall.SIGSTOP), signal(syscall.SIGCONT))

	compare(t, "One of two servers killed: longest gap, against the leader of three", &killed.gap, &stockKilled.gap, 1)
	compare(t, "The same, frozen", &frozen.gap, &stockFrozen.gap, 1)
	report(t, row{what: "The same, stopped", quorate: stopped.gap.String()})
	all := append(append(killed.writes, frozen.writes...), stopped.writes...)
	report(t, row{"The same: failed writes", failures(all), failures(append(stockKilled.writes, stockFrozen.writes...)), "none", len(all.Failed()) == 0})
}

func TestEitherOfTwoLargeServersFails(t *testing.T) {
	const values, size = 2048, 512 << 10
	two, _ := startTwo(t, true, "--etcd-disable-snapshots")
	a, b := two.Servers[0], two.Servers[1]
	client, value := a.Etcd(t), strings.Repeat("x", size)
	parallel(t, 2, values, func(i int) error {
		_, err := client.Put(t.Context(), fmt.Sprint("/filler/", i), value)
		return err
	})
	var killed, frozen failureRecord
	for i := range manyTrials / 2 {
		killed.outlive(t, two, i, b.Kill, b.Start)
		frozen.outlive(t, two, i, b.Pause, b.Resume)
	}

	// The survivor's data, as that of a cluster of one.
	b.Kill(t)
	harness.WaitVoters(t, a)
	a.Kill(t)
	require.NoError(t, os.Rename(a.Path("server/db/etcd"), a.Path("stock")))
	base := newStock(t, []*harness.Server{a})
	var restart samples
	for range manyTrials {
		began := time.Now()
		base.etcd(a, "existing")
		restart.addTime(timeUntil(t, began, "it takes a write", takesAWrite(a)))
		base.stop()
	}
	compare(t, "One of two servers with 1 GiB killed: longest gap, against a bare restart", &killed.gap, &restart, 1.5)
	compare(t, "The same, frozen", &frozen.gap, &restart, 1.5)
}

func takesAWrite(s *harness.Server) harness.Check {
	return func(ctx context.Context) error {
		if err := listens(ctx, s); err != nil {
			return err
		}
		_, err := harness.AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.PutResponse, error) {
			return c.Put(ctx, "key", "")
		})
		return err
	}
}

func TestWritesWithAWitness(t *testing.T) {
	with, _ := startTwo(t, true)
	without, _ := startTwo(t, false)
	own, base := contend(t, with, false), contend(t, without, false)
	takeTurns(t, own, base)
	compare(t, "API writes on two servers with a witness, against two without", &own.rate, &base.rate, 0.97)
	require.NotContains(t, with.Servers[0].Log()+with.Servers[1].Log(), harness.LogAlone, "one voter would be quicker")
}

func TestAnIdleWitness(t *testing.T) {
	_, w := startTwo(t, true)
	// Calls that write, for the log and the sockets too, reach a disk only as dirty pages. Those are what this counts.
	written := func() int {
		line := harness.Grep(harness.ReadFile(t, fmt.Sprintf("/proc/%d/io", w.PID())), "write_bytes:")[0]
		n, err := strconv.Atoi(strings.Fields(line)[1])
		require.NoError(t, err)
		return n
	}
	time.Sleep(idleTime)
	before, anonymous := written(), samples{unit: "MiB"}
	for range manyTrials {
		time.Sleep(6 * time.Second)
		anonymous.add(memory("Anonymous", w.PID()))
	}
	report(t, row{"An idle witness: anonymous memory", anonymous.String(), "", "under 32 MiB", anonymous.worst() < 32})
	report(t, row{"The same: bytes written in two minutes", fmt.Sprint(written() - before), "", "none", written() == before})
}

func TestThreeServersAtNewAddresses(t *testing.T) {
	cluster := harness.Start(t, contenderRoles...)
	a := cluster.Servers[0]
	restart := func(address func(*harness.Server) netip.Addr) time.Duration {
		for _, s := range cluster.Servers {
			s.Kill(t)
		}
		began := time.Now()
		for _, s := range cluster.Servers {
			if s.IP = address(s); s != a {
				s.Join = a.URL(harness.ServerPort)
			}
			s.Launch(t)
		}
		config := a.RESTConfig(t)
		config.Host = a.URL(harness.APIPort)
		kube := kubernetes.NewForConfigOrDie(config)
		took := timeUntil(t, began, "the API takes a write", func(context.Context) error { return harness.Put(kube).Err })
		harness.Eventually(t, "all is well", a.Exits(0, []string{"status"}))
		return took
	}
	var moved, plain samples
	for range manyTrials {
		plain.addTime(restart(func(s *harness.Server) netip.Addr { return s.IP }))
		moved.addTime(restart(func(*harness.Server) netip.Addr { return cluster.NextIP() }))
	}
	compare(t, "Three servers at new addresses: the first write, against a plain restart", &moved, &plain, 2)
}
