package ownplan

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"
	"github.com/stretchr/testify/require"

	"quorate.dev/quorate/pkg/cluster/state"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// TestNext runs the cases in testdata. Each tells the story of server a, whose member on disk is called old,
// and whose next ones are new1, new2 and so on. The other members are b and c.
//
//	boot [established] [founding] [restoring] [fenced] [peers] [log] [server]
//	start [leave] [founding] [stays-out] [was-voter] [FACT...]
//	run [FACT...]
//
// start and run print the actions up to the next Wait, or the end. Facts stay as they are until changed:
//
//	disk=log,tombstone,...   member=ready,learner,caught-up,stopped,unlisted,far   data=corrupt|unreadable
//	quorum=none|(NAME,...)   known=(NAME,...)   ledger=ordered|resized|evicted|retired
//	leader=done|queued|lost|REASON   registry=ok|missing   reset=earlier|now   moved   twin   alone   after=DURATION
func TestNext(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s story
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			if d.Cmd == "boot" {
				return boot(d)
			}
			if d.Cmd == "start" {
				s = story{now: time.Unix(1000, 0), cluster: 1, facts: map[string]string{"leader": "done", "known": "old,b,c"}}
			}
			s.take(t, d.CmdArgs)
			if d.Cmd == "start" {
				c := Config{Node: "a", PeerURL: "here", Folder: "FOLDER", Tombstone: "TOMBSTONE"}
				c.Leave, c.Founding, c.WasVoter = d.HasArg("leave"), d.HasArg("founding"), d.HasArg("was-voter")
				if d.HasArg("stays-out") {
					c.StaysOut = "removed earlier"
				}
				s.memory = NewMemory(c, s.disk)
			}
			return s.run()
		})
	})
}

func boot(d *datadriven.TestData) string {
	own := state.Contents{Established: d.HasArg("established"), Restoring: d.HasArg("restoring")}
	own.Founding, own.Fence.Export.Fenced = d.HasArg("founding"), d.HasArg("fenced")
	if d.HasArg("peers") {
		own.Peers.Members = quorum.Members{{}}
	}
	var joinURL string
	if d.HasArg("server") {
		joinURL = "https://b"
	}
	how, err := Begin("/data", own, Disk{Log: d.HasArg("log")}, joinURL)
	if err != nil {
		return err.Error()
	}
	return string(how)
}

type story struct {
	memory  Memory
	now     time.Time
	facts   map[string]string
	disk    Disk
	member  *Member
	cluster quorum.ID
}

func (s *story) take(t *testing.T, args []datadriven.CmdArg) {
	for _, arg := range args {
		s.facts[arg.Key] = strings.Join(arg.Vals, ",")
		switch arg.Key {
		case "after":
			passed, err := time.ParseDuration(arg.Vals[0])
			require.NoError(t, err)
			s.now = s.now.Add(passed)
		case "disk":
			s.disk = Disk{Name: "old", Data: true, Log: s.is("disk", "log"), Tombstone: s.is("disk", "tombstone")}
		case "reset":
			s.cluster = 2
		case "moved", "twin", "alone":
			s.facts[arg.Key] = "yes"
		}
	}
}

func (s *story) is(fact, word string) bool {
	return strings.Contains(","+s.facts[fact]+",", ","+word+",")
}

// nameOf turns new1 and its like into the names that the decider makes up.
func nameOf(short string) string {
	if n, err := strconv.Atoi(strings.TrimPrefix(short, "new")); err == nil {
		d := decider{Memory: Memory{config: Config{Node: "a"}, names: uint32(n - 1)}}
		return d.newName()
	}
	return short
}

func idOf(name string) (id quorum.ID) {
	for i, short := range []string{"old", "new1", "new2", "b", "c"} {
		if nameOf(short) == name {
			id = quorum.ID(i + 1)
		}
	}
	return id
}

func (s *story) members(fact string) (ms quorum.Members) {
	for short := range strings.SplitSeq(s.facts[fact], ",") {
		m := quorum.Member{ID: idOf(nameOf(short)), Name: nameOf(short), PeerURL: "here"}
		if s.is("moved", "yes") {
			m.PeerURL = "there"
		}
		if m.ID == 1 && s.memory.config.Leave { // so that it is found by its Node
			m.Name = "a-00000000"
		}
		ms = append(ms, m)
	}
	return ms
}

