// Package copycluster is the command `quorate copy`.
package copycluster

import (
	"errors"
	"net/http"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/cluster/clustercopy"
	"quorate.dev/quorate/pkg/cluster/operator"
	"quorate.dev/quorate/pkg/cluster/serverapi"
)

// Command returns `quorate copy`.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "copy",
		Usage: "Act on a copy of a cluster, which `quorate server --cluster-reset --cluster-reset-copy` makes",
		Subcommands: []*cli.Command{{
			Name:        "start-workloads",
			Usage:       "Let this copy run Pods, and call webhooks and aggregated APIs",
			Description: "They run with the source's Secrets and volumes. First change or delete what must not reach the source's disks, databases and accounts.",
			Flags:       []cli.Flag{cmdutil.DataDirFlag()}, Before: cmdutil.NoArgs, Action: startWorkloads,
		}},
	}
}

func startWorkloads(c *cli.Context) error {
	client, err := cmdutil.Connect(c)
	if err != nil {
		return err
	}
	defer client.API.Close()
	wasHeld, err := operator.Call(c.Context, client, clustercopy.Start, serverapi.None{})
	switch {
	case serverapi.HasStatus(err, http.StatusNotFound):
		return errors.New("the server runs a release that holds no workloads")
	case err != nil:
		return err
	case wasHeld:
		cmdutil.Say(c, "The workloads may run. Each server now restarts its Kubernetes API server and controller manager, which then create the Pods.")
	default:
		cmdutil.Say(c, "The workloads of this copy are not held.")
	}
	return nil
}
