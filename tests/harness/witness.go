package harness

import (
	"strings"
	"testing"
)

// LogAlone is in the log of a server that has won the witness.
const LogAlone = "goes on alone"

// AsWitness makes a host that has yet to start a `quorate witness`, with the agent token of a running server.
func (s *Server) AsWitness(t testing.TB, of *Server) *Server {
	t.Helper()
	s.Role, s.Flags, s.Token = Witness, nil, strings.TrimSpace(ReadFile(t, of.Path(FileAgentToken)))
	return s
}

// NameWitness declares spec.witness through this server, and waits until either of two voters can fail.
func (s *Server) NameWitness(t testing.TB, spec string) {
	t.Helper()
	Eventually(t, "EtcdCluster is there", s.SpecIsMet(t))
	s.Declare(t, `{"witness": `+spec+`}`)
	s.WaitPaired(t)
}

// WaitPaired waits until `quorate status` on this server says that a healthy cluster can take one failure.
func (s *Server) WaitPaired(t testing.TB) {
	t.Helper()
	Eventually(t, "either server can fail", s.Exits(0, []string{"status"}, "can take 1 failure"))
}
