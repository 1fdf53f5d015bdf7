package liveness

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/base/hostprobe"
)

const (
	up   = hostprobe.Answering
	gone = hostprobe.Silent
)

func TestAVerdictTakesTwoObserversAndNoDissent(t *testing.T) {
	says := func(observer string, host hostprobe.State, age time.Duration) Heard {
		return Heard{Opinion{Observer: observer, Hosts: States{"x": host}}, age}
	}
	for name, c := range map[string]struct {
		own    hostprobe.State
		others []Heard
		silent bool
	}{
		"alone":                          {gone, nil, false},
		"two agree":                      {gone, []Heard{says("b", gone, 0)}, true},
		"the other never heard it":       {gone, []Heard{says("b", hostprobe.Unheard, 0)}, false},
		"a third hears it":               {gone, []Heard{says("b", gone, 0), says("c", up, 0)}, false},
		"only the others have lost it":   {hostprobe.Unheard, []Heard{says("b", gone, 0), says("c", gone, 0)}, false},
		"the second opinion is old":      {gone, []Heard{says("b", gone, opinionLife)}, false},
		"the dissent is old":             {gone, []Heard{says("b", gone, 0), says("c", up, opinionLife)}, true},
		"the dissenter has died as well": {gone, []Heard{says("b", gone, 0), says("dead", up, 0)}, true},
		"its own word comes back":        {gone, []Heard{says("a", gone, 0)}, false},
	} {
		own := Opinion{Observer: "a", Hosts: States{"x": c.own, "b": up, "c": up, "dead": gone}}
		require.Equal(t, c.silent, Judge(own, c.others).IsSilent("x"), name)
	}
}

func TestAServerIsDownWithoutItsHost(t *testing.T) {
	of := func(observer string, host, server hostprobe.State) Opinion {
		return Opinion{Observer: observer, Hosts: States{"x": host}, Servers: States{"x": server}}
	}
	require.Equal(t, Verdict{Down: []string{"x"}}, Judge(of("a", up, gone), []Heard{{Opinion: of("b", up, gone)}}), "it restarts")
	require.Equal(t, Verdict{Down: []string{"x"}, Silent: []string{"x"}}, Judge(of("a", gone, up), []Heard{{Opinion: of("b", gone, up)}}))
	require.Zero(t, Judge(of("a", up, gone), []Heard{{Opinion: of("b", up, up)}}))
}

func TestAgentsObserveOnlyForFewServers(t *testing.T) {
	offered, hosts := []string{"d", "c", "b", "a"}, States{"a": gone, "b": up, "c": up, "d": up}
	require.Equal(t, []string{"b", "c"}, AgentsToObserve(2, offered, hosts))
	require.Empty(t, AgentsToObserve(3, offered, hosts))
}

func TestWinningTheWitnessIsASecondOpinion(t *testing.T) {
	won := time.Unix(100, 0)
	verdict := func(host hostprobe.State, since time.Duration, against string) Verdict {
		hosts, servers := map[string]Finding{"b": {host, won.Add(since)}}, map[string]Finding{"b": {hostprobe.Silent, won.Add(since)}}
		own := Opinion{Observer: "a", Hosts: States{"b": host}, Servers: States{"b": hostprobe.Silent}}
		return Judge(own, []Heard{{Opinion: WitnessOpinion(map[string]time.Time{against: won}, hosts, servers)}})
	}
	require.Equal(t, Verdict{Down: []string{"b"}, Silent: []string{"b"}}, verdict(hostprobe.Silent, time.Second, "b"))
	require.Equal(t, Verdict{Down: []string{"b"}}, verdict(hostprobe.Answering, -time.Second, "b"), "only its server has stopped")
	require.Zero(t, verdict(hostprobe.Silent, time.Hour, "b"), "it has been back since")
	require.Zero(t, verdict(hostprobe.Silent, time.Second, "c"))
}
