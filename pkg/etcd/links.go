package etcd

import (
	"slices"

	"github.com/sirupsen/logrus"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
	stats "go.etcd.io/etcd/server/v3/etcdserver/api/v2stats"
	"go.uber.org/zap"

	"quorate.dev/quorate/pkg/etcd/quorum"
)

// Links lets a member hear others at addresses that its list lacks. It is not safe for concurrent use.
//
// A member sends to a peer on the streams that this peer has opened. So a second transport only has to open
// those streams, and pass what arrives to the member. It sends nothing itself.
type Links struct {
	member *Member
	open   map[quorum.ID]link
	muted  []quorum.ID
}

type link struct {
	peerURL   string
	transport *rafthttp.Transport
}

// Links returns none yet.
func (m *Member) Links() *Links { return &Links{member: m, open: map[quorum.ID]link{}} }

// Keep listens to just these members, and keeps the member's messages from just those in mute.
func (l *Links) Keep(peerURLs map[quorum.ID]string, mute []quorum.ID) {
	for _, id := range l.muted {
		if !slices.Contains(mute, id) {
			l.member.unmute(id)
		}
	}
	l.muted = mute
	for _, id := range mute {
		l.member.mute(id)
	}
	for id, old := range l.open {
		if peerURLs[id] != old.peerURL {
			old.transport.Stop()
			delete(l.open, id)
		}
	}
	for id, peerURL := range peerURLs {
		if _, open := l.open[id]; !open {
			if err := l.dial(id, peerURL); err != nil {
				logrus.Debugf("Cannot listen to member %s at %s: %v", id, peerURL, err)
			}
		}
	}
}

func (l *Links) dial(id quorum.ID, peerURL string) error {
	if _, err := types.NewURLs([]string{peerURL}); err != nil { // etcd would panic
		return err
	}
	server, quiet := l.member.server, zap.NewNop()
	t := &rafthttp.Transport{
		Logger: quiet, TLSInfo: server.Cfg.PeerTLSInfo, DialTimeout: server.Cfg.PeerDialTimeout(),
		ID: server.MemberID(), URLs: server.Cfg.PeerURLs, ClusterID: server.Cluster().ID(), Raft: server,
		ServerStats: stats.NewServerStats("", ""), LeaderStats: stats.NewLeaderStats(quiet, ""),
		ErrorC: make(chan error, 1), // the server learns of its member's removal from a quorum
	}
	if err := t.Start(); err != nil {
		return err
	}
	t.AddPeer(types.ID(id), []string{peerURL})
	l.open[id] = link{peerURL, t}
	return nil
}

// Close ends all links.
func (l *Links) Close() { l.Keep(nil, l.muted) }
