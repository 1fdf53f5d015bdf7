package liveness

import (
	"context"
	"time"

	"quorate.dev/quorate/pkg/base/watched"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

const (
	// repeatInterval keeps an opinion from expiring, and is how soon an agent learns of a new host.
	repeatInterval = opinionLife / 3
	// offerInterval is how often an agent that is not needed offers again.
	offerInterval = 30 * time.Second
	// tellGap lets a burst of changes go out as one.
	tellGap     = 20 * time.Millisecond
	tellTimeout = 3 * time.Second
)

var (
	// tell gives a server's opinion to another.
	tell = serverapi.Route[Opinion, serverapi.None]{Path: "/v1/liveness/opinion", Access: model.Servers}
	// offer gives an agent's opinion to a server. It returns the hosts to probe, or none if that agent is not needed.
	offer = serverapi.Route[Opinion, Addresses]{Path: "/v1/agent/liveness", Access: model.NodePassword}
)

// share sends an opinion whenever it changes, and again before it expires, until ctx ends. send returns the longest
// wait. It logs no failure: the other server is down or of an earlier release, and either is reported elsewhere.
func share(ctx context.Context, opinion *watched.Value[Opinion], send func(context.Context, Opinion) (time.Duration, error)) {
	for retry := tellGap; ; {
		now, changed := opinion.Watch()
		limited, cancel := context.WithTimeout(ctx, tellTimeout)
		wait, err := send(limited, now)
		if cancel(); err == nil {
			retry = tellGap
		} else {
			retry = min(2*retry, repeatInterval)
			wait = retry
		}
		if !watched.Pause(ctx, tellGap, nil) || !watched.Pause(ctx, wait, changed) {
			return
		}
	}
}
