package quorum

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"
)

// TestDecide runs the cases in testdata. Each input line describes part of a view:
//
//	member NODE [leader] [learner] [silent|lagging|leaving|stalled|notready|unreachable] [again] [applied=N]
//	node NODE [remove=V] [deleting] [unlabelled] [shows] [recreated] [zone=Z] [maintenance]
//	want join|vote|address|remove|retire|allow NODE
//	retired NODE
//	reset new|adopted
//	inflight ACTION NODE
//	removed NODE [reported]
//	api down
//	contents none | contents NODE=HASH... [stale]
//	size N [paused] [declared]
//	standby NODE [new] [failed] [dismissed] [unregistered]
//
// Without a line on their contents, the members have just been found alike.
// "again" is a Node's second member, and "shows" a Node that names its first as removed.
func TestDecide(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			v := View{NodesKnown: true, Ledger: Ledger{Removals: map[string]Removal{}}}
			for line := range strings.Lines(d.Input) {
				parseLine(t, &v, strings.Fields(line))
			}
			if !strings.Contains(d.Input, "contents") {
				v.Compared = Alike(v.Members)
			}
			if d.Cmd == "rehearse" {
				steps, _, after := Rehearse(v)
				return fmt.Sprintf("%v\ntolerance %d, then %d", steps, v.Members.Tolerance(), after.Tolerance())
			}
			return describe(v)
		})
	})
}

func nth(node string, n int) Member {
	return Member{ID: ID(int(node[0]-'a'+10)<<8 + n), Name: fmt.Sprintf("%s-%08x", node, n), PeerURL: "https://" + node, Health: Healthy}
}

func parseLine(t *testing.T, v *View, words []string) {
	has := map[string]string{}
	for _, word := range words[1:] {
		key, value, found := strings.Cut(word, "=")
		if !found {
			value = "true"
		}
		has[key] = value
	}
	switch first, last := nth(words[1], 1), nth(words[len(words)-1], 1); words[0] {
	case "member":
		m := first
		if has["again"] != "" {
			m = nth(words[1], 2)
		}
		m.Learner, m.Leaving, m.Stalled = has["learner"] != "", has["leaving"] != "", has["stalled"] != ""
		m.NotReady, m.Unreachable = has["notready"] != "", has["unreachable"] != ""
		if has["silent"] != "" {
			m.Health = Silent
		} else if has["lagging"] != "" {
			m.Health = Lagging
		}
		if has["at"] != "" {
			m.PeerURL = "https://" + has["at"]
		}
		if has["leader"] != "" {
			v.Leader = m.ID
		}
		_, _ = fmt.Sscan(has["applied"], &m.Applied)
		v.Members = append(v.Members, m)
	case "node":
		n := Node{Name: words[1], UID: "uid", Etcd: has["unlabelled"] == "", Deleting: has["deleting"] != "", Remove: has["remove"], LastMember: first.Name}
		n.Zone, n.Maintenance = has["zone"], has["maintenance"] != ""
		if has["shows"] != "" {
			n.RemovedName = first.Name
		}
		if has["recreated"] != "" {
			n.UID = "another"
		}
		v.Nodes = append(v.Nodes, n)
	case "want":
		v.Requests = append(v.Requests, map[string]Request{
			"join":    {Want: WantJoin, Name: nth(last.Node(), 2).Name, PeerURL: last.PeerURL},
			"retire":  {Want: WantRetire, Node: last.Node()},
			"allow":   {Want: WantAllow, Node: last.Node()},
			"vote":    {Want: WantVote, ID: last.ID},
			"address": {Want: WantAddress, ID: last.ID, PeerURL: "https://new"},
			"remove":  {Want: WantRemove, ID: last.ID, Cause: CauseOperator},
		}[words[1]])
	case "inflight":
		v.Ledger.InFlight = &Step{Action: Action(words[1]), ID: last.ID, Name: last.Name, Cause: CauseAnnotation, Node: last.Node(), NodeUID: "uid"}
	case "removed":
		v.Ledger.Removals[words[1]] = Removal{NodeUID: "uid", ID: first.ID, Name: first.Name, Cause: CauseAnnotation, Reported: has["reported"] != ""}
	case "retired":
		v.Ledger.Retired = append(v.Ledger.Retired, words[1])
	case "reset":
		v.Cluster, v.Ledger.Cluster, v.Ledger.Reset = 2, 1, words[1] == "adopted"
		if v.Ledger.Reset {
			v.Ledger.Cluster = 2
		}
	case "size":
		d := Declaration{Size: int(words[1][0] - '0'), Paused: has["paused"] != ""}
		if v.Declared = &d; has["declared"] == "" {
			v.Ledger.Declaration = d
		}
	case "standby":
		next := nth(words[1], 2)
		v.Standbys = append(v.Standbys, Standby{Name: next.Name, PeerURL: next.PeerURL, Steady: has["new"] == ""})
		if has["failed"] != "" {
			v.Ledger.Failed = append(v.Ledger.Failed, words[1])
		}
		if has["unregistered"] != "" {
			v.Unregistered = append(v.Unregistered, words[1])
		}
		if has["dismissed"] != "" {
			v.Ledger.Removals[words[1]] = Removal{NodeUID: "uid", Name: first.Name, Reported: true, Standby: next.Name}
		}
	case "contents":
		if words[1] != "none" {
			v.Compared = Comparison{Members: v.Members, Hashes: map[ID]Hash{}, Stale: has["stale"] != ""}
		}
		for _, m := range v.Compared.Members {
			if hash, ok := has[m.Node()]; ok {
				v.Compared.Hashes[m.ID] = Hash(hash)
			}
		}
	case "api":
		v.NodesKnown = false
	default:
		t.Fatalf("unknown line %q", words)
	}
}

