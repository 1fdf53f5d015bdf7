package server

import (
	"context"
	"fmt"
	"maps"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
)

// giveUpTime bounds the steps before the restart. Clients are sent elsewhere for that long.
const giveUpTime = 30 * time.Second

// giveUpCorrupt is giveUp for a member whose backups since it was last found sound may be wrong too.
func (p *parts) giveUpCorrupt(m *etcd.Member, cause string, agreed time.Time) {
	p.stepDown()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = m.Drain(ctx, giveUpTime) // the calls that are still running end with the member
	p.cluster.Refresh()
	// Before the member is marked: after a crash in between, the next comparison leads here again.
	p.markSuspect(m, agreed)
	p.giveUp(m, cause)
}

// suspectBackups has a standby mark its backups of so long a time. It reads from any voter, so also from a corrupt one.
var suspectBackups = serverapi.Route[time.Duration, none]{Path: "/v1/backups/suspect", Access: model.Servers}

func (p *parts) serveSuspect(mux *serverapi.Mux) {
	suspectBackups.Serve(mux, func(ctx context.Context, age time.Duration) (none, error) {
		if !p.snapshots.IsStandby() {
			return none{}, nil
		}
		defer p.snapshots.Rescan()
		return none{}, p.snapshots.MarkSuspect(ctx, p.snapshots.Probed(), time.Now().Add(-age))
	})
}

func (p *parts) markSuspect(m *etcd.Member, agreed time.Time) {
	ctx, cancel := context.WithTimeout(context.Background(), giveUpTime/2)
	defer cancel()
	if err := p.snapshots.MarkSuspect(ctx, m.Revision(), agreed); err != nil {
		logrus.Warnf("Cannot mark this server's backups since %s as suspect: %v", agreed.UTC().Format(time.RFC3339), err)
	}
	telling, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	_ = maps.Collect(suspectBackups.CallAll(telling, p.cluster.API, p.cluster.ServerURLs(), time.Since(agreed))) // a standby may be off
}

// giveUp marks the member's data as corrupt and restarts the server, which then replaces that member.
// The restart also empties the API server's cache, which may have been filled from that data.
func (p *parts) giveUp(m *etcd.Member, cause string) {
	if p.cluster.Local.Get() != m || p.stopping.Load() {
		return
	}
	logrus.Warnf("Member %s is corrupt: %s. This server restarts in order to replace it.", m.Name, cause)
	if err := (etcd.Folder{Dir: p.dir}).MarkCorrupt(cause); err != nil {
		p.end(fmt.Errorf("member %s is corrupt, and cannot be marked so: %w", m.Name, err))
		return
	}
	p.restart(ErrRestart)
}
