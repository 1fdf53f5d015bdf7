package etcd

import (
	"context"
	"crypto/tls"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"quorate.dev/quorate/pkg/etcd/impair"
	"quorate.dev/quorate/pkg/etcd/proxy"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// probeTime is how long a member has to answer before it counts as silent. Connecting anew takes three round trips.
func probeTime(roundTrip time.Duration) time.Duration {
	return time.Second + min(4*roundTrip, time.Second)
}

// Pool keeps one connection to each member, for probes and for the proxy.
type Pool struct {
	tls   *tls.Config
	mu    sync.Mutex
	conns map[poolKey]pooled
}

type pooled struct {
	*grpc.ClientConn
	meter *impair.Meter
}

// poolKey includes the ID, so that a new member at an old address inherits no back-off.
type poolKey struct {
	id      quorum.ID
	peerURL string
}

// NewPool returns an empty pool.
func NewPool(tlsConfig *tls.Config) *Pool {
	return &Pool{tls: tlsConfig, conns: map[poolKey]pooled{}}
}

// Conn returns the connection to a member.
func (p *Pool) Conn(m quorum.Member) (*grpc.ClientConn, error) {
	conn, err := p.connect(m)
	return conn.ClientConn, err
}

func (p *Pool) connect(m quorum.Member) (pooled, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := poolKey{m.ID, m.PeerURL}
	if conn, ok := p.conns[key]; ok {
		return conn, nil
	}
	peer, err := url.Parse(m.PeerURL)
	if err != nil {
		return pooled{}, err
	}
	meter := &impair.Meter{}
	conn, err := grpc.NewClient("passthrough:///"+net.JoinHostPort(peer.Hostname(), strconv.Itoa(ClientPort)),
		grpc.WithTransportCredentials(credentials.NewTLS(p.tls)),
		grpc.WithNoProxy(), grpc.WithContextDialer(meter.Dial),
		grpc.WithStaticStreamWindowSize(proxy.Window), grpc.WithStaticConnWindowSize(4*proxy.Window),
		// A member that is back must not look dead for long.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 2, MaxDelay: 200 * time.Millisecond},
			MinConnectTimeout: 3 * time.Second,
		}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: 5 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	)
	if err == nil {
		p.conns[key] = pooled{conn, meter}
	}
	return p.conns[key], err
}

// Keep closes the connections to all but these members.
func (p *Pool) Keep(members quorum.Members) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, conn := range p.conns {
		if !slices.ContainsFunc(members, func(m quorum.Member) bool { return key == poolKey{m.ID, m.PeerURL} }) {
			_ = conn.Close()
			delete(p.conns, key)
		}
	}
}

// Answer is what a member says to a probe.
type Answer struct {
	*pb.StatusResponse
	// Draining is set while it sends clients elsewhere.
	Draining bool
	// Overfull is set while it cannot get a growing log out of its memory.
	Overfull bool
	// Durable is [Member.Durable], or zero from a release that does not say.
	Durable uint64
	// Link is what this probe and the earlier ones show of the way to the member.
	Link impair.Link
}

// NoSpace reports whether the member knows of a NOSPACE alarm.
func (a *Answer) NoSpace() bool { return a.hasAlarm(pb.AlarmType_NOSPACE) }

// Corrupt reports whether the member knows of a CORRUPT alarm.
func (a *Answer) Corrupt() bool { return a.hasAlarm(pb.AlarmType_CORRUPT) }

func (a *Answer) hasAlarm(alarm pb.AlarmType) bool {
	return slices.ContainsFunc(a.Errors, func(text string) bool { return strings.Contains(text, alarm.String()) })
}

// Probes holds the members' answers, by ID. Silent members have none.
type Probes map[quorum.ID]*Answer

// Probe asks all members at once how they are, and returns them with their
// health filled in. settled is the index that a healthy member has applied.
func (p *Pool) Probe(ctx context.Context, members quorum.Members, settled uint64) (quorum.Members, Probes) {
	probed := make(quorum.Members, len(members))
	answers := make([]*Answer, len(members))
	var wg sync.WaitGroup
	for i, m := range members {
		wg.Go(func() { probed[i], answers[i] = p.probe(ctx, m, settled) })
	}
	wg.Wait()
	probes := Probes{}
	for i, answer := range answers {
		if answer != nil {
			probes[members[i].ID] = answer
		}
	}
	return probed, probes
}

func (p *Pool) probe(ctx context.Context, listed quorum.Member, settled uint64) (quorum.Member, *Answer) {
	m := quorum.Member{ID: listed.ID, Name: listed.Name, PeerURL: listed.PeerURL, Learner: listed.Learner}
	conn, err := p.connect(m)
	if err != nil {
		return m, nil
	}
	ctx, cancel := context.WithTimeout(proxy.Direct(ctx), probeTime(conn.meter.RoundTrip()))
	defer cancel()
	var header metadata.MD
	began := time.Now()
	status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{}, grpc.Header(&header))
	if err != nil || quorum.ID(status.Header.MemberId) != m.ID { // another member may have its address now
		return m, nil
	}
	conn.meter.Answered(time.Since(began))
	m.Applied, m.Leaving, m.Impaired = status.RaftAppliedIndex, len(header.Get(leavingHeader)) > 0, len(header.Get(impairedHeader)) > 0
	m.Witness = quorum.Witnessed(strings.Join(header.Get(witnessHeader), ""))
	switch {
	case status.Leader == 0:
		m.Health = quorum.Leaderless
	case m.Applied < settled:
		m.Health = quorum.Lagging
	default:
		m.Health = quorum.Healthy
	}
	durable, _ := strconv.ParseUint(strings.Join(header.Get(durableHeader), ""), 10, 64)
	return m, &Answer{
		StatusResponse: status, Draining: len(header.Get(drainingHeader)) > 0, Overfull: len(header.Get(overfullHeader)) > 0,
		Durable: durable, Link: conn.meter.Link(),
	}
}

// Leader returns the leader named by the member in the newest term, or zero.
func (ps Probes) Leader() quorum.ID {
	var leader, term uint64
	for _, status := range ps {
		if status.Leader != 0 && status.RaftTerm >= term {
			leader, term = status.Leader, status.RaftTerm
		}
	}
	return quorum.ID(leader)
}