func describe(v View) string {
	var out strings.Builder
	plan := Decide(v)
	if plan.Step == nil {
		out.WriteString("no step\n")
	} else {
		fmt.Fprintln(&out, plan.Step)
	}
	if plan.Compare {
		out.WriteString("compare\n")
	}
	if p := v.Progress(); p != nil {
		fmt.Fprintf(&out, "%s: %s\n", p.Reason, p.Message)
	}
	for i, verdict := range plan.Verdicts {
		if verdict.Done {
			fmt.Fprintf(&out, "%s: done\n", v.Requests[i].Want)
		} else if r := verdict.Refusal; r != nil {
			fmt.Fprintf(&out, "%s: %s: %s\n", v.Requests[i].Want, r.Reason, r.Message)
		}
	}
	for _, n := range v.Nodes {
		o := v.Outcome(n)
		fmt.Fprintf(&out, "Node %s: %s", n.Name, o.Phase)
		if o.Refusal != nil {
			fmt.Fprintf(&out, ": %s: %s", o.Refusal.Reason, o.Refusal.Message)
		}
		out.WriteString("\n")
	}
	return out.String()
}

// The leader may be adding a learner on the strength of a view that is older than the deletion.
func TestADeletedStandbyIsHeldUntilTheLeaderHasSeenThat(t *testing.T) {
	v := View{NodesKnown: true}
	for _, line := range []string{"member a leader", "size 3", "node b", "standby b"} {
		parseLine(t, &v, strings.Fields(line))
	}
	deleting := v.Nodes[0]
	deleting.Deleting = true
	require.Equal(t, Underway, v.Outcome(deleting).Phase)
	v.Nodes[0] = deleting
	require.Equal(t, Released, v.Outcome(deleting).Phase)
}

func TestNodeOf(t *testing.T) {
	for name, want := range map[string]string{
		"a-0123abcd": "a", "web-1.example-0123abcd": "web-1.example", "x-deadbeef-0123abcd": "x-deadbeef",
		"": "", "a": "", "a-0123": "", "-0123abcd": "", "a-0123ABCD": "",
	} {
		require.Equal(t, want, NodeOf(name), name)
	}
}
