package etcd

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/etcd/impair"
)

const (
	// maxHold keeps a held write well inside etcd's own timeout of 7 s.
	maxHold = 5 * time.Second
	// readTime is what a read may take beyond its round trips.
	readTime = 100 * time.Millisecond
)

func (m *Member) watchDisk() {
	count, took := synced()
	suspect := func() bool {
		before, tookBefore := count, took
		count, took = synced()
		return impair.SlowOnAverage(count-before, took-tookBefore) || !m.raftAnswers()
	}
	if err := impair.WatchDisk(m.folder.Etcd(), &m.disk, suspect, m.Stopped()); err != nil {
		logrus.Warnf("A slow disk under %s will go unnoticed: %v", m.folder.Etcd(), err)
	}
}

// raftAnswers reports whether a read through the quorum ends in good time. It passes the goroutine that flushes
// the log, and so shows a flush that never ends, of which etcd's figures say nothing.
func (m *Member) raftAnswers() bool {
	ctx, cancel := context.WithTimeout(context.Background(), readTime+4*m.Network().RoundTrip)
	defer cancel()
	return m.CatchUp(ctx) == nil
}

// Disk returns what is known of the speed of the member's disk.
func (m *Member) Disk() impair.Disk { return m.disk.Get() }

// Network returns what is known of the member's links to the others.
func (m *Member) Network() impair.Network { return m.network.Get() }

// NoteLinks takes the links to the other members that have just answered a probe.
func (m *Member) NoteLinks(links []impair.Link) { m.network.Set(m.Network().After(links, time.Now())) }

// Impaired reports whether the member's disk is slow or hung, or its link is lossy.
func (m *Member) Impaired() bool {
	now := time.Now()
	return m.Disk().Impaired(now) || m.Network().Lossy(now) > 0
}

// Hung reports whether the member's disk is. Its raft then stands still, and knows nothing of the present.
func (m *Member) Hung() bool { return !m.Disk().HungSince(time.Now()).IsZero() }

// HoldTime returns how long a change of leader may hold writes. It takes about five round
// trips and as many flushes, and the hold ends with it, so allowing for twice that costs nothing.
func (m *Member) HoldTime() time.Duration {
	step := m.Network().RoundTrip + m.Disk().Slow(time.Now())
	if m.Network().Lossy(time.Now()) > 0 {
		step += HoldLimit // what TCP waits before it resends
	}
	return min(HoldLimit+10*step, maxHold)
}
