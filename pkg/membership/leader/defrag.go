package leader

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	api "quorate.dev/quorate/pkg/apis/quorate/v1alpha1"
	"quorate.dev/quorate/pkg/base/logging"
	"quorate.dev/quorate/pkg/base/run"
	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/etcd"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

const (
	upkeepInterval = 2 * time.Second
	// upkeepBackOff follows a failure, such as a disk too full for the copy.
	upkeepBackOff = time.Minute
)

// Upkeep compacts the history, defragments members and clears NOSPACE alarms whenever this
// server leads, until ctx ends. Defragmenting takes turns with membership changes, and needs no write.
func (c *Controller) Upkeep(ctx context.Context) { run.WhileLeading(ctx, &c.cluster.Local, c.upkeep) }

func (c *Controller) upkeep(ctx context.Context, local *etcd.Member) {
	var compacting sync.WaitGroup
	defer compacting.Wait()
	compacting.Go(func() { c.followGrowth(ctx, local) })
	var trouble logging.Once
	for pause := upkeepInterval; watched.Pause(ctx, pause, nil); {
		pause = upkeepInterval
		seen := c.cluster.Seen.Get()
		storage, noSpace := c.storageOf(seen.Members, seen.Probes)
		if _, due := quorum.NextDefrag(storage, 0, noSpace); !due && !noSpace {
			continue
		}
		if err := c.tidy(ctx, local, noSpace, func(quorum.ID) bool { return false }); err != nil && ctx.Err() == nil {
			trouble.Warnf("Cannot free space in etcd: %v", err)
			if !noSpace {
				pause = upkeepBackOff
			}
		}
	}
}

// Problems says so if a member refuses Events. Only the leader does.
func (c *Controller) Problems() []api.ServerProblem {
	seen := c.cluster.Seen.Get()
	storage, _ := c.storageOf(seen.Members, seen.Probes)
	i := slices.IndexFunc(storage, quorum.Storage.RefusesEvents)
	if i < 0 || !c.cluster.Local.Get().Leads() {
		return nil
	}
	// No size in it: each change of the message would be a write to EtcdCluster.
	message := fmt.Sprintf("etcd's database is close to its quota of %s, so Events are refused to leave room for other objects", humanize.IBytes(uint64(storage[i].Quota)))
	return []api.ServerProblem{{Node: storage[i].Node(), Reason: api.ProblemEventsRefused, Subject: storage[i].Name, Message: message}}
}

func (c *Controller) storageOf(members quorum.Members, probes etcd.Probes) (all []quorum.Storage, noSpace bool) {
	for _, m := range members {
		s := quorum.Storage{Member: m, Churning: c.churning.Load()}
		if a := probes[m.ID]; a != nil {
			s.Size, s.InUse, s.Quota, s.Busy = a.DbSize, a.DbSizeInUse, etcd.Quota(a.DbSizeQuota), a.Draining
			noSpace = noSpace || a.NoSpace()
		}
		all = append(all, s)
	}
	return all, noSpace
}

// tidy does one thing towards smaller databases.
func (c *Controller) tidy(ctx context.Context, local *etcd.Member, noSpace bool, unscrubbed func(quorum.ID) bool) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	release, err := c.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	var compacted bool
	if noSpace {
		if compacted, err = c.compactAll(ctx); err != nil {
			return err
		}
	}
	members, probes := c.cluster.Pool.Probe(ctx, local.Listed(), local.Settled())
	storage, noSpace := c.storageOf(members, probes)
	for i := range storage {
		storage[i].Unscrubbed = unscrubbed(storage[i].ID)
	}
	if !local.Leads() {
		return nil
	}
	switch action, member := (space{storage: storage, leader: local.ID(), alarm: noSpace, compacted: compacted}).next(); action {
	case handOverFirst:
		// ctx ends with the leadership, before the hand-over is announced.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), changeTimeout)
		defer cancel()
		return c.stepDown(ctx, local)
	case defragmentMember:
		return c.defragment(ctx, member.Member)
	case keepAlarm:
		return fmt.Errorf("the live data of member %s fills its quota of %d bytes, so the NOSPACE alarm stays; run `quorate status`", member, member.Quota)
	case clearAlarm:
		return c.disarm(ctx)
	default:
		return nil
	}
}

func (c *Controller) defragment(ctx context.Context, m quorum.Member) error {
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

func (c *Controller) disarm(ctx context.Context) error {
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
