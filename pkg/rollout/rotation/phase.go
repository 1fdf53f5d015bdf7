package rotation

import (
	"maps"
	"slices"
	"time"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/pki"
	"quorate.dev/quorate/pkg/pki/keyring"
	"quorate.dev/quorate/pkg/rollout/agents"
)

// Awaited returns the servers that a phase waits for, and their URLs. reports are by URL.
// A retired one may be off for good, and counts only if it answers.
// One that was left out counts once it has come back, and has stored the keys with the digest want.
func Awaited(list model.Roster, reports map[string]Report, without []string, want string) (servers []Server, urls map[string]string) {
	urls = map[string]string{}
	for _, e := range list.Current() {
		answer, answers := reports[e.URL]
		if (answers || !e.Retired) && (!slices.Contains(without, e.Node) || (answers && answer.Stored == want)) {
			servers, urls[e.Node] = append(servers, Server{e.Node, answer}), e.URL
		}
	}
	return servers, urls
}

// LeftOut returns the Nodes among without that a phase does not wait for.
func LeftOut(without []string, awaited []Server) []string {
	return slices.DeleteFunc(slices.Clone(without), func(node string) bool {
		return slices.ContainsFunc(awaited, func(s Server) bool { return s.Node == node })
	})
}

// lacking returns the agents that do not use the CAs with the digest trust, other than those that are left out.
func lacking(reports map[string]agents.Report, trust string, without []string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(reports)), func(node string) bool {
		return reports[node].Trust == trust || slices.Contains(without, node)
	})
}

// allEncrypt reports whether every API server writes Secrets under quorate's key.
func allEncrypt(servers []Server) bool {
	return !slices.ContainsFunc(servers, func(s Server) bool {
		return s.Encryption != model.EncryptionOn && s.Encryption != model.NoAPIServer
	})
}

// advanced returns the keys of the next phase, if they still have the serial that all hosts have reached. After an abort they do not.
func advanced(a pki.Authorities, reached int64, now time.Time) (pki.Authorities, error) {
	if a.Ring.Serial != reached {
		return a, nil
	}
	return keyring.AdvanceCAs(keyring.AdvanceKey(a, now), now)
}
