package server

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"quorate.dev/quorate/pkg/cluster"
)

// electionPatience outlasts an election.
const electionPatience = 3 * time.Second

func (s *server) stepDown() {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if err := s.members.StepDown(ctx); err != nil {
		logrus.Warnf("Could not hand etcd's leadership over; the others will elect a leader: %v", err)
	}
}

// canDrain reports whether the API server can finish its requests. Without a
// quorum it would wait for etcd until it is killed.
func (s *server) canDrain() bool {
	if s.cfg.Disable.APIServer {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), electionPatience)
	defer cancel()
	_, err := s.cluster.Seen.Await(ctx, func(seen cluster.Sighting) bool { return seen.Serving })
	if err != nil {
		logrus.Info("No etcd quorum is in reach, so the API server has no requests that it could finish")
	}
	return err == nil
}
