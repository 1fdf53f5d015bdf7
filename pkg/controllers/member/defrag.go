package member

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate.dev/quorate/internal/run"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/logging"
	"quorate.dev/quorate/pkg/membership"
	"quorate.dev/quorate/pkg/serverapi"
	"quorate.dev/quorate/pkg/watched"
)

const (
	upkeepInterval = 2 * time.Second
	// upkeepBackOff follows a failure, such as a disk too full for the copy.
	upkeepBackOff = time.Minute
)

// Upkeep defragments members and clears NOSPACE alarms whenever this server
// leads, until ctx ends. It takes turns with membership changes, and writes no key.
func (c *Controller) Upkeep(ctx context.Context) { run.WhileLeading(ctx, &c.cluster.Local, c.upkeep) }

func (c *Controller) upkeep(ctx context.Context, local *etcd.Member) {
	var trouble logging.Once
	for pause := upkeepInterval; watched.Pause(ctx, pause, nil); {
		pause = upkeepInterval
		seen := c.cluster.Seen.Get()
		storage, noSpace := storageOf(seen.Members, seen.Probes)
		if _, due := membership.NextDefrag(storage, 0, noSpace); !due && !noSpace {
			continue
		}
		if err := c.tidy(ctx, local, noSpace); err != nil && ctx.Err() == nil {
			trouble.Warnf("Cannot free space in etcd: %v", err)
			if !noSpace {
				pause = upkeepBackOff
			}
		}
	}
}

func storageOf(members membership.Members, probes etcd.Probes) (all []membership.Storage, noSpace bool) {
	for _, m := range members {
		s := membership.Storage{Member: m}
		if a := probes[m.ID]; a != nil {
			s.Size, s.InUse, s.Quota, s.Busy = a.DbSize, a.DbSizeInUse, a.DbSizeQuota, a.Draining
			if s.Quota < 0 { // switched off
				s.Quota = 1 << 40
			}
			noSpace = noSpace || a.NoSpace()
		}
		all = append(all, s)
	}
	return all, noSpace
}

// tidy does one thing towards smaller databases.
func (c *Controller) tidy(ctx context.Context, local *etcd.Member, noSpace bool) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	release, err := c.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	var compacted bool
	if noSpace {
		if compacted, err = c.compact(ctx); err != nil {
			return err
		}
	}
	members, probes := c.cluster.Pool.Probe(ctx, local.Listed(), local.Settled())
	storage, noSpace := storageOf(members, probes)
	next, due := membership.NextDefrag(storage, local.ID(), noSpace)
	// Every count may be out of date after a compaction. One member is defragmented to find out.
	if i := slices.IndexFunc(storage, func(s membership.Storage) bool {
		return s.Dependable() && s.Cramped() && (s.ID != local.ID() || len(storage) == 1)
	}); !due && compacted && i >= 0 {
		next, due = storage[i].Member, true
	}
	_, canHandOver := membership.Successor(members, local.ID(), func(membership.Member) bool { return false })
	switch {
	case !local.Leads():
		return nil
	case due && next.ID == local.ID() && canHandOver:
		// The next leader finds the same member due. ctx ends with the leadership, before the hand-over is announced.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTimeout)
		defer cancel()
		return c.stepDown(ctx, local)
	case due:
		return c.defragment(ctx, next)
	case noSpace:
		return c.disarm(ctx, storage)
	}
	return nil
}

// compact drops all history. The API server's own compaction needs a write first, which the alarm forbids.
// It reports whether there was any.
func (c *Controller) compact(ctx context.Context) (bool, error) {
	head, err := c.cluster.Etcd.Get(ctx, cluster.Prefix, clientv3.WithCountOnly())
	if err == nil {
		_, err = c.cluster.Etcd.Compact(ctx, head.Header.Revision, clientv3.WithCompactPhysical())
	}
	if err != nil && !errors.Is(err, rpctypes.ErrCompacted) {
		return false, fmt.Errorf("compact: %w", err)
	}
	return err == nil, nil
}

func (c *Controller) defragment(ctx context.Context, m membership.Member) error {
	server, ok := c.cluster.Seen.Get().Server(m.Node())
	if !ok {
		return fmt.Errorf("member %s has no server that could defragment it", m)
	}
	defer c.cluster.Refresh()
	if _, err := serverapi.Defragment.Call(ctx, c.cluster.API, server.URL, m.ID); err != nil {
		return fmt.Errorf("defragment %s: %w", m, err)
	}
	logrus.Infof("Defragmented member %s", m)
	c.kube.NodeEvent(m.Node(), "MemberDefragmented", "Done: defragment "+m.Name)
	return nil
}

func (c *Controller) disarm(ctx context.Context, storage []membership.Storage) error {
	if i := slices.IndexFunc(storage, func(s membership.Storage) bool { return s.Dependable() && s.Cramped() }); i >= 0 {
		return fmt.Errorf("the live data of member %s fills its quota of %d bytes, so the NOSPACE alarm stays; run `quorate status`", storage[i], storage[i].Quota)
	}
	alarms, err := c.cluster.Etcd.AlarmList(ctx)
	if err != nil {
		return err
	}
	for _, alarm := range alarms.Alarms {
		if alarm.Alarm == pb.AlarmType_NOSPACE {
			if _, err := c.cluster.Etcd.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
				return err
			}
		}
	}
	c.cluster.Refresh()
	logrus.Info("Cleared etcd's NOSPACE alarm")
	return nil
}
