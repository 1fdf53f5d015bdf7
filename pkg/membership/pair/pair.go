// Package pair lets either of two voters go on without the other.
//
// It keeps a server's member paired at the witness, and has it go on alone once the other server is lost or has
// stopped. Packages pairing and standin make every decision. This package gives them etcd, the network and the disk.
package pair

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/witness"
	"quorate.dev/quorate/pkg/cluster/witness/pairing"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/etcd/standin"
)

const (
	// checkInterval is how soon a witness that has restarted is paired at again. S3 does not restart, and bills each request.
	checkInterval, s3Interval = time.Second, 5 * time.Second
	// retryInterval is for a voter that is pairing, or has to go on alone.
	retryInterval = 100 * time.Millisecond
)

// Values configures a Keeper.
type Values struct {
	Node      string
	Cluster   *cluster.Cluster
	Folder    etcd.Folder
	Witnesses *witness.Client
	// Watch keeps lost true to the other voter until ctx ends.
	Watch    func(ctx context.Context, local *etcd.Member, other quorum.ID, lost *watched.Value[bool])
	Stopping func() bool
	// Disputed reports whether the member's contents differ from the other's.
	Disputed func(*etcd.Member) bool
	// Won is told of the Node that this server goes on without.
	Won   func(node string)
	Event func(node, reason, message string)
}

// A Keeper is one server's part.
type Keeper struct {
	Values
	// voter is that of the member that runs, or nil.
	voter watched.Value[*pairing.Voter]
	// wanted is the witness as the records last showed it. They are out of reach without a quorum.
	wanted watched.Value[pairing.Address]
	lost   watched.Value[bool]
	last   watched.Value[outcome]
	wake   watched.Trigger
}

// New returns a Keeper that has yet to Run.
func New(v Values) *Keeper { return &Keeper{Values: v, wake: watched.NewTrigger()} }

// Run follows each of the server's members in turn, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { k.followRecords(ctx) })
	run.While(ctx, k.Cluster.Local.Watch, k.follow)
}

func (k *Keeper) followRecords(ctx context.Context) {
	run.Loop{Name: "drop the record of a member that was outvoted", Every: time.Minute, Wake: k.Cluster.Records.Changed}.Run(ctx, func(ctx context.Context) error {
		records := k.Cluster.Records.Get()
		if records == nil {
			return nil
		}
		k.wanted.Set(witness.Wanted(records))
		k.wake.Fire() // also for the ledger's sake: each removal, even a learner's, ends a pairing
		return k.forgetOutvoted(ctx)
	})
}

// forgetOutvoted is for the leader. It drops the records of servers that have another member, or have left the cluster.
func (k *Keeper) forgetOutvoted(ctx context.Context) error {
	local, records := k.Cluster.Local.Get(), k.Cluster.Records.Get()
	rows, err := cluster.Outvoted.Cached(records)
	if err != nil || !local.Leads() {
		return err
	}
	for node, row := range rows {
		_, registered := cluster.Servers.At(node).Cached(records)
		if m, listed := local.Listed().OfNode(node); !registered || (listed && m.ID != row.Value) {
			err = errors.Join(err, cluster.Outvoted.At(node).DeleteAt(ctx, k.Cluster.Etcd, row.Revision))
		}
	}
	return err
}

// otherVoter returns the zero value unless m is one of two.
func otherVoter(m *etcd.Member) (other quorum.Member) {
	if listed := m.Listed(); standin.PairOf(listed, 0).Has(m.ID()) {
		other = listed.Voters().Without(m.ID())[0]
	}
	return other
}

func (k *Keeper) follow(ctx context.Context, m *etcd.Member) {
	saved, err := witness.Load(k.Folder)
	if err != nil {
		logrus.Warnf("Member %s begins without its last pairing: %v", m.Name, err)
	}
	v := pairing.NewVoter(m.ID(), world{k, m, m.Survivor()}, saved)
	k.voter.Set(v)
	defer k.voter.Set(nil)
	defer k.last.Set(outcome{})

	var parts sync.WaitGroup
	defer parts.Wait()
	witnessed := func() bool { return k.wanted.Get() != pairing.Address{} || v.Saved() != pairing.Saved{} }
	parts.Go(func() {
		run.While(ctx, func() (other quorum.ID, _ <-chan struct{}) {
			if witnessed() {
				other = otherVoter(m).ID
			}
			return other, nil
		}, func(ctx context.Context, other quorum.ID) {
			defer k.wake.Fire()
			k.wake.Fire()
			k.Watch(ctx, m, other, &k.lost)
		})
	})
	parts.Go(func() {
		for changed := k.lost.Changed(); watched.Pause(ctx, time.Hour, changed); k.wake.Fire() {
			changed = k.lost.Changed()
		}
	})
	var trouble logging.Once
	for pause := time.Duration(0); watched.Pause(ctx, pause, k.wake); {
		now := outcome{Other: otherVoter(m)}
		switch {
		case !witnessed() || k.Stopping() || watched.Closed(m.Stopped()):
		case now.Other.ID != 0 && (v.Won() || k.lost.Get() || !m.IsReady()):
			now.Lost, now.Err = true, k.goAlone(ctx, m, v, now.Other)
		case m.IsReady() && k.Cluster.Records.Get() != nil:
			if now.Pairing, now.Err = k.keep(ctx, v); now.Pairing != "" && k.Disputed(m) {
				now.Pairing, now.Err = "", errDisputed
			}
		}
		now = now.after(k.last.Get(), time.Now())
		k.last.Set(now)
		if problems := k.own(); len(problems) > 0 && ctx.Err() == nil {
			trouble.Warnf("On this server, %s", problems[0].Message)
		} else {
			trouble.Reset()
		}
		pause = now.pause(k.wanted.Get(), time.Now())
	}
}

// keep gives way as soon as the other voter is lost.
func (k *Keeper) keep(ctx context.Context, v *pairing.Voter) (string, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		_, _ = k.lost.Await(ctx, func(lost bool) bool { return lost })
	}()
	id, err := v.Keep(ctx, k.wanted.Get())
	if last := k.last.Get(); err == nil && id != "" && id != last.Pairing && !errors.Is(last.Err, errDisputed) {
		logrus.Infof("This server could now go on without the other voter, through %s", k.wanted.Get())
	}
	return id, err
}

func (k *Keeper) goAlone(ctx context.Context, m *etcd.Member, v *pairing.Voter, other quorum.Member) error {
	switch {
	case v.Won() || v.Saved() == pairing.Saved{}:
	case k.Disputed(m):
		return errDisputed
	case m.Disk().Stalled(time.Now()): // that is why the other has no leader
		return errStalled
	}
	through := v.Saved().Pairing.Witness
	if err := v.GoAlone(ctx); err != nil {
		return err
	}
	k.Cluster.Refresh()
	message := "Member " + m.Name + " has lost member " + other.String() + ", has won " + through.String() + ", and goes on alone"
	logrus.Warn(message)
	k.Event(other.Node(), "MemberOutvoted", message)
	return nil
}
