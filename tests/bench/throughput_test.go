//go:build bench

package bench

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/kubernetes"

	"quorate.dev/quorate/tests/harness"
)

const (
	writers        = 16
	writesPerTrial = 1500
)

// A contender is one cluster of three members and an API server, and its figures.
type contender struct {
	kube *kubernetes.Clientset
	// api and store are the API server's process, and those of the members.
	api, store                  []int
	rate, p99, apiCPU, storeCPU samples
}

var contenderRoles = []harness.Role{harness.EtcdAndAPI, harness.EtcdOnly, harness.EtcdOnly}

func newContender(t *testing.T, asStock bool, flags ...string) *contender {
	cluster := harness.New(t)
	cluster.Flags = flags
	cluster.Grow(t, contenderRoles...)
	return contend(t, cluster, asStock)
}

func contend(t *testing.T, cluster *harness.Cluster, asStock bool) *contender {
	a := cluster.Servers[0]
	c := &contender{kube: a.Kube(t), api: family(a.PID())[1:]}
	for _, s := range cluster.Servers {
		c.store = append(c.store, s.PID())
	}
	if asStock {
		base := replace(t, cluster)
		c.api = []int{base.running[harness.APIServer+a.Name].Process.Pid}
		c.store = slices.DeleteFunc(base.pids(), func(pid int) bool { return pid == c.api[0] })
	}
	a.MakeLeader(t)
	c.write(t) // warms it up
	c.rate.unit, c.apiCPU.unit, c.storeCPU.unit = "writes/s", "µs", "µs"
	return c
}

// write has the clients create ConfigMaps as fast as they can.
func (c *contender) write(t *testing.T) harness.Writes {
	writes := make(harness.Writes, writesPerTrial)
	parallel(t, writers, len(writes), func(i int) error {
		writes[i] = harness.Put(c.kube)
		return writes[i].Err
	})
	return writes
}

func (c *contender) trial(t *testing.T) {
	began, api, store := time.Now(), cpuTime(t, c.api), cpuTime(t, c.store)
	writes := c.write(t)
	c.rate.add(writesPerTrial / time.Since(began).Seconds())
	c.apiCPU.add(float64((cpuTime(t, c.api) - api).Microseconds()) / writesPerTrial)
	c.storeCPU.add(float64((cpuTime(t, c.store) - store).Microseconds()) / writesPerTrial)
	c.p99.addTime(p99(writes))
}

// cpuTime sums the user and system time of some processes.
func cpuTime(t *testing.T, pids []int) (total time.Duration) {
	const tick, utime, stime = 10 * time.Millisecond, 11, 12 // counted from the field after the name
	for _, pid := range pids {
		_, stat, _ := strings.Cut(harness.ReadFile(t, fmt.Sprintf("/proc/%d/stat", pid)), ") ")
		for _, field := range strings.Fields(stat)[utime : stime+1] {
			ticks, _ := strconv.Atoi(field)
			total += time.Duration(ticks) * tick
		}
	}
	return total
}

// takeTurns keeps the turns short, so that a slow spell of the machine hits all.
func takeTurns(t *testing.T, all ...*contender) {
	for i := range manyTrials * len(all) {
		all[(i+i/len(all))%len(all)].trial(t)
	}
}

func TestWriteThroughput(t *testing.T) {
	own, bare, base := newContender(t, false), newContender(t, false, "--etcd-snapshot-delta-period=0"), newContender(t, true)
	takeTurns(t, own, bare, base)
	compare(t, "API writes, with deltas on", &own.rate, &base.rate, 0.95)
	compare(t, "Their 99th percentile", &own.p99, &base.p99, 1.05)
	report(t, row{what: "CPU for each write: the API server", quorate: own.apiCPU.String(), baseline: base.apiCPU.String()})
	report(t, row{what: "The same: three servers, against three members", quorate: own.storeCPU.String(), baseline: base.storeCPU.String()})
	compare(t, "API writes with deltas, against quorate without", &own.rate, &bare.rate, 0.95)
}

func TestWritesAgainstTheLastRelease(t *testing.T) {
	start := func(kind side) *contender {
		cluster := hostsOf(t, kind, contenderRoles...)
		for _, s := range cluster.Servers {
			s.Start(t)
		}
		harness.Eventually(t, "the cluster is complete", cluster.Servers[0].SpecIsMet(t))
		cluster.Servers[0].WaitServing(t)
		return contend(t, cluster, false)
	}
	own, base := start(sideQuorate), start(sideRelease)
	takeTurns(t, own, base)
	compare(t, "API writes, against the last release", &own.rate, &base.rate, 1)
	compare(t, "The same: 99th percentile", &own.p99, &base.p99, 1)
	report(t, row{what: "The same: the three servers' CPU for each write", quorate: own.storeCPU.String(), baseline: base.storeCPU.String()})
}

func releasedBinary(t *testing.T) string {
	path := os.Getenv("QUORATE_RELEASED_BIN")
	require.NotEmpty(t, path, "run this with `make bench`")
	return path
}
