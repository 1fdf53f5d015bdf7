package history

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"
	"k8s.io/cli-runtime/pkg/printers"

	"quorate.dev/quorate/cmd/internal/cmdutil"
	"quorate.dev/quorate/pkg/base/config"
	"quorate.dev/quorate/pkg/recovery/history"
	"quorate.dev/quorate/pkg/recovery/history/undo"
)

func recoverCommand() *cli.Command {
	return &cli.Command{
		Name: "recover", Usage: "Put an object, and all that went with it, back into the live cluster", ArgsUsage: "KIND/NAME", Description: whenHelp,
		Flags: flags(namespaceFlag("default"),
			&cli.StringFlag{Name: "at", Usage: "`WHEN` (default: just before its deletion began)"},
			boolFlag("dry-run", "print the plan, and change nothing"),
			boolFlag("overwrite", "also replace the objects that exist and differ"),
			boolFlag("allow-empty-volumes", "let claims whose data is gone start empty"),
			&cli.DurationFlag{Name: "timeout", Value: 2 * time.Minute, Usage: "how long to wait for a deletion to end, for a volume's files, or for a webhook"},
		),
		Action: run(true, recoverObject),
	}
}

func connect(c call) (undo.Cluster, error) {
	admin, err := cmdutil.AdminConfig(c.Context)
	if err != nil {
		return undo.Cluster{}, err
	}
	cluster, err := undo.Connect(admin, c.Duration("timeout"))
	if err != nil {
		return cluster, err
	}
	return cluster, cluster.Check()
}

// staleAfter is far more than a store lags while its backups work.
const staleAfter = time.Minute

// checkDeletion fails unless the moment before an object's latest deletion is known. The operator has to accept the loss of any later edit.
func checkDeletion(fate history.Fate, now time.Time) error {
	i := slices.IndexFunc(fate.Gaps, func(g history.Gap) bool { return g.From == fate.Before })
	switch {
	case fate.Before.Revision == 0:
		return fmt.Errorf("no deletion of %s is on record; `quorate history log %s` shows what is, in every namespace; "+
			"to undo an edit, give --at and --overwrite", fate.Arguments(), fate.Ref)
	case i >= 0:
		return fmt.Errorf("%s went in a gap. %s; give --at %d to recover it as it was before that, or try another store with --from",
			fate.Arguments(), fate.Gaps[i], fate.Before.Revision)
	case fate.Tail != history.Gap{} && now.Sub(fate.Tail.From.Time) > staleAfter:
		return fmt.Errorf("%s may have been made and deleted again. %s; give --at %d to recover it from the last deletion on record, or try another store with --from",
			fate.Arguments(), fate.Tail, fate.Before.Revision)
	}
	return nil
}

// choose finds the moment, and what is to come back from it.
func choose(c call) (undo.Selection, error) {
	ctx := c.Context.Context
	fate, err := c.FateOf(ctx, c.query, c.at)
	if err != nil {
		return undo.Selection{}, err
	}
	at, why := c.at, ""
	if !c.IsSet("at") {
		if err := checkDeletion(fate, time.Now()); err != nil {
			return undo.Selection{}, err
		}
		at, why = config.Target{Revision: fate.Before.Revision}, ", before its deletion began"
	}
	state, err := c.At(ctx, undo.QueryFor(fate.Ref), at)
	if err != nil {
		return undo.Selection{}, err
	}
	selection, err := undo.Select(state, fate.Ref, fate.Finished)
	if errors.Is(err, undo.ErrMissing) {
		return selection, state.Missing(fate.Ref)
	} else if err == nil {
		cmdutil.Say(c.Context, "Recovering %s as it was at %s%s.", fate.Arguments(), state.Point, why)
		for _, gap := range fate.Gaps {
			if gap.To.Revision > state.Revision {
				cmdutil.Say(c.Context, "%s. A Job that finished then may run again.", gap)
			}
		}
	}
	return selection, err
}

func recoverObject(c call) error {
	ctx := c.Context.Context
	cluster, err := connect(c)
	if err != nil {
		return err
	}
	selection, err := choose(c)
	if err != nil {
		return err
	}
	live, err := cluster.Look(ctx, selection)
	if err != nil {
		return err
	}
	if going := live.Going(selection); len(going) > 0 && c.Bool("dry-run") {
		cmdutil.Say(c.Context, "%s is still being deleted. This is the plan for when it is gone.", going[0])
		live = live.Without(going)
	} else if len(going) > 0 {
		cmdutil.Say(c.Context, "Waiting for the deletion of %s to end.", going[0])
		if live, err = cluster.AwaitGone(ctx, selection, live); err != nil {
			return err
		}
	}
	steps := undo.NewPlan(selection, live, undo.Options{Overwrite: c.Bool("overwrite"), AllowEmptyVolumes: c.Bool("allow-empty-volumes")})
	rows := [][]string{{"ACTION", "NAMESPACE", "OBJECT", "NOTE"}}
	for _, s := range steps {
		rows = append(rows, []string{string(s.Action), cmp.Or(s.Namespace, "-"), printers.EscapeTerminal(s.String()), notes(s)})
	}
	cmdutil.Say(c.Context, "\n%s", cmdutil.Table(rows))
	if c.Bool("dry-run") {
		return summarize(c, steps, "Nothing was changed. A run would restore %d, skip %d and refuse %d.")
	}
	return summarize(c, cluster.Apply(ctx, steps), "Restored %d, skipped %d, refused %d.")
}

func notes(s undo.Step) string { return printers.EscapeTerminal(strings.Join(s.Notes, "; ")) }

// summarize repeats what an operator must not miss, and fails if anything was refused.
func summarize(c call, steps []undo.Step, counts string) error {
	var restored, skipped, refused int
	for _, s := range steps {
		switch {
		case s.Action == undo.Refuse:
			refused++
			cmdutil.Say(c.Context, "Refused %s: %s", s.Arguments(), notes(s))
			continue
		case s.Writes():
			restored++
		default:
			skipped++
		}
		if s.Warning {
			cmdutil.Say(c.Context, "Note on %s: %s", s.Arguments(), notes(s))
		}
	}
	if cmdutil.Say(c.Context, counts, restored, skipped, refused); refused > 0 {
		return errors.New("not everything can be recovered; remove the causes above, and run this again")
	}
	return nil
}
