// Package migrate is the command `quorate migrate`.
package migrate

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/backup/store"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/base/term"
	"quorate.dev/quorate/pkg/cluster/model"
	"quorate.dev/quorate/pkg/recovery"
	"quorate.dev/quorate/pkg/recovery/migrate"
)

const confirmFlag = "destination-never-served"

// Command returns `quorate migrate`.
func Command() *cli.Command {
	return &cli.Command{
		Name:  "migrate",
		Usage: "Move the control plane to hosts that the present ones cannot reach",
		Subcommands: []*cli.Command{
			{
				Name: "export", Usage: "Fence this cluster's servers for good, and write a bundle",
				Flags: append([]cli.Flag{
					cmdutil.DataDirFlag(),
					&cli.StringFlag{Name: "to", Usage: "write the bundle to `FILE`, or to s3://BUCKET/NAME"},
					&cli.StringSliceFlag{Name: "new-server", Usage: "the `URL` at which agents will find a new server, as https://HOST:9345"},
				}, cmdutil.BackupFlags("S3")...),
				Action: export,
			},
			{
				Name: "restore", Usage: "Prepare the first new server from a bundle", ArgsUsage: "--from FILE|s3://BUCKET/NAME [FLAG OF quorate server...]",
				Description:     "It takes the flags, config files and variables of `quorate server`, and needs the source's token.",
				SkipFlagParsing: true, Action: restore,
			},
			{Name: "status", Usage: "Show how far a move is", Flags: []cli.Flag{cmdutil.DataDirFlag(), cmdutil.OutputFlag()}, Before: cmdutil.NoArgs, Action: status},
			{
				Name: "abort", Usage: "Lift the fence, and make the bundle useless to agents and servers",
				Flags:  []cli.Flag{cmdutil.DataDirFlag(), &cli.BoolFlag{Name: confirmFlag, Usage: "confirm it without being asked"}},
				Before: cmdutil.NoArgs, Action: abort,
			},
		},
	}
}

func connect(c *cli.Context) (migrate.Source, error) {
	client, err := cmdutil.Connect(c)
	return migrate.Source{Client: client, Say: func(format string, args ...any) { cmdutil.Say(c, format, args...) }}, err
}

func export(c *cli.Context) error {
	if c.String("to") == "" || !c.IsSet("new-server") {
		return errors.New("give --to, where the bundle goes, and --new-server for each new server")
	}
	var newServers []string
	// `--new-server URL URL` leaves all but the first as arguments.
	for _, text := range append(c.StringSlice("new-server"), c.Args().Slice()...) {
		url, _, err := config.ParseServerURL(text)
		if err != nil {
			return fmt.Errorf("--new-server: %w", err)
		}
		newServers = append(newServers, url)
	}
	source, err := connect(c)
	if err != nil {
		return err
	}
	backups, err := cmdutil.OpenBackups(c)
	if err != nil {
		return err
	}
	var to migrate.Destination
	if to.Store, to.Name, err = store.Split(c.String("to"), 1, backups.Settings.S3); err != nil {
		return err
	}
	id, err := recovery.Export(c.Context, source, to, slices.Compact(slices.Sorted(slices.Values(newServers))))
	if err == nil {
		cmdutil.Say(c, "Export %s is in %s. Run `quorate migrate restore --from` it on the first new server.", id, to.Store.URL(to.Name))
	}
	return err
}

func restore(c *cli.Context) error {
	args, from := c.Args().Slice(), ""
	if i := slices.IndexFunc(args, func(arg string) bool { return arg == "--from" || strings.HasPrefix(arg, "--from=") }); i >= 0 {
		_, from, _ = strings.Cut(args[i], "=")
		if args = slices.Delete(args, i, i+1); from == "" && i < len(args) {
			from = args[i]
			args = slices.Delete(args, i, i+1)
		}
	}
	cfg, err := config.LoadServer(args, config.ThisHost())
	switch {
	case errors.Is(err, config.ErrHelp):
		cli.HelpPrinter(c.App.Writer, cli.CommandHelpTemplate, c.Command)
		return nil
	case err != nil:
		return err
	case from == "":
		return errors.New("give --from, the bundle that `quorate migrate export` wrote")
	}
	return recovery.Import(c.Context, cfg, from, c.App.Writer)
}

type overview struct {
	model.Migration
	// Origin is the export from which this cluster was restored.
	Origin  string            `json:"origin,omitempty"`
	Servers map[string]string `json:"servers"`
}

func status(c *cli.Context) error {
	source, err := connect(c)
	if err != nil {
		return err
	}
	reports := source.Tell(c.Context, model.Migration{})
	o := overview{reports.Merged(source.Known.ClusterID), source.Known.Origin, map[string]string{}}
	rows := [][]string{{"SERVER", "STATE"}}
	for _, s := range source.Known.Servers {
		state := "serving"
		if r, answered := reports[s.URL]; !answered {
			state = "not answering"
		} else if r.Stopped {
			state = "fenced"
		} else if r.Export.Fenced {
			state = "stopping"
		}
		o.Servers[s.Node], rows = state, append(rows, []string{s.Node, state})
	}
	return cmdutil.Print(c, o, func(w io.Writer) {
		switch e := o.Export; {
		case len(reports) == 0:
			cmdutil.Say(c, "No server answers.")
		case e.Fenced:
			cmdutil.Say(c, "Fenced: export %s moves this cluster to %s. If its bundle is not written yet, run the export again.", e.ID, strings.Join(e.NewServers, ", "))
		case e.ID != "":
			cmdutil.Say(c, "Announced, and not fenced: export %s. Run the export again, or abort it.", e.ID)
		default:
			cmdutil.Say(c, "No move is under way.")
		}
		if o.Origin != "" {
			cmdutil.Say(c, "This cluster came here by export %s.", o.Origin)
		}
		if len(o.Revoked) > 0 {
			cmdutil.Say(c, "Aborted: %s", strings.Join(o.Revoked, ", "))
		}
		_, _ = io.WriteString(w, "\n"+cmdutil.Table(rows))
	})
}

func abort(c *cli.Context) error {
	source, err := connect(c)
	if err != nil {
		return err
	}
	if !c.Bool(confirmFlag) {
		const question = "If the destination has served, its writes are lost and two clusters run. Has it never served?"
		if !term.IsTerminal(os.Stdin) || term.Ask(c.Context, os.Stdin, c.App.Writer, question) != "yes" {
			return errors.New("nothing was aborted; make sure that the destination has never served, and give --" + confirmFlag)
		}
	}
	export, reports, err := source.Abort(c.Context)
	if err == nil && export.ID == "" {
		cmdutil.Say(c, "No move is under way.")
	} else if err == nil {
		cmdutil.Say(c, "Revoked export %s on %d of %d servers, which serve again. The others, and the agents, learn of it from them. Delete its bundle.",
			export.ID, len(reports), len(source.Known.Servers))
	}
	return err
}
