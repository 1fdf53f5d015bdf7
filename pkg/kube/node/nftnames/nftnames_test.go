package nftnames

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhichFilesNameAllProtocols(t *testing.T) {
	const debian = "# tcp 7\nip\t0\tIP\ntcp\t6\tTCP\t# transmission control\nudp 17 UDP\nsctp 132 SCTP\n"
	require.True(t, namesAll(debian))
	require.False(t, namesAll(""))
	require.False(t, namesAll(strings.Replace(debian, "sctp", "#sctp", 1)))
	require.False(t, namesAll("TCP 6\n"+debian))
}

func TestOnlyProtocolsAreNamed(t *testing.T) {
	const listing = `{"nftables": [{"metainfo": {"json_schema_version": 1}},
		{"map": {"handle": 17, "type": ["ipv4_addr", "inet_proto", "inet_service"], "elem": [
			[{"concat": ["10.43.0.1", TCP, 17]}, {"goto": {"target": "service"}}],
			[{"elem": {"val": {"concat": ["10.43.0.2", UDP, 6]}, "comment": "default/web"}}, {"drop": null}]]}},
		{"set": {"type": ["inet_proto", "inet_service"], "elem": [{"concat": [SCTP, 132]}, {"concat": ["tcp", 1]}, {"concat": [47, 1]}]}},
		{"set": {"type": "inet_service", "elem": [6]}},
		{"counter": {"bytes": 18446744073709551615}}]}`
	named, err := withNames([]byte(strings.NewReplacer("TCP", "6", "UDP", "17", "SCTP", "132").Replace(listing)))
	require.NoError(t, err)
	require.JSONEq(t, strings.NewReplacer("TCP", `"tcp"`, "UDP", `"udp"`, "SCTP", `"sctp"`).Replace(listing), string(named))
	require.Contains(t, string(named), "18446744073709551615")
}
