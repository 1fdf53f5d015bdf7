package cmdutil

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/pkg/cluster/operator"
	"quorate.dev/quorate/pkg/cluster/serverapi"
	"quorate.dev/quorate/pkg/rollout/rotation"
)

// RotationFlags are those of every command that begins a rotation and follows it.
func RotationFlags() []cli.Flag {
	return []cli.Flag{
		DataDirFlag(),
		&cli.BoolFlag{Name: "dry-run", Usage: "check, say what would happen, and change nothing"},
		&cli.DurationFlag{Name: "timeout", Value: time.Hour, Usage: "how long to show the progress; the cluster carries on after that"},
	}
}

// Ask calls a route on any server. It reads this host's credentials afresh, as a rotation changes them.
func Ask[In, Out any](c *cli.Context, route serverapi.Route[In, Out], in In) (out Out, err error) {
	client, err := Connect(c)
	if err != nil {
		return out, err
	}
	defer client.API.Close()
	return operator.Call(c.Context, client, route, in)
}

// FollowRotation prints each step of a rotation until it has ended, and returns where it stands then.
func FollowRotation(c *cli.Context, ended func(rotation.Status) bool) (status rotation.Status, err error) {
	var phase, shown string
	if Follow(c, 500*time.Millisecond, func(context.Context) bool {
		status, err = Ask(c, rotation.GetStatus, serverapi.None{}) // fails now and then, as servers restart
		if err == nil && ended(status) {
			return true
		}
		if now := rotation.Describe(status.CAPhase, status.KeyPhase); now != "" && now != phase {
			phase = now
			Say(c, "Now %s.", phase)
		}
		if p := status.Progress; p != nil && p.Message != shown {
			shown = p.Message
			if step := status.Step(); step != "" {
				Say(c, "  %s", step)
			}
		}
		return false
	}) {
		return status, nil
	}
	return status, errors.Join(fmt.Errorf("the rotation has not ended after %s, and goes on without this command; `quorate status` shows how far it is", c.Duration("timeout")), err)
}
