//go:build bench

package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"quorate.dev/quorate/tests/harness"
	"quorate.dev/quorate/tests/lab"
)

// keepalivedConfig leaves every time and priority at its default.
const keepalivedConfig = "vrrp_instance api {\n interface eth0\n virtual_router_id 1\n virtual_ipaddress {\n  %s\n }\n}\n"

// startWithVIP starts three servers on hosts of their own, and returns their address.
func startWithVIP(t *testing.T) (*lab.Network, netip.Addr) {
	requireRoot(t)
	n := lab.NewNetwork(t, false)
	for range 3 {
		n.Add(t, harness.EtcdAndAPI)
	}
	ip := n.NextIP()
	for _, s := range n.Servers {
		s.Flags = []string{"--api-vip", ip.String()}
		s.Start(t)
	}
	n.ForbidTwoHolders(t, ip)
	return n, ip
}

func awaitWhole(t *testing.T, n *lab.Network) {
	for _, s := range n.Servers {
		s.WaitReady(t)
	}
	harness.WaitVoters(t, n.Servers...)
}

// longestOutage returns the longest time without a new connection to ip's API port, while do runs.
func longestOutage(t *testing.T, ip netip.Addr, do func()) time.Duration {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan time.Duration)
	go func() {
		var longest time.Duration
		for last := time.Now(); ; time.Sleep(5 * time.Millisecond) {
			ending := ctx.Err() != nil
			if lab.Accepts(t.Context(), netip.AddrPortFrom(ip, harness.APIPort), 20*time.Millisecond) == nil {
				if longest, last = max(longest, time.Since(last)), time.Now(); ending {
					result <- longest
					return
				}
			} else if t.Context().Err() != nil {
				return
			}
		}
	}()
	do()
	cancel()
	return <-result
}

// A crash is a host that falls silent at a random moment, as after a power cut.
func TestAddressMoves(t *testing.T) {
	n, own := startWithVIP(t)
	base := n.NextIP()
	config := filepath.Join(n.Dir, "keepalived.conf")
	harness.WriteFile(t, config, fmt.Sprintf(keepalivedConfig, base))
	for _, s := range n.Servers {
		s.Background(t, "keepalived", "--dont-fork", "--vrrp", "--log-console", "--use-file", config)
	}
	measure := func(into *samples, ip netip.Addr, fail func(*harness.Server) (mend func())) {
		awaitWhole(t, n)
		time.Sleep(5*time.Second + rand.N(time.Second)) // keepalived's returning holder has its address back by then
		holder := n.WaitHolder(t, ip)
		var mend func()
		into.addTime(longestOutage(t, ip, func() {
			mend = fail(holder)
			timeUntil(t, time.Now(), "another host has it", func(context.Context) error {
				others := n.Except(holder)
				return harness.Expect(n.Has(others[0], ip) || n.Has(others[1], ip), "none")
			})
		}))
		mend()
	}
	crash := func(s *harness.Server) func() { return n.CutOff(t, s) }
	var planned, crashed, baseline samples
	for range manyTrials {
		measure(&baseline, base, crash)
		measure(&crashed, own, crash)
		measure(&planned, own, func(s *harness.Server) func() { s.Stop(t); return func() { s.Launch(t) } })
	}
	compare(t, "--api-vip unreachable at a planned stop, beside keepalived at a crash", &planned, &baseline, 0.1)
	compare(t, "The same at a crash", &crashed, &baseline, 0.75)
}

// Each fault hits the holder. Half last until the address has moved, and half end at a random moment of the takeover.
func TestAddressUnderFaults(t *testing.T) {
	const count = 200
	n, ip := startWithVIP(t)
	faults := []func(*harness.Server) (mend func()){
		func(s *harness.Server) func() { s.Kill(t); return func() { s.Launch(t) } },
		func(s *harness.Server) func() { s.Pause(t); return func() { s.Resume(t) } },
		func(s *harness.Server) func() { return n.CutOff(t, s) },
		func(s *harness.Server) func() {
			n.On(t, s, "ip link set eth0 down")
			return func() { n.On(t, s, "ip link set eth0 up") }
		},
	}
	for i := range count {
		holder := n.WaitHolder(t, ip)
		mend := faults[i%len(faults)](holder)
		if i/len(faults)%2 == 0 {
			n.WaitHolder(t, ip, holder)
		} else {
			time.Sleep(rand.N(2500 * time.Millisecond))
		}
		mend()
		awaitWhole(t, n)
	}
	found := map[bool]string{false: "never", true: "see the log"}[t.Failed()]
	report(t, row{fmt.Sprintf("Two holders of --api-vip at once, in %d faults", count), found, "", "never", !t.Failed()})
}

func TestAddressUnderLoad(t *testing.T) {
	const period = 2 * time.Minute
	n, ip := startWithVIP(t)
	n.WaitHolder(t, ip)
	moves := func() (count int) {
		for _, s := range n.Servers {
			count += strings.Count(s.Log(), "now holds the API address")
		}
		return count
	}
	before := moves()
	for _, s := range n.Servers {
		s.Background(t, "sh", "-c", "while :; do :; done")
		kube := s.Kube(t)
		for range 16 {
			harness.Repeat(t, 0, func(context.Context) error { return harness.Put(kube).Err })
		}
	}
	outage := longestOutage(t, ip, func() { time.Sleep(period) })
	report(t, row{"Moves of --api-vip in 2 min of 48 writers and 3 busy loops", fmt.Sprint(moves() - before), "", "none", moves() == before})
	report(t, row{what: "The same: longest time without a new connection", quorate: outage.Round(time.Millisecond).String()})
}
