// Package ownplan decides what a server does next about its own etcd member: found a
// cluster, join one, resume, stay out, or wait.
//
// It does no I/O and reads no clock. The caller gathers [Facts], calls [Next], carries out
// the one [Action], and calls again with its result. No action is more than one durable
// write, so a crash between any two writes is a crash between two calls.
//
// It takes nothing on a member's own word. Data is moved aside, and a member is marked
// as removed, only after a quorum has listed the members without it.
package ownplan

import (
	"fmt"
	"strings"
	"time"
)

const (
	pollInterval = 200 * time.Millisecond
	// quietTime is how long a wait may last before it is worth a line in the log.
	quietTime = time.Second
)

// Config is what stays the same for one run of a server.
type Config struct {
	Node, PeerURL string
	// Folder is the member's, and Tombstone the file that marks it as removed. Both are for messages.
	Folder, Tombstone string
	// Leave is set by --disable-etcd.
	Leave bool
	// Founding is set for a data dir that has never belonged to a cluster, and is to found one.
	Founding bool
	// StaysOut, if set, is the status text of a removed server that quorate itself has restarted.
	StaysOut string
	// WasVoter is set if quorate itself has restarted a voter.
	WasVoter bool
	// Nonce is random. The names of this run's members derive from it.
	Nonce uint32
}

// Memory is what a restart forgets.
type Memory struct {
	// Status is for the rest of the server, and for operators.
	Status Status

	config Config
	// last is the action whose result the next Facts bring.
	last  Action
	round round
	data  dataCheck
	join  joining
	run   running
	// stopped is the member that has stopped, until it is known why.
	stopped *Member
	// asked is the name of the last member that this run has asked for.
	asked string
	// voted is set once a member has been a ready voter since an operator last started the server.
	voted bool
	// names and starts count the member names made up and the members started.
	names, starts uint32
}

// NewMemory returns that of a server that has just started.
func NewMemory(c Config, disk Disk) Memory {
	m := Memory{config: c, voted: c.WasVoter, Status: Status{Phase: Starting, Text: "starting etcd"}}
	switch {
	case c.Leave && !disk.Log:
		m.Status = disabled("")
	case !c.Leave && c.StaysOut != "":
		m.Status = Status{Phase: Removed, Text: c.StaysOut}
	}
	return m
}

// A Note is a line for the log.
type Note struct {
	Text string
	// Warning is set for what an operator may have to act on, and Repeats for what may be said again and again.
	Warning, Repeats bool
}

// Next returns the one thing to do next.
func Next(m Memory, f Facts) (Memory, Action, []Note) {
	d := decider{Memory: m, Facts: f}
	action := d.takeResult()
	if action == nil {
		action = d.decide()
	}
	switch action.(type) {
	case Wait, Start, Stop:
		d.round = round{}
	}
	d.last = action
	return d.Memory, action, d.notes
}

type decider struct {
	Memory
	Facts
	notes []Note
}

func (d *decider) decide() Action {
	switch {
	case d.Member != nil:
		return d.whileRunning(*d.Member)
	case d.stopped != nil:
		return d.afterStop(*d.stopped)
	case d.join.active():
		return d.whileJoining()
	case d.Status.Out():
		return StayOut{}
	}
	return d.beforeStart()
}

// A round holds the answers since the last Wait, Start or Stop. No question is put twice in a
// round, and no answer outlives it.
type round struct {
	began                                            time.Time
	quorum, registry, request, report, probe, marked reply
}

type reply struct {
	Result
	done bool
}

// takeResult files the result of the last action. It returns an action only if that has failed.
func (d *decider) takeResult() Action {
	if d.round.began.IsZero() {
		d.round.began = d.Now
	}
	answer := reply{d.Last, true}
	switch d.last.(type) {
	case ReadQuorum:
		d.round.quorum = answer
	case ReadRegistry:
		d.round.registry = answer
	case Ask:
		d.round.request = answer
	case Report:
		d.round.report = answer
	case Probe:
		d.round.probe = answer
	case CheckData:
		return d.takeDataCheck()
	default:
		return d.takeWrite()
	}
	return nil
}

func (d *decider) takeWrite() Action {
	if err := d.Last.Err; err != nil && d.join.active() {
		return d.retryJoin(err)
	} else if err != nil {
		return Fail{err}
	}
	switch d.last.(type) {
	case MarkSuperseded, MarkServed:
		d.round.marked.done = true
	case MarkFounded:
		d.config.Founding = false
	case MoveAside:
		d.info("Moved the data of former member %s to %s", d.join.former, d.Last.Path)
	case Start:
		if d.join.active() {
			d.info("Joined etcd as learner %s (ID %s)", d.Member.Name, d.Member.ID)
		}
		d.join, d.run = joining{}, running{behindAt: d.Now}
		d.starts++
	}
	return nil
}

// newName returns a member name that no member has had before.
func (d *decider) newName() string {
	d.names++
	const scatter = 0x9e3779b1 // odd, so no two counts give the same name
	return fmt.Sprintf("%s-%08x", d.config.Node, d.config.Nonce+d.names*scatter)
}

func (d *decider) wait(duration time.Duration) Action { return Wait{d.Now.Add(duration)} }

func (d *decider) info(format string, args ...any) {
	d.notes = append(d.notes, Note{Text: fmt.Sprintf(format, args...)})
}

func (d *decider) warn(format string, args ...any) {
	d.notes = append(d.notes, Note{Text: fmt.Sprintf(format, args...), Warning: true})
}

// waitingFor says what the server is waiting for, in its status and in the log.
func (d *decider) waitingFor(phase Phase, format string, args ...any) {
	next := Status{Phase: phase, Name: d.Status.Name, Text: fmt.Sprintf(format, args...), Retired: phase == Retired}
	if !next.Memberless() || d.Status.Phase != phase { // a standby may wait for months
		d.notes = append(d.notes, Note{Text: "etcd: " + next.Text, Repeats: true})
	}
	d.Status = next
}

// others lists the servers that this one is trying.
func (d *decider) others() string {
	if len(d.Cluster.Others) == 0 {
		return "no other server, since none is known (give one with --server)"
	}
	return strings.Join(d.Cluster.Others, ", ")
}
