package failover

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/etcd/quorum"
)

// replace campaigns in this server's turn, if a majority agrees. ctx ends when the leader answers again, or has a successor.
func (w *Watcher) replace(ctx context.Context, f following, own loss) {
	// Once raft's own timeout has passed, it needs no help.
	ctx, cancel := context.WithTimeout(ctx, f.local.ElectionTimeout())
	defer cancel()
	for ctx.Err() == nil {
		voters := f.local.Listed().Voters()
		place, ok := turn(own.Report, w.askOthers(ctx, f, own, voters), voters)
		if !ok {
			watched.Pause(ctx, tick, nil)
			continue
		}
		f.local.AwaitElection()
		if watched.Pause(ctx, time.Duration(place)*(turnGap+3*own.late), nil) && f.local.Campaign(ctx, f.Leader, f.Term, place) {
			logrus.Warnf("A majority of the voters has lost etcd's leader %s, so member %s campaigns at once", f.Leader, f.local.Name)
		}
		return
	}
}

func (w *Watcher) askOthers(ctx context.Context, f following, own loss, voters quorum.Members) (reports []Report) {
	ctx, cancel := context.WithTimeout(ctx, askWait+tick+2*own.late)
	defer cancel()
	var urls []string
	for _, voter := range voters.Without(f.Leader).Without(own.Voter) {
		if server, ok := w.seen.Get().ServerOf(voter.ID); ok {
			urls = append(urls, server.URL)
		}
	}
	for _, r := range ask.CallAll(ctx, w.api, urls, f.leadership) {
		reports = append(reports, r)
	}
	return reports
}
