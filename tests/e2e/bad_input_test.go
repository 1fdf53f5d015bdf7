package e2e

import (
	"fmt"
	"net"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/tests/harness"
)

func TestBadInputIsRefusedInOneLineWithoutATrace(t *testing.T) {
	t.Parallel()
	cluster := harness.Start(t, harness.EtcdOnly)
	a := cluster.Servers[0]
	members := harness.WaitVoters(t, a)
	token, password := a.ReadToken(t, harness.FileToken)
	agentToken, _ := a.ReadToken(t, harness.FileAgentToken)

	type testCase struct {
		name string
		// spoil changes one thing about a server that would otherwise join.
		spoil func(t *testing.T, s *harness.Server)
		// want holds patterns for the cause and the remedy.
		want []string
	}
	withToken := func(token string) func(*testing.T, *harness.Server) {
		return func(_ *testing.T, s *harness.Server) { s.Token = token }
	}
	withFlags := func(flags ...string) func(*testing.T, *harness.Server) {
		return func(_ *testing.T, s *harness.Server) { s.Flags = flags }
	}
	cases := []testCase{
		{"wrong token", withToken(strings.Replace(token, password, "not-the-password", 1)), []string{"token"}},
		{"wrong bare password", withToken("not-the-password"), []string{"token"}},
		{"the agent token", withToken(agentToken), []string{"token"}},
		{"wrong CA hash", withToken("K10" + strings.Repeat("0", 64) + "::server:" + password), []string{"CA hash", "--server"}},
		{"another cluster CIDR", withFlags("--cluster-cidr", "10.77.0.0/16"), []string{"cluster-cidr", `10\.42\.0\.0/16`}},
		{"another service CIDR", withFlags("--service-cidr", "10.78.0.0/16"), []string{"service-cidr", `10\.43\.0\.0/16`}},
		{"unknown etcd flag", withFlags("--etcd-arg", "no-such-flag=1"), []string{"--etcd-arg", "no-such-flag"}},
		{"the node name of a live server", func(_ *testing.T, s *harness.Server) { s.Name = a.Name }, []string{"--node-name"}},
		{"broken YAML", func(t *testing.T, s *harness.Server) {
			harness.WriteFile(t, s.Config, "debug: false\ntls-san: one: two\n")
		}, []string{regexp.QuoteMeta(cluster.Dir) + `/\w/config\.yaml`, `(line |:)2\b`}},
		{"another product's data dir", func(t *testing.T, s *harness.Server) {
			harness.WriteFile(t, s.Path("server/db/state.db"), "SQLite format 3\x00")
			harness.WriteFile(t, s.Path(harness.FileToken), "a token of K3s\n")
		}, []string{"another product", "--data-dir"}},
		{"a data dir in use", func(t *testing.T, s *harness.Server) {
			s.DataDir = a.DataDir
			a.Pause(t) // so that any change on disk is the intruder's
			t.Cleanup(func() { a.Resume(t) })
		}, []string{"locked", "--data-dir"}},
	}
	for _, port := range []uint16{harness.APIPort, harness.ServerPort, harness.EtcdPort, harness.PeerPort} {
		cases = append(cases, testCase{fmt.Sprintf("port %d in use", port), func(t *testing.T, s *harness.Server) {
			squatter, err := net.Listen("tcp", s.Addr(port))
			require.NoError(t, err)
			t.Cleanup(func() { _ = squatter.Close() })
		}, []string{fmt.Sprint(port), "in use"}})
	}

	for _, tc := range cases {
		t.Run(tc.name, func(t *testing.T) {
			s := cluster.Add(t, harness.EtcdAndAPI)
			s.Token = token
			tc.spoil(t, s)
			harness.RequireRefused(t, s, tc.want...)
		})
	}
	require.NoError(t, a.Lists(members)(t.Context()), "a refused server left a member behind")
}
