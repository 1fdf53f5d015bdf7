package firewall

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var pods = netip.MustParsePrefix("10.42.0.0/16")

func TestRulesAreAddedOnceAndOnlyUnderDrop(t *testing.T) {
	const docker = "-P FORWARD DROP\n-A FORWARD -j DOCKER-USER\n"
	require.Empty(t, lackingRules("-P FORWARD ACCEPT\n", pods))
	require.Empty(t, lackingRules("", pods))
	rules := lackingRules(docker, pods)
	require.Len(t, rules, 2)
	require.Equal(t, rules[1:], lackingRules(docker+rules[0]+"\n", pods))
	require.Empty(t, lackingRules(docker+strings.Join(rules, "\n")+"\n", pods))
}

func TestWhichChainsDrop(t *testing.T) {
	firewalld := chain{"inet", "firewalld", "filter_FORWARD", "forward", "accept"}
	require.True(t, firewalld.dropsForwarded())
	require.Contains(t, firewalld.remedy(pods), "--zone=trusted --add-source=10.42.0.0/16")
	require.False(t, chain{"inet", "filter", "input", "input", "drop"}.dropsForwarded())
	require.False(t, chain{"ip", "flannel-ipv4", "forward", "forward", "accept"}.dropsForwarded())
	require.False(t, chain{Family: "ip6"}.sees(pods))
}
