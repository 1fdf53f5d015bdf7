//go:build bench

package bench

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

const (
	restTime = 90 * time.Second
	// footprintTime is the time between two compactions, so that one is counted.
	footprintTime = 5 * time.Minute
)

// A idleCost is what one host's processes cost while they are idle.
type idleCost struct {
	pids []int
	// written is in MiB a day, anonymous in MiB, and cpu in percent of a core.
	written, anonymous, cpu float64
}

// A hostSet is the hosts of one cluster.
type hostSet []*idleCost

func (f hostSet) mean(of func(*idleCost) float64) (sum float64) {
	for _, host := range f {
		sum += of(host) / float64(len(f))
	}
	return sum
}

func written(f *idleCost) float64 { return f.written }
func held(f *idleCost) float64    { return f.anonymous }
func cpu(f *idleCost) float64     { return f.cpu }

// settle starts a cluster's servers, makes the first the leader, and returns their processes.
func settle(t *testing.T, cluster *harness.Cluster, kind side) (hosts hostSet) {
	for _, s := range cluster.Servers {
		s.Start(t)
		s.WaitChild(t, harness.ControllerManager)
		s.WaitChild(t, harness.Scheduler)
		s.WaitNode(t, s.Name, harness.Describes(s, s.Member(t)))
	}
	pids := func(s *harness.Server) []int { return family(s.PID()) }
	if kind == sideStock {
		base := replace(t, cluster)
		for _, s := range cluster.Servers[1:] {
			base.startControlPlane(s, time.Now())
		}
		pids = base.pidsOn
	}
	cluster.Servers[0].MakeLeader(t)
	for _, s := range cluster.Servers {
		if s.Pods {
			harness.Eventually(t, "the Node is ready", s.Shows("node/"+s.Name, `{.status.conditions[?(@.type=="Ready")].status}`, "True"))
		}
		hosts = append(hosts, &idleCost{pids: pids(s)})
	}
	return hosts
}

// measureIdle measures all hosts over the same minutes. Memory is the median of a reading every 10 s.
func measureIdle(t *testing.T, hosts hostSet) {
	time.Sleep(restTime)
	count := func(sign float64) {
		for _, h := range hosts {
			h.cpu += sign * 100 * cpuTime(t, h.pids).Seconds() / footprintTime.Seconds()
			for _, pid := range h.pids {
				_, rest, _ := strings.Cut(harness.ReadFile(t, fmt.Sprintf("/proc/%d/io", pid)), "\nwrite_bytes:")
				bytes, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
				require.NoError(t, err)
				h.written += sign * bytes / (1 << 20) * float64(24*time.Hour/footprintTime)
			}
		}
	}
	count(-1)
	readings := make([]samples, len(hosts))
	for began, next := time.Now(), 10*time.Second; next <= footprintTime; next += 10 * time.Second {
		time.Sleep(time.Until(began.Add(next)))
		for i, h := range hosts {
			readings[i].add(memory("Pss_Anon", h.pids...))
		}
	}
	count(1)
	for i, h := range hosts {
		h.anonymous = readings[i].median()
	}
}

// TestFootprint runs all its clusters at once: one server and three, with and without kubelets, for each side. No Pods run.
func TestFootprint(t *testing.T) {
	requireRoot(t)
	type setup struct {
		kind     side
		servers  int
		kubelets bool
	}
	clusters, all := map[setup]hostSet{}, hostSet{}
	for _, kind := range []side{sideQuorate, sideRelease, sideStock} {
		for _, servers := range []int{1, 3} {
			roles := slices.Repeat([]harness.Role{harness.Full}, servers)
			clusters[setup{kind, servers, false}] = settle(t, hostsOf(t, kind, roles...), kind)
			if kind == sideStock {
				continue
			}
			n := lab.NewNetwork(t, false)
			n.Flags = []string{"--disable", "coredns"}
			for _, role := range roles {
				s := n.Add(t, role)
				if s.Pods = true; kind == sideRelease {
					s.Binary = releasedBinary(t)
				}
			}
			clusters[setup{kind, servers, true}] = settle(t, n.Cluster, kind)
		}
	}
	for _, hosts := range clusters {
		all = append(all, hosts...)
	}
	measureIdle(t, all)

	for _, kubelets := range []bool{false, true} {
		figure := func(what string, servers int, aim float64, of func(hostSet) float64) {
			own, base := of(clusters[setup{sideQuorate, servers, kubelets}]), of(clusters[setup{sideRelease, servers, kubelets}])
			r := row{what + ", with kubelets", fmt.Sprintf("%.4g", own), fmt.Sprintf("%.4g", base), "", false}
			if !kubelets {
				r.what, r.baseline = what, fmt.Sprintf("%s (stock: %.4g)", r.baseline, of(clusters[setup{sideStock, servers, false}]))
				r.aim, r.met = fmt.Sprintf("at most %g times; is %.3g", aim, own/base), own/base <= aim
			}
			report(t, r)
		}
		mean := func(of func(*idleCost) float64) func(hostSet) float64 {
			return func(f hostSet) float64 { return f.mean(of) }
		}
		figure("Idle disk writes of one server, MiB a day", 1, 0.1, mean(written))
		figure("The same, of the leader of three", 3, 0.1, func(f hostSet) float64 { return f[0].written })
		figure("The same, of a follower", 3, 0.1, func(f hostSet) float64 { return f[1:].mean(written) })
		figure("Idle anonymous memory of one server, MiB", 1, 0.6, mean(held))
		figure("The same, the mean of three", 3, 0.55, mean(held))
		figure("Idle CPU of one server, percent of a core", 1, 0.6, mean(cpu))
		figure("The same, the mean of three", 3, 0.6, mean(cpu))
	}
}
