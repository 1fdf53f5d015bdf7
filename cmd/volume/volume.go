// Package volume is the command `quorate volume`.
package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"
	"k8s.io/cli-runtime/pkg/printers"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/addons/localpath"
)

const (
	requestTimeout = 30 * time.Second
	pollInterval   = 250 * time.Millisecond
)

// Command returns `quorate volume`.
func Command() *cli.Command {
	node := &cli.StringFlag{Name: "node", Usage: "only the volumes of this `NODE`"}
	return &cli.Command{
		Name: "volume", Usage: "List and erase the files that are kept of deleted local volumes",
		Description: "A deleted volume's folder stays in its Node's trash for 7 days, or until the disk needs the room.\n" +
			"`quorate history recover` brings it back. Run these commands on a server. They cover all Nodes, agents too.",
		Subcommands: []*cli.Command{
			{
				Name: "list", Aliases: []string{"ls"}, Usage: "List the deleted volumes whose files are kept",
				Flags: []cli.Flag{node, cmdutil.DataDirFlag(), cmdutil.OutputFlag()}, Before: cmdutil.NoArgs, Action: list,
			},
			{
				Name: "purge", Usage: "Erase the files of deleted volumes for good", ArgsUsage: "VOLUME|NAMESPACE/CLAIM...",
				Flags: []cli.Flag{
					node, cmdutil.DataDirFlag(),
					&cli.BoolFlag{Name: "all", Usage: "erase all that are listed", DisableDefaultText: true},
					&cli.DurationFlag{Name: "timeout", Value: 2 * time.Minute, Usage: "how long to wait for the Nodes"},
				},
				Action: purge,
			},
		},
	}
}

// read returns the Records that --node leaves.
func read(c *cli.Context) (records localpath.Records, found []localpath.Record, err error) {
	admin, err := cmdutil.AdminConfig(c)
	if err != nil {
		return records, nil, err
	}
	admin.QPS, admin.Timeout = -1, requestTimeout
	if records.Core, err = corev1client.NewForConfig(admin); err != nil {
		return records, nil, err
	}
	if found, err = records.List(c.Context); err != nil {
		return records, nil, fmt.Errorf("%w; run `quorate status`", err)
	}
	return records, slices.DeleteFunc(found, func(r localpath.Record) bool { return c.IsSet("node") && r.Node != c.String("node") }), nil
}

func list(c *cli.Context) error {
	_, found, err := read(c)
	if err != nil {
		return err
	}
	type item struct {
		localpath.Record
		Expires time.Time `json:"expires"`
	}
	items := []item{}
	for _, r := range found {
		items = append(items, item{r, r.Expires()})
	}
	return cmdutil.Print(c, items, func(w io.Writer) { _, _ = io.WriteString(w, table(found)) })
}

func table(records []localpath.Record) string {
	if len(records) == 0 {
		return "No deleted volume is kept.\n"
	}
	rows := [][]string{{"VOLUME", "CLAIM", "NODE", "SIZE", "DELETED", "KEPT UNTIL"}}
	for _, r := range records {
		until := r.Expires().UTC().Format(time.RFC3339)
		if r.Purge {
			until = "being purged"
		}
		rows = append(rows, []string{
			printers.EscapeTerminal(r.Volume), printers.EscapeTerminal(cmp.Or(r.Claim, "-")), r.Node,
			humanize.IBytes(uint64(r.Size)), r.Deleted.UTC().Format(time.RFC3339), until,
		})
	}
	return cmdutil.Table(rows)
}

// pick returns the Records that names stand for, or fails if one stands for none.
func pick(records []localpath.Record, names []string) ([]localpath.Record, error) {
	matches := func(r localpath.Record, name string) bool { return name != "" && (r.Volume == name || r.Claim == name) }
	for _, name := range names {
		if !slices.ContainsFunc(records, func(r localpath.Record) bool { return matches(r, name) }) {
			return nil, fmt.Errorf("nothing was erased, as no deleted volume %q is kept; `quorate volume list` shows which are", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(records), func(r localpath.Record) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return matches(r, name) })
	}), nil
}

func purge(c *cli.Context) error {
	if c.Args().Present() == c.Bool("all") {
		return errors.New("either name the volumes to erase, or give --all; `quorate volume list` shows them")
	}
	records, doomed, err := read(c)
	if err == nil && !c.Bool("all") {
		doomed, err = pick(doomed, c.Args().Slice())
	}
	if err != nil {
		return err
	}
	if _, _ = io.WriteString(c.App.Writer, table(doomed)); len(doomed) == 0 {
		return nil
	}
	if !cmdutil.Confirmed(c) {
		return errors.New("that was not confirmed; nothing was erased")
	}
	for _, r := range doomed {
		if err := records.Purge(c.Context, r); err != nil {
			return fmt.Errorf("cannot ask Node %s to erase %s: %w; run this again", r.Node, r.Volume, err)
		}
	}
	left := slices.Clone(doomed)
	if !cmdutil.Follow(c, pollInterval, func(ctx context.Context) bool {
		if now, err := records.List(ctx); err == nil {
			left = slices.DeleteFunc(left, func(r localpath.Record) bool { return !slices.ContainsFunc(now, r.Same) })
		}
		return len(left) == 0
	}) {
		return fmt.Errorf("%d of %d are not erased yet; Node %s erases its own once it runs, with the add-on local-storage", len(left), len(doomed), left[0].Node)
	}
	cmdutil.Say(c, "Erased %d.", len(doomed))
	return nil
}
