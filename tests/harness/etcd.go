package harness

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// Member is an entry in etcd's member list.
type Member struct {
	ID      uint64
	Name    string
	Learner bool
}

var memberName = regexp.MustCompile(`^(.+)-[0-9a-f]{8}$`)

// Node returns the name of the member's Node, or "" if its name has not the agreed form.
func (m Member) Node() string {
	if match := memberName.FindStringSubmatch(m.Name); match != nil {
		return match[1]
	}
	return ""
}

// Members is a member list, sorted by name.
type Members []Member

// Of returns a server's member.
func (ms Members) Of(s *Server) (Member, error) {
	if i := slices.IndexFunc(ms, func(m Member) bool { return m.Node() == s.Name }); i >= 0 {
		return ms[i], nil
	}
	return Member{}, fmt.Errorf("no member of %s among %+v", s.Name, ms)
}

// EtcdTLS returns the TLS configuration of a client of the server's member.
func (s *Server) EtcdTLS() (*tls.Config, error) {
	return s.mutualTLS(FileEtcdCA, FileEtcdCert, FileEtcdKey)
}

func (s *Server) mutualTLS(caFile, certFile, keyFile string) (*tls.Config, error) {
	config, err := s.Trust(caFile)
	if err != nil {
		return nil, err
	}
	cert, err := tls.LoadX509KeyPair(s.Path(certFile), s.Path(keyFile))
	config.Certificates = []tls.Certificate{cert}
	return config, err
}

func (s *Server) dialEtcd() (*clientv3.Client, error) {
	config, err := s.EtcdTLS()
	if err != nil {
		return nil, err
	}
	return clientv3.New(clientv3.Config{Endpoints: []string{s.URL(EtcdPort)}, TLS: config, Logger: zap.NewNop()})
}

// AskEtcd makes a call to the server's etcd port with the data dir's
// certificates. Each call connects anew, so none inherits an earlier one's back-off.
func AskEtcd[T any](ctx context.Context, s *Server, call func(context.Context, *clientv3.Client) (T, error)) (reply T, err error) {
	client, err := s.dialEtcd()
	if err != nil {
		return reply, err
	}
	defer func() { _ = client.Close() }()
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if reply, err = call(ctx, client); err != nil {
		return reply, fmt.Errorf("etcd through %s: %w", s.Name, err)
	}
	return reply, nil
}

// EtcdStatus returns the status of the member that answers on the server's etcd port.
func (s *Server) EtcdStatus(ctx context.Context) (*clientv3.StatusResponse, error) {
	return AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (*clientv3.StatusResponse, error) {
		return c.Status(ctx, s.URL(EtcdPort))
	})
}

// Members returns the member list as a quorum has it, through this server.
func (s *Server) Members(ctx context.Context) (Members, error) {
	return AskEtcd(ctx, s, func(ctx context.Context, c *clientv3.Client) (ms Members, _ error) {
		list, err := c.MemberList(ctx)
		if err != nil {
			return nil, err
		}
		for _, m := range list.Members {
			ms = append(ms, Member{ID: m.ID, Name: m.Name, Learner: m.IsLearner})
		}
		slices.SortFunc(ms, func(a, b Member) int { return cmp.Compare(a.Name, b.Name) })
		return ms, nil
	})
}

// Member returns the member of a running server.
func (s *Server) Member(t testing.TB) (member Member) {
	t.Helper()
	Eventually(t, "server "+s.Name+" has a member", func(ctx context.Context) error {
		ms, err := s.Members(ctx)
		if err == nil {
			member, err = ms.Of(s)
		}
		return err
	})
	return member
}

// WaitVoters waits until these servers vote and there is no other member. It asks the first.
func WaitVoters(t testing.TB, servers ...*Server) (ms Members) {
	t.Helper()
	var names []string
	for _, s := range servers {
		names = append(names, s.Name)
	}
	Eventually(t, fmt.Sprintf("the members are the voters %v", names), func(ctx context.Context) (err error) {
		if ms, err = servers[0].Members(ctx); err != nil {
			return err
		}
		ok := len(ms) == len(servers)
		for _, s := range servers {
			m, err := ms.Of(s)
			ok = ok && err == nil && !m.Learner
		}
		return Expect(ok, "%+v", ms)
	})
	return ms
}

// Lists returns a Check that the member list, through this server, is exactly want.
func (s *Server) Lists(want Members) Check {
	return func(ctx context.Context) error {
		got, err := s.Members(ctx)
		if err != nil {
			return err
		}
		return Expect(slices.Equal(got, want), "the members %+v, not %+v", got, want)
	}
}

// Leader returns the server that leads etcd, as this server sees it.
func (s *Server) Leader(ctx context.Context) (*Server, error) {
	ms, err := s.Members(ctx)
	if err != nil {
		return nil, err
	}
	status, err := s.EtcdStatus(ctx)
	if err != nil {
		return nil, err
	}
	for _, other := range s.cluster.Servers {
		if m, err := ms.Of(other); err == nil && m.ID == status.Leader {
			return other, nil
		}
	}
	return nil, fmt.Errorf("the leader %d is none of %+v", status.Leader, ms)
}

// MakeLeader moves etcd's leadership to this server.
func (s *Server) MakeLeader(t testing.TB) {
	t.Helper()
	member := s.Member(t)
	require.False(t, member.Learner, "a learner cannot lead")
	Eventually(t, "server "+s.Name+" leads etcd", func(ctx context.Context) error {
		leader, err := s.Leader(ctx)
		if err != nil || leader == s {
			return err
		}
		_, err = AskEtcd(ctx, leader, func(ctx context.Context, c *clientv3.Client) (*clientv3.MoveLeaderResponse, error) {
			return c.MoveLeader(ctx, member.ID)
		})
		return cmp.Or(err, fmt.Errorf("server %s leads", leader.Name))
	})
}

// Etcd returns a client of the server's etcd port, which lasts until the test ends.
func (s *Server) Etcd(t testing.TB) *clientv3.Client {
	t.Helper()
	client, err := s.dialEtcd()
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// PutKey writes a key through the server's etcd port, and returns the revision.
func (s *Server) PutKey(t testing.TB, key, value string) int64 {
	t.Helper()
	reply, err := AskEtcd(t.Context(), s, func(ctx context.Context, c *clientv3.Client) (*clientv3.PutResponse, error) {
		return c.Put(ctx, key, value)
	})
	require.NoError(t, err)
	return reply.Header.Revision
}

// GetKey reads a key through the server's etcd port. One that is absent reads as "".
func (s *Server) GetKey(t testing.TB, key string) string {
	t.Helper()
	reply, err := AskEtcd(t.Context(), s, func(ctx context.Context, c *clientv3.Client) (*clientv3.GetResponse, error) {
		return c.Get(ctx, key)
	})
	require.NoError(t, err)
	if len(reply.Kvs) == 0 {
		return ""
	}
	return string(reply.Kvs[0].Value)
}

// ThroughProxy reads as the server's API server does, and returns the ID of the member that has answered.
func (s *Server) ThroughProxy(ctx context.Context) (uint64, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{"unix://" + s.Path("server/run/etcd.sock")}, Logger: zap.NewNop()})
	if err != nil {
		return 0, err
	}
	defer func() { _ = client.Close() }()
	reply, err := client.Get(ctx, "key")
	if err != nil {
		return 0, err
	}
	return reply.Header.MemberId, nil
}
