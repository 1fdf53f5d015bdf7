// Package roles chooses the server whose controller manager, or whose scheduler, is active.
//
// The servers compete for upstream's Lease in kube-system on behalf of their children. The winner then writes its
// child's identity into a record in etcd, and tells the child to begin. Every request of a child names that
// identity, and etcd makes its writes only while the record does too. So no such child changes anything after its
// successor has begun, and the Lease can be taken from it at any time. Any other holder keeps it until it expires.
package roles

import (
	"context"
	"crypto/rand"
	"maps"
	"net"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	clientv3 "go.etcd.io/etcd/client/v3"
	typedcoordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/record"

	"quorate.dev/quorate/pkg/availability/liveness"
	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/mirror"
	"quorate.dev/quorate/pkg/cluster/model"
)

// Flag tells a child that its server holds the election.
const Flag = "elected-by-server"

// claims holds each role's record, by its program's name.
var claims = cluster.Table[claim](cluster.Prefix + "roles/")

// Values configures a Role.
type Values struct {
	// Name is that of the program and of its Lease.
	Name string
	Node string

	Etcd      clientv3.KV
	Records   *watched.Value[mirror.Copy]
	Known     func() model.Roster
	HasQuorum func() bool
	Verdict   *watched.Value[liveness.Verdict]

	// Leases are those of kube-system.
	Leases typedcoordination.LeaseInterface
	Events record.EventRecorder
	// API is the address of an API server that is up, or "". IsOwnAPI reports whether the child calls that one.
	API      *watched.Value[string]
	IsOwnAPI func(address string) bool
}

// A Role is one server's part in the election for one program.
type Role struct {
	Values
	record cluster.Record[claim]
	// seen lasts from one child to the next, which never overlap.
	seen seenLease
}

// New returns a Role that has seen nothing yet.
func New(v Values) *Role { return &Role{Values: v, record: claims.At(v.Name)} }

// Elect returns the program as one that waits until this server has the role.
func (r *Role) Elect(program process.Program) process.Program {
	program.Flags = maps.Clone(program.Flags)
	program.Flags[Flag], program.Attend = "true", r.attend
	return program
}

// attend gives one child one term at most. It returns when that child is to be replaced.
func (r *Role) attend(ctx context.Context, conn net.Conn, kill func()) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := &candidate{Role: r, id: identity(r.Node + fencedMark + strings.ToLower(rand.Text())), conn: conn, wake: watched.NewTrigger()}
	go c.listen()
	go c.relayNews(ctx)

	why := none
	if began, ok := c.await(ctx); ok {
		why = c.hold(ctx, began)
	}
	if why != none {
		logrus.Warnf("%s is no longer active on this server, because %s", r.Name, why)
	}
	// A frozen child is left for the server's checks to report, until it wakes or another has taken over.
	if why == silent && c.release() {
		c.awaitWakingOrSuccessor(ctx)
		return
	}
	kill()
	c.release()
}

// A candidate is one child, as its server sees it.
type candidate struct {
	*Role
	id   identity
	conn net.Conn
	// heard is when the child last spoke. It first does so when it is ready to begin.
	heard watched.Value[time.Time]
	wake  watched.Trigger
	// tried is set once the Lease or the record may name the child.
	tried bool
	lease lease
}

// listen tells the child its identity, and then takes its signs of life until the connection is closed.
func (c *candidate) listen() {
	_, err := c.conn.Write([]byte(c.id + "\n"))
	for signs := make([]byte, 64); err == nil; {
		if _, err = c.conn.Read(signs); err == nil {
			first := c.heard.Get().IsZero()
			if c.heard.Set(time.Now()); first {
				logrus.Infof("%s stands by on this server", c.Name)
				c.wake.Fire()
			}
		}
	}
}

// relayNews wakes the candidate when something has changed that it acts on.
func (c *candidate) relayNews(ctx context.Context) {
	type news struct {
		down, api string
		record    claim
	}
	for last := (news{}); ctx.Err() == nil; {
		verdict, newVerdict := c.Verdict.Watch()
		api, newAPI := c.API.Watch()
		records, newRecords := c.Records.Watch()
		record, _ := c.record.Cached(records)
		if now := (news{strings.Join(verdict.Down, " "), api, record}); now != last {
			last = now
			c.wake.Fire()
		}
		select {
		case <-newVerdict:
		case <-newAPI:
		case <-newRecords:
		case <-ctx.Done():
		}
	}
}

// cached returns the record as it was last seen, or the zero value.
func (c *candidate) cached() claim {
	record, _ := c.record.Cached(c.Records.Get())
	return record
}