func (s *story) gather(last Result) Facts {
	f := Facts{Now: s.now, Disk: s.disk, Last: last, Member: s.member, Cluster: Cluster{
		ID: s.cluster, Members: s.members("known"), Serving: !s.is("quorum", "none"), Checked: true, ResetEarlier: s.is("reset", "earlier"),
	}}
	if !s.is("alone", "yes") {
		f.Cluster.Others = []string{"B", "C"}
	}
	if m := s.member; m != nil {
		m.Ready, m.CaughtUp, m.Stopped, m.Listed = s.is("member", "ready"), s.is("member", "caught-up"), s.is("member", "stopped"), nil
		if s.is("member", "far") {
			m.RoundTrip = 100 * time.Millisecond
		}
		if !s.is("member", "unlisted") {
			m.Listed = quorum.Members{{ID: m.ID, PeerURL: f.Cluster.Members[0].PeerURL, Learner: s.is("member", "learner")}}
		}
	}
	return f
}

func (s *story) run() string {
	var lines []string
	for last := (Result{}); len(lines) < 40; {
		memory, action, notes := Next(s.memory, s.gather(last))
		s.memory = memory
		for _, note := range notes {
			lines = append(lines, "  log: "+note.Text)
		}
		lines = append(lines, s.describe(action))
		var more bool
		if last, more = s.do(action); !more {
			break
		}
	}
	text := strings.Join(append(lines, fmt.Sprintf("=> %s: %s", s.memory.Status.Phase, s.memory.Status.Text)), "\n")
	return strings.NewReplacer(nameOf("new1"), "new1", nameOf("new2"), "new2").Replace(text)
}

func (s *story) describe(action Action) string {
	switch a := action.(type) {
	case Wait:
		return fmt.Sprint("Wait ", a.Until.Sub(s.now))
	case Ask:
		return strings.TrimSpace(fmt.Sprint("Ask ", a.Want, " ", a.Name))
	case Start:
		return fmt.Sprint("Start ", a.Name, map[bool]string{true: " to join"}[len(a.Join) > 0])
	case SetName:
		return "SetName " + a.Name
	case Fail:
		return "Fail: " + a.Err.Error()
	}
	return strings.TrimPrefix(fmt.Sprintf("%T", action), "ownplan.")
}

// do reports false for an action that ends the run.
func (s *story) do(action Action) (r Result, more bool) {
	switch a := action.(type) {
	case Wait, StayOut, Fail:
		return r, false
	case ReadQuorum, ReadRegistry, Ask:
		r = s.answer(a)
	case Probe:
		r.Yes = s.is("twin", "yes")
	case CheckData:
		if r.Yes = s.is("data", "corrupt"); s.facts["data"] != "" {
			r.Err = errors.New(s.facts["data"])
		}
	case SetName:
		s.disk.Name = a.Name
	case MoveAside:
		s.disk, r.Path = Disk{}, "ASIDE"
	case MarkRemoved, ClearRemoved:
		s.disk.Tombstone = a == MarkRemoved{}
	case Start:
		if !s.disk.Log {
			s.facts["member"] = ""
		}
		s.member = &Member{ID: idOf(a.Name), Cluster: 1, Name: a.Name, Started: s.now}
		if len(a.Join) > 0 {
			s.member.Cluster = s.cluster
		}
		s.disk.Data, s.disk.Log = true, true
	case Stop:
		s.member, s.facts["member"] = nil, ""
	}
	return r, true
}

func (s *story) answer(action Action) (r Result) {
	if s.is("quorum", "none") {
		return Result{Err: errors.New("no quorum")}
	}
	switch action.(type) {
	case ReadQuorum:
		r.Members, r.Ledger = s.members("quorum"), s.ledger()
		if s.is("ledger", "outvoted") {
			r.Outvoted = idOf(s.disk.Name)
		}
	case ReadRegistry:
		if s.is("registry", "missing") {
			r.Err = ErrUnregistered
		}
	default:
		reason := s.facts["leader"]
		if r.Err = map[string]error{"queued": ErrQueued, "lost": errors.New("no answer")}[reason]; r.Err == nil && reason != "done" {
			r.Err = &quorum.Refusal{Reason: quorum.Reason(reason), Message: "refused: " + reason}
		}
	}
	return r
}

func (s *story) ledger() (l quorum.Ledger) {
	own := []quorum.ID{idOf(s.disk.Name)}
	if s.is("ledger", "ordered") {
		l.Removals = map[string]quorum.Removal{"a": {ID: own[0]}}
	}
	if s.is("ledger", "resized") {
		l.MadeStandby = own
	}
	if s.is("ledger", "evicted") {
		l.Evicted = own
	}
	if s.is("ledger", "retired") {
		l.Retired = []string{"a"}
	}
	return l
}
