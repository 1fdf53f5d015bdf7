package server

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/base/process"
	"quorate.dev/quorate/pkg/cluster"
	"quorate.dev/quorate/pkg/cluster/state"
)

// electionTimeout outlasts an election.
const electionTimeout = 3 * time.Second

// stop ends the tiers in order. ctx has ended, and its cause says why.
func (p *parts) stop(ctx context.Context, t tiers) error {
	p.stopping.Store(true)
	logrus.Info("Stopping")
	restarts, fenced := errors.Is(context.Cause(ctx), ErrRestart), errors.Is(context.Cause(ctx), errFence)
	if !restarts { // systemd would go on to kill it
		process.NotifyStopping()
	}
	if fenced {
		t[apiTier].Kill()
		t[controllersTier].Kill()
		t[addressTier].Kill()
	}
	t[addressTier].Stop()
	if !fenced {
		p.stepDown() // at once, so that membership changes go on elsewhere
		p.leaveAPIService()
		if !p.canDrain() {
			t[apiTier].Kill()
		}
	}
	t[controllersTier].Stop()
	t[apiTier].Stop()
	t[backupsTier].Stop()
	if !fenced {
		p.stepDown() // leadership may have come back since
	}
	t[storeTier].Stop()
	t[networkTier].Stop()
	if err := process.Failure(ctx); err != nil {
		return err
	}
	if err := p.trial.Releases.StoppedInOrder(); err != nil {
		logrus.Warnf("This stop may count as a crash of its release: %v", err)
	}
	if restarts {
		p.keepOut()
		return ErrRestart
	}
	logrus.Info("Stopped")
	return nil
}

// keepOut sees to it that a restart which no operator asked for does not bring a removed server back.
func (p *parts) keepOut() {
	now := p.member.State.Get()
	if text, store := now.AcrossRestart(); store {
		if err := state.Open(p.dir).StayOut(text); err != nil {
			logrus.Warnf("This server may rejoin etcd after its restart: %v", err)
		}
	}
}

// restart stops the server for a cause that wraps ErrRestart.
func (p *parts) restart(cause error) {
	p.stopping.Store(true)
	p.end(cause)
}

func (p *parts) stepDown() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := p.leader.StepDown(ctx); err != nil {
		logrus.Warnf("Could not hand etcd's leadership over; the others will elect a leader: %v", err)
	}
}

// canDrain reports whether the API server can finish its requests. Without a
// quorum it would wait for etcd until it is killed.
func (p *parts) canDrain() bool {
	if p.cfg.Disable.APIServer {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), electionTimeout)
	defer cancel()
	_, err := p.cluster.Seen.Await(ctx, func(seen cluster.Observed) bool { return seen.Serving })
	if err != nil {
		logrus.Info("No etcd quorum is in reach, so the API server has no requests that it could finish")
	}
	return err == nil
}
