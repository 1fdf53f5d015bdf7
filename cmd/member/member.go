// Package member is the command `quorate member`.
package member

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/etcd/quorum"
	"quorate.dev/quorate/pkg/rollout/restart"
	"quorate.dev/quorate/pkg/rollout/stopcheck"
)

// Command returns `quorate member`.
func Command() *cli.Command {
	timeout := &cli.DurationFlag{Name: "timeout", Value: 2 * time.Minute, Usage: "how long to wait"}
	return &cli.Command{
		Name:  "member",
		Usage: "List, remove and retire etcd's members",
		Subcommands: []*cli.Command{
			{
				Name: "list", Aliases: []string{"ls"}, Usage: "List the members",
				Flags: []cli.Flag{cmdutil.DataDirFlag(), cmdutil.OutputFlag()}, Before: cmdutil.NoArgs, Action: list,
			},
			{
				Name: "remove", Usage: "Remove members, one at a time and only while that is safe", ArgsUsage: "NODE|NAME|ID...",
				Flags: []cli.Flag{
					cmdutil.DataDirFlag(), timeout,
					&cli.BoolFlag{Name: "dry-run", Usage: "print the steps or the refusal, and change nothing"},
					&cli.BoolFlag{Name: "retire", Usage: "keep their servers out across restarts, until they are allowed again"},
				},
				Action: remove,
			},
			{
				Name: "allow", Usage: "Let retired servers join again", ArgsUsage: "NODE...",
				Flags: []cli.Flag{cmdutil.DataDirFlag(), timeout}, Action: allow,
			},
			{
				Name: "ok-to-stop", Usage: "Say whether etcd keeps its quorum, and the Kubernetes API stays up, with a server stopped", ArgsUsage: "NODE",
				Description: "Exits with 0 if you can stop it, 1 if not, and 2 if it could not ask.",
				Flags:       []cli.Flag{cmdutil.DataDirFlag()}, Action: okToStop,
			},
		},
	}
}

func list(c *cli.Context) error {
	client, err := cmdutil.Connect(c)
	if err != nil {
		return err
	}
	members := client.Report(c.Context).Members
	return cmdutil.Print(c, members, func(w io.Writer) { _, _ = io.WriteString(w, cmdutil.MemberTable(members)) })
}

func okToStop(c *cli.Context) error {
	const exitUnknown = 2
	if c.NArg() != 1 {
		return cli.Exit("name one Node: `quorate member ok-to-stop NODE`", exitUnknown)
	}
	client, err := cmdutil.Connect(c)
	if err != nil {
		return cli.Exit(err, exitUnknown)
	}
	report := client.Report(c.Context)
	t, err := resolve(report, c.Args().First())
	if err != nil {
		return cli.Exit(err, exitUnknown)
	}
	// The members come first: without quorum, the API servers are slow to answer.
	cluster := restart.Cluster{Members: report.Probed}
	refusal := restart.MayStop(cluster, t.node, restart.ByOperator)
	if refusal == nil {
		if cluster.APIServers, err = stopcheck.Ask(c.Context, client.Dir, client.Known); err != nil {
			return cli.Exit(err, exitUnknown)
		}
		refusal = restart.MayStop(cluster, t.node, restart.ByOperator)
	}
	if refusal != nil {
		return fmt.Errorf("do not stop %s: %w", t.node, refusal)
	}
	cmdutil.Say(c, "%s can be stopped: etcd keeps its quorum without it", t.node)
	if cluster.APIServers.Only(t.node) {
		cmdutil.Say(c, "No other server runs the Kubernetes API, so that is down until %s is back.", t.node)
	}
	return nil
}

func allow(c *cli.Context) error {
	if !c.Args().Present() {
		return errors.New("name the Nodes to allow; `quorate status` lists the retired ones")
	}
	client, err := cmdutil.Connect(c)
	if err != nil {
		return err
	}
	report := client.Report(c.Context)
	var requests []quorum.Request
	for _, name := range c.Args().Slice() {
		if !slices.Contains(report.Retired, name) {
			if _, err := resolve(report, name); err != nil {
				return err
			}
			cmdutil.Say(c, "%s is not retired", name)
		}
		requests = append(requests, quorum.Request{Want: quorum.WantAllow, Node: name})
	}
	if _, err := pursue(c, client, requests); err != nil {
		return err
	}
	cmdutil.Say(c, "A server that was started while retired joins by itself; any other needs a restart.")
	return nil
}
