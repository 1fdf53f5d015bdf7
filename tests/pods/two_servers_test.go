package pods

import (
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

func TestTwoServersOutliveEitherAndMoveToNewAddresses(t *testing.T) {
	t.Parallel()
	n, app := lab.NewNetwork(t, false), buildImage(t)
	a, b, w := n.Add(t, harness.Full), n.Add(t, harness.Full), n.Add(t, harness.Witness)
	d, e := n.Add(t, harness.Agent), n.Add(t, harness.Agent)
	vip := n.NextIP()
	for _, s := range n.Except(w) {
		app.place(t, s)
		s.Pods = true
	}
	for _, s := range []*harness.Server{a, b} {
		s.Flags = []string{"--api-vip", vip.String(), "--etcd-arg=election-timeout=3000"} // for the other tests' load
		s.Start(t)
	}
	harness.WriteFile(t, a.Path("server/manifests/web.yaml"), deployment(2))
	web := waitRunning(t, a, "app=web", 2)
	w.AsWitness(t, a).Start(t)
	a.NameWitness(t, `{"name": "`+w.Name+`"}`)

	harness.Step(t, "the witness is the second opinion on a host without power", func(t *testing.T) {
		waitRunning(t, b, "k8s-app=kube-dns", 2)
		dead := n.WaitHolder(t, vip)
		left := map[*harness.Server]*harness.Server{a: b, b: a}[dead]
		a.WaitPaired(t)
		n.PowerOff(t, dead)
		left.WaitNode(t, dead.Name, harness.Tainted(harness.TaintSilent, true))
		require.Equal(t, left, n.WaitHolder(t, vip, dead))
		harness.Eventually(t, "all Services answer", left.Exits(0, []string{"kubectl", "exec", web[left.Name].Name, "--", "/app", "ask", "dns", "api", "http://web.default.svc.cluster.local."}))
		runPod(t, left, "later", left.Name, appImage)
		n.PowerOn(t, dead)
		dead.Start(t)
		left.WaitPaired(t)
		left.WaitNode(t, dead.Name, harness.Tainted(harness.TaintSilent, false))
	})

	harness.Step(t, "an agent takes the witness's place", func(t *testing.T) {
		d.Start(t)
		e.Start(t)
		a.Declare(t, `{"witness": {"name": "`+d.Name+`"}}`)
		w.Stop(t)
		harness.Eventually(t, "the servers use it", a.Exits(0, []string{"status"}, "can take 1 failure", "Witness "+d.Name))
		a.Quorate(t, "kubectl", "scale", "deployment/web", "--replicas=4")
		waitRunning(t, a, "app=web", 4)
	})

	harness.Step(t, "all hosts start at other addresses, and the agents at each other's", func(t *testing.T) {
		hosts := n.Except(w)
		for _, s := range hosts {
			n.PowerOff(t, s)
		}
		a.IP, b.IP, d.IP, e.IP = n.NextIP(), a.IP, e.IP, d.IP
		for _, s := range hosts {
			n.PowerOn(t, s)
			if s != a {
				s.Join = a.URL(harness.ServerPort)
			}
			s.Launch(t)
		}
		for _, s := range hosts {
			s.WaitReady(t)
			harness.Eventually(t, "its Node has the new address", a.Shows("node/"+s.Name, `{.status.addresses[?(@.type=="InternalIP")].address}`, s.IP.String()))
		}
		a.WaitPaired(t)
		from := runPod(t, a, "from", e.Name, appImage)
		for _, s := range []*harness.Server{a, b, d} {
			requireReachEachOther(t, a, from, runPod(t, a, "to-"+s.Name, s.Name, appImage))
		}
	})
}
