package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/types"
	etcdmembership "go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	etcderrors "go.etcd.io/etcd/server/v3/etcdserver/errors"

	"quorate.dev/quorate/pkg/base/datadir"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/pki"
)

// HoldLimit is the longest that writes are held for a hand-over between members that are near each other. See [Member.HoldTime].
const HoldLimit = 200 * time.Millisecond

// ErrDeclined means that etcd turned a change down before proposing it, so it
// certainly did not happen. After any other error the outcome is unknown.
var ErrDeclined = errors.New("etcd declined")

// Members returns the member list as a quorum has it.
func (m *Member) Members(ctx context.Context) (quorum.Members, error) {
	if _, err := m.server.MemberList(ctx, &pb.MemberListRequest{Linearizable: true}); err != nil {
		return nil, err
	}
	return m.Listed(), nil
}

// Change carries out a step that changes the member list. Only the leader may.
func (m *Member) Change(ctx context.Context, s quorum.Step) error {
	if !m.Leads() {
		return fmt.Errorf("%w: %w", ErrDeclined, etcderrors.ErrNotLeader)
	}
	var err error
	switch s.Action {
	case quorum.AddLearner:
		var urls types.URLs
		if urls, err = types.NewURLs([]string{s.PeerURL}); err == nil {
			// Named from the start, a learner can be traced to its Node before it
			// has run, and its ID cannot collide with that of a removed member.
			now := time.Now()
			_, err = m.server.AddMember(ctx, *etcdmembership.NewMemberAsLearner(s.Name, urls, s.Name, &now))
		}
	case quorum.Promote:
		_, err = m.server.PromoteMember(ctx, uint64(s.ID))
	case quorum.UpdatePeer:
		_, err = m.server.UpdateMember(ctx, etcdmembership.Member{
			ID: types.ID(s.ID), RaftAttributes: m.raftAttributes(s),
		})
	case quorum.Remove:
		_, err = m.server.RemoveMember(ctx, uint64(s.ID))
	default:
		err = fmt.Errorf("%s is no change to the member list", s.Action)
	}
	for _, strict := range []error{etcderrors.ErrUnhealthy, etcderrors.ErrNotEnoughStartedMembers, etcderrors.ErrLearnerNotReady} {
		if errors.Is(err, strict) {
			return fmt.Errorf("%w: %w", ErrDeclined, err)
		}
	}
	return err
}

// raftAttributes keeps a learner a learner: an update replaces all of them.
func (m *Member) raftAttributes(s quorum.Step) etcdmembership.RaftAttributes {
	old := m.server.Cluster().Member(types.ID(s.ID))
	return etcdmembership.RaftAttributes{PeerURLs: []string{s.PeerURL}, IsLearner: old != nil && old.IsLearner}
}

// HoldFor delays new writes until this member learns of a new leader, or for
// limit. It returns once those under way have finished. A write that is
// forwarded during a hand-over would vanish, and would have to be repeated.
func (m *Member) HoldFor(ctx context.Context, limit time.Duration) error {
	m.holdWrites(min(limit, maxHold))
	return m.gate.writes.await(ctx)
}

func (m *Member) holdWrites(limit time.Duration) {
	changed := m.LeaderChanged()
	release := m.gate.hold()
	go func() {
		defer release()
		select {
		case <-changed:
		case <-time.After(limit):
		}
	}()
}

// MoveLeader passes leadership to another voter, and returns once there is a new leader.
func (m *Member) MoveLeader(ctx context.Context, to quorum.ID) error {
	// raft gives up after one election timeout, but MoveLeader would wait on.
	ctx, cancel := context.WithTimeout(ctx, 2*m.ElectionTimeout()+m.HoldTime())
	defer cancel()
	changed := m.LeaderChanged()
	failed := make(chan error, 1)
	go func() { failed <- m.server.MoveLeader(ctx, uint64(m.ID()), uint64(to)) }()
	select {
	case <-changed: // sooner than MoveLeader, which polls
		return nil
	case err := <-failed:
		return err
	}
}

// Reaches reports whether a peer port answers this member. A learner can catch up
// over the connections that it makes itself, and would be cut off only later.
func (m *Member) Reaches(ctx context.Context, peerURL string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTime(m.Network().RoundTrip))
	defer cancel()
	config, err := pki.ClientTLS(m.folder.CA(datadir.EtcdPeerCA).Cert, m.folder.Leaf(datadir.EtcdPeer))
	if err != nil {
		return false
	}
	conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", strings.TrimPrefix(peerURL, "https://"))
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
