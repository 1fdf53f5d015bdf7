package standin

import (
	"context"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// A Member is the survivor's.
type Member interface {
	// Mute keeps its messages from the other voter.
	Mute()
	Log() (Log, error)
	Status() raft.Status
	Step(context.Context, *raftpb.Message)
	Lists(quorum.ID) bool
	// Announce begins the write that has to come before the removal, and reports whether that has ended.
	Announce(context.Context) bool
	Pause(context.Context) error
}

// Run stands in for the other voter until that is removed. After an error the member must be stopped.
func Run(ctx context.Context, m Member, self quorum.ID, p Pair) error {
	other, check := p.Other(self), Log.MayBegin
	for ; m.Lists(other); check = Log.MayGoOn {
		// Before the log is read, so that the other commits nothing that is not in it. A database that arrives undoes it.
		m.Mute()
		log, err := m.Log()
		if err != nil {
			return err
		}
		if err := check(log, self, p); err != nil && m.Lists(other) {
			return err
		}
		status := m.Status()
		if answer := answer(status, other, log); answer != nil {
			m.Step(ctx, answer)
		}
		if removal := removal(status, other, log); removal != nil && m.Announce(ctx) {
			m.Step(ctx, removal)
		}
		if err := m.Pause(ctx); err != nil {
			return err
		}
	}
	return nil
}
