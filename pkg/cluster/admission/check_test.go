package admission

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// agent reads "NODE IP...". Its password goes with its name.
func agent(text string) Agent {
	words := strings.Fields(text)
	a := Agent{Node: words[0], Digest: "of " + words[0]}
	for _, word := range words[1:] {
		a.IPs = append(a.IPs, netip.MustParseAddr(word))
	}
	return a
}

func unrecorded(text string) Agent {
	a := agent(text)
	a.Unrecorded = true
	return a
}

var view = View{
	Servers: []Server{
		{"a", []string{"kubernetes", "10.0.0.1"}},
		{"b", []string{"kubernetes", "10.0.0.2", "api.example", "2001:db8::2", "*.lb.example", "10.0.0.99"}},
		{Node: "member"},
	},
	Agents: []Agent{
		agent("w 10.0.1.1 203.0.113.1"),
		agent("dual 10.0.1.2 2001:db8:1::2"),
		agent("10.0.1.3 10.0.1.4"),
		agent("early.lb.example 10.0.1.5"),
		agent("balancer 10.0.0.99"),
		unrecorded("old 10.0.2.1"),
		unrecorded("gone 10.0.2.1"),
		unrecorded("third 10.0.2.3"),
	},
}

// requireVerdict takes "" for no refusal.
func requireVerdict(t *testing.T, got *Refusal, pattern, inTheWay string) {
	t.Helper()
	if pattern == "" {
		require.Nil(t, got)
		return
	}
	require.NotNil(t, got)
	require.Regexp(t, pattern, got.Message)
	require.Equal(t, inTheWay, got.Agent)
}

func TestCheckAgent(t *testing.T) {
	for name, tc := range map[string]struct{ agent, want, inTheWay string }{
		"a newcomer":                         {agent: "n 10.0.9.1"},
		"a renewal":                          {agent: "w 10.0.1.1 203.0.113.1"},
		"a new address":                      {agent: "w 10.0.9.1"},
		"a server's node name":               {agent: "b 10.0.9.1", want: `"b" is a server's`},
		"a member's node name":               {agent: "member 10.0.9.1", want: "is a server's"},
		"a server's SAN as its name":         {agent: "api.example 10.0.9.1", want: "of a server.*delete node b"},
		"a server's address as its name":     {agent: "10.0.0.2 10.0.9.1", want: "of a server"},
		"a server's address, as external":    {agent: "n 10.0.9.1 10.0.0.1", want: "10.0.0.1 is .* of a server"},
		"a server's IPv6 address, long form": {agent: "n 2001:db8:0:0::2", want: "of a server"},
		"a server's address inside IPv6":     {agent: "n ::ffff:10.0.0.1", want: "of a server"},
		"loopback":                           {agent: "n 127.9.9.9", want: "of a server"},
		"loopback as its name":               {agent: "127.9.9.9 10.0.9.1", want: "of a server"},
		"the unspecified address":            {agent: "n 0.0.0.0", want: "of a server"},
		"a name under a wildcard":            {agent: "n.lb.example 10.0.9.1", want: "of a server"},
		"a name too deep for it":             {agent: "n.x.lb.example 10.0.9.1"},
		"a renewal under a later wildcard":   {agent: "early.lb.example 10.0.1.5"},
		"a renewal under a later SAN":        {agent: "balancer 10.0.0.99", want: "of a server"},
		"an agent's node IP":                 {"n 10.0.1.1", "of agent w.*delete node w", "w"},
		"the same, as external":              {"n 10.0.9.1 10.0.1.1", "of agent w", "w"},
		"the same, as its name":              {"10.0.1.1 10.0.9.1", "of agent w", "w"},
		"the same, at a renewal":             {"dual 10.0.1.1", "of agent w", "w"},
		"an agent's second node IP":          {"n 10.0.9.1 10.0.9.2 2001:db8:1::2", "of agent dual", "dual"},
		"an agent's name as its address":     {"n 10.0.9.1 10.0.1.3", "of agent 10.0.1.3", "10.0.1.3"},
		"an external IP as its node IP":      {"n 203.0.113.1", "of agent w", "w"},
		"one external IP behind a NAT":       {agent: "n 10.0.9.1 203.0.113.1"},
		"what an older agent's Node shows":   {"n 10.0.2.3", "of agent third", "third"},
		"an overlap that older ones allowed": {agent: "old 10.0.2.1"},
		"but no new one":                     {"old 10.0.2.3", "of agent third", "third"},
	} {
		t.Run(name, func(t *testing.T) { requireVerdict(t, view.CheckAgent(agent(tc.agent)), tc.want, tc.inTheWay) })
	}
	t.Run("an agent's name with another password", func(t *testing.T) {
		twin := agent("w 10.0.9.1")
		twin.Digest = "another"
		requireVerdict(t, view.CheckAgent(twin), "another agent.*delete node w", "w")
	})
}

func TestCheckServer(t *testing.T) {
	for name, tc := range map[string]struct{ server, want, inTheWay string }{
		"a newcomer":                      {server: "c 10.0.0.3"},
		"the names of other servers":      {server: "c kubernetes api.example"},
		"a server's name, to replace it":  {server: "b 10.0.0.3"},
		"an overlap that servers have":    {server: "c 10.0.0.99"},
		"a wildcard over agents' names":   {server: "c *.lb.example"},
		"an agent's name":                 {"w 10.0.0.3", `"w" belongs to an agent.*delete node w`, "w"},
		"an agent's name as a SAN":        {"c w", "of agent w.*--tls-san", "w"},
		"an agent's node IP":              {"c 10.0.1.1", "of agent w", "w"},
		"an agent's external IP":          {"c 203.0.113.1", "of agent w", "w"},
		"an agent's address as node name": {"10.0.1.1", "of agent w", "w"},
		"an older agent's address":        {"c 10.0.2.3", "of agent third", "third"},
	} {
		t.Run(name, func(t *testing.T) {
			words := strings.Fields(tc.server)
			requireVerdict(t, view.CheckServer(Server{words[0], words[1:]}), tc.want, tc.inTheWay)
		})
	}
}

func TestValidate(t *testing.T) {
	request := func(node string, ips ...netip.Addr) serverapi.NodeRequest {
		return serverapi.NodeRequest{Node: node, Password: "sixteen characters", IPs: ips}
	}
	good := netip.MustParseAddr("10.0.0.1")
	require.NoError(t, Validate(request("n", good)))
	// An address that is not one would enter the certificate as a DNS name.
	for _, bad := range []serverapi.NodeRequest{
		request("*.example", good), request("n"), request("n", netip.Addr{}), request("n", netip.MustParseAddr("fe80::1%.example")),
	} {
		require.Error(t, Validate(bad), "%v", bad)
	}
}
