package cmdutil

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/pkg/base/watched"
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
	out, err = operator.Call(c.Context, client, route, in)
	if serverapi.HasStatus(err, http.StatusNotFound) {
		err = errors.New("the server runs a release that cannot rotate keys; upgrade all servers first")
	}
	return out, err
}

// FollowRotation prints each step of a rotation until it has ended, and returns where it stands then.
func FollowRotation(c *cli.Context, ended func(rotation.Status) bool) (rotation.Status, error) {
	ctx, cancel := context.WithTimeout(c.Context, c.Duration("timeout"))
	defer cancel()
	var phase, shown string
	for {
		status, err := Ask(c, rotation.GetStatus, serverapi.None{}) // fails now and then, as servers restart
		if err == nil && ended(status) {
			return status, nil
		}
		if now := rotation.Describe(status.CAPhase, status.KeyPhase); now != "" && now != phase {
			phase = now
			Say(c, "Now %s.", phase)
		}
		if p := status.Progress; p != nil && p.Message != shown {
			shown = p.Message
			// The leader may still speak of the phase before. A join or an upgrade that goes first is worth a line.
			if step, ofPhase := strings.CutPrefix(shown, phase+": "); ofPhase || (shown != "" && !rotation.IsReason(p.Reason)) {
				Say(c, "  %s", step)
			}
		}
		if !watched.Pause(ctx, 500*time.Millisecond, nil) {
			return status, errors.Join(fmt.Errorf("the rotation has not ended after %s, and goes on without this command; `quorate status` shows how far it is", c.Duration("timeout")), err)
		}
	}
}
